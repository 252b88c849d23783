"""Compute or import the features that the store lacks for one recipe, and append them to the store."""

import logging
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from capmake.errors import CapmakeError
from capmake.features.imports import import_features
from capmake.features.recipe import AnyRecipe, ImportRecipe, Recipe
from capmake.features.store import ShardLocation, list_shard_locations, read_features, write_shard
from capmake.media import Timeline, UnreadableError
from capmake.media.content_key import compute_content_key
from capmake.media.errors import report_unreadable
from capmake.utils.disk import check_space
from capmake.utils.files import compute_item_digest, get_file_state, write_json
from capmake.utils.progress import show_progress

log = logging.getLogger(__name__)

MAX_SHARD_SECONDS = 120  # bounds the work that a killed job loses
SIZE_ESTIMATE_ITEM_COUNT = 16  # after this many items, the total size is estimated and checked against the free space
MIN_STORED_FRACTION = 0.9  # of the items, for `precision: auto` to select the store's precision


class ExtractionResult(NamedTuple):
    recipe: AnyRecipe  # with its precision resolved
    locations: list[ShardLocation | None]  # for each item
    image_features: np.ndarray | None  # what a video-only encoder assigns to every image


def update_store(
    name: str, recipe: AnyRecipe, items: pd.DataFrame, store: Path, worker_count: int, max_shard_bytes: int
) -> ExtractionResult:
    """Add the missing features of `items`, the frame index, to `store`. `name` identifies the encoder in messages."""
    if isinstance(recipe, ImportRecipe):  # imported features belong to an id or a file name, and not to file content
        filenames = [path.rpartition("/")[2] for path in items["path"]]
        items = items.assign(digest=list(map(compute_item_digest, items["dataset"], items["id"], filenames)))
    videos_only = isinstance(recipe, Recipe) and recipe.videos_only
    selected_mask = items["status"] == "ok"
    if videos_only:
        selected_mask &= items["kind"] == "video"
    selected_items = items[selected_mask]
    training_keys = selected_items["digest"][selected_items["split"] == "train"]
    if training_keys.empty:
        raise CapmakeError(f"The encoder {name} reads only videos, and the train split has none")

    if isinstance(recipe, Recipe) and recipe.precision == "auto":
        recipe = _resolve_recipe_precision(recipe, store, set(selected_items["digest"]))
    directory = _get_recipe_directory(store, recipe)
    locations = list_shard_locations(directory)
    missing_items = selected_items[~selected_items["digest"].isin(list(locations))].drop_duplicates("digest")
    log.info("Extracting %d of %d items into %s", len(missing_items), len(selected_items), directory)
    if not missing_items.empty:
        write_json(directory / "recipe.json", recipe.model_dump(mode="json"))
        if isinstance(recipe, Recipe):
            features = _compute_features(recipe, missing_items, worker_count)
        else:
            features = import_features(recipe, selected_items, missing_items.index)
        content_keys = list(missing_items["digest"])
        _write_shards(directory, content_keys, show_progress(features, name, len(content_keys)), max_shard_bytes)
        locations = list_shard_locations(directory)

    image_features = None
    if videos_only:
        image_features = _compute_mean_features([locations[key] for key in training_keys])
    item_locations = []
    for content_key, is_selected in zip(items["digest"], selected_mask, strict=True):
        item_locations.append(locations[content_key] if is_selected else None)
    return ExtractionResult(recipe, item_locations, image_features)


def _get_recipe_directory(store: Path, recipe: AnyRecipe) -> Path:
    return store / "features" / recipe.key


def _resolve_recipe_precision(recipe: Recipe, store: Path, content_keys: set[str]) -> Recipe:
    """Select the precision in which `store` has nearly all items, so that another machine repeats no work.

    If there is none, select the fastest on this device.
    """
    recipes = {}
    stored_counts = {}
    for precision in ("fp32", "bf16"):
        recipes[precision] = recipe.model_copy(update={"precision": precision})
        locations = list_shard_locations(_get_recipe_directory(store, recipes[precision]))
        stored_counts[precision] = len(content_keys & locations.keys())
    best_precision = max(stored_counts, key=stored_counts.__getitem__)
    is_tied = stored_counts["fp32"] == stored_counts["bf16"]
    if not is_tied and stored_counts[best_precision] >= MIN_STORED_FRACTION * len(content_keys):
        return recipes[best_precision]
    from capmake.backends.device import get_default_device, resolve_precision  # PyTorch takes seconds to import

    return recipes[resolve_precision("auto", get_default_device())]


def _compute_features(recipe: Recipe, items: pd.DataFrame, worker_count: int) -> Iterator[np.ndarray]:
    from capmake.backends.device import keep_freed_memory
    from capmake.features.encoder import FeatureEncoder  # PyTorch takes seconds to import

    keep_freed_memory()
    encoded = FeatureEncoder(recipe).encode(_list_sources(items), worker_count)
    try:
        for path, state, key, features in zip(items["path"], items["state"], items["digest"], encoded, strict=True):
            _check_file_unchanged(path, state, key)
            if not np.isfinite(features).all():
                encoder_name = recipe.weights or recipe.architecture
                raise CapmakeError(f"The encoder {encoder_name} gives features that are not finite for {path}")
            yield features
    except UnreadableError as error:
        raise CapmakeError(f"{error}. Replace the file, or list its id under the dataset's `exclude`.") from None


def _list_sources(items: pd.DataFrame) -> Iterator[tuple[Path, Timeline | None]]:
    for path, kind, start, duration in items[["path", "kind", "start", "duration"]].itertuples(index=False):
        if kind == "video":
            yield Path(path), Timeline(start, duration)
        else:
            yield Path(path), None


def _check_file_unchanged(path: str, checked_state: str, content_key: str) -> None:
    """Refuse to store new pixels under an old key. The state alone also changes under chmod, `cp -a` or a remount."""
    if get_file_state(path) == checked_state:
        return
    with report_unreadable(Path(path)):
        if compute_content_key(Path(path)) != content_key:
            raise CapmakeError(f"{path} has changed since it was checked. Run again.")


def _write_shards(directory: Path, content_keys: list[str], results: Iterable[np.ndarray], max_bytes: int) -> None:
    """Write a shard whenever the pending `results` exceed `max_bytes` or MAX_SHARD_SECONDS."""
    pending: dict[str, np.ndarray] = {}
    pending_bytes = 0
    start_time = time.monotonic()
    try:
        for item_count, (content_key, features) in enumerate(zip(content_keys, results, strict=True), 1):
            pending[content_key] = features
            pending_bytes += features.nbytes
            if item_count == SIZE_ESTIMATE_ITEM_COUNT:
                remaining_bytes = pending_bytes / len(pending) * (len(content_keys) - item_count)
                check_space(directory, remaining_bytes, "The feature store")
            if pending_bytes > max_bytes or time.monotonic() - start_time > MAX_SHARD_SECONDS:
                shard = pending
                pending = {}  # first, so that `finally` does not repeat a failed write
                pending_bytes = 0
                start_time = time.monotonic()
                write_shard(directory, shard)
    finally:  # the features before an unreadable file are valid
        if pending:
            write_shard(directory, pending)


def _compute_mean_features(locations: list[ShardLocation]) -> np.ndarray:
    """Return the [1, dim] mean over items of each item's mean token."""
    total = sum(read_features(location).mean(0, np.float64, keepdims=True) for location in locations)
    return np.asarray(total / len(locations), np.float32)
