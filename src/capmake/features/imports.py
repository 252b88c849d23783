"""Match precomputed features to the study's items, by id or by the name of the media file."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
import pandas as pd

from capmake.config.encoders import EVERY_DATASET
from capmake.data.matching import NameIndex
from capmake.errors import CapmakeError, format_truncated_list
from capmake.features.recipe import ImportRecipe
from capmake.features.sources import FeatureEntry, list_entries

EntriesByRow = dict[int, list[FeatureEntry]]


def import_features(recipe: ImportRecipe, items: pd.DataFrame, rows: pd.Index) -> Iterator[np.ndarray]:
    """Yield [tokens, width] features for `rows` of `items`. All ids are matched before the first array is read."""
    sources = items["dataset"].where(items["dataset"].isin(list(recipe.files)), EVERY_DATASET)  # keys of `files`
    with ExitStack() as exit_stack:
        entries_by_row: EntriesByRow = {}
        for source in sources[rows].unique():
            source_items = items[sources == source]
            if source not in recipe.files:
                datasets = format_truncated_list(source_items["dataset"].unique())
                raise CapmakeError(f"`files` has no features for the dataset {datasets}")
            entries: list[FeatureEntry] = []
            for path in recipe.files[source]:
                entries.extend(list_entries(path, exit_stack))
            source_name = format_truncated_list(recipe.files[source])
            entries_by_row.update(_match_entries(source_items, entries, recipe.match, source_name))
        _check_no_leakage(items, entries_by_row)
        for row in rows:
            yield _read_equal_entries(entries_by_row[row], recipe.width)


def _read_equal_entries(entries: list[FeatureEntry], width: int) -> np.ndarray:
    """Return the features of an item's `entries`, which must all be equal."""
    first, *duplicates = entries
    features = first.read(width)
    for duplicate in duplicates:
        if not np.array_equal(duplicate.read(width), features):
            raise CapmakeError(f"{first.location} and {duplicate.location} give {first.id} different features")
    return features


def _match_entries(items: pd.DataFrame, entries: list[FeatureEntry], match: str, source_name: str) -> EntriesByRow:
    """Return the entries of each row of `items`, or raise CapmakeError if a row has none."""
    item_ids = items.drop_duplicates(["dataset", "id"])["id"]
    shared_ids = item_ids[item_ids.duplicated()].tolist()
    if shared_ids:
        raise CapmakeError(
            f"Several datasets have the ids {format_truncated_list(shared_ids)}. "
            "Give `files` by dataset: {NAME: FILES}."
        )
    entries_by_id = _group_entries_by_item(items, entries, match)
    missing_ids = [item_id for item_id in item_ids if item_id not in entries_by_id]
    if missing_ids:
        example_ids = format_truncated_list((entry.id for entry in entries), 3)
        raise CapmakeError(
            f"{source_name} has no features for {len(missing_ids):,} of {len(item_ids):,} items: "
            f"{format_truncated_list(missing_ids, 20)}. It has ids such as {example_ids}. "
            "Supply them, or list them under `exclude`."
        )
    return {row: entries_by_id[item_id] for row, item_id in zip(items.index, items["id"], strict=True)}


def _group_entries_by_item(
    items: pd.DataFrame, entries: list[FeatureEntry], match: str
) -> dict[str | None, list[FeatureEntry]]:
    """Group `entries` by item id. Those that match no item have the key None."""
    ids_by_path = {}
    if match != "id":
        for path, item_id in zip(items["path"], items["id"], strict=True):
            if path:
                ids_by_path[path] = item_id
    path_index = NameIndex(ids_by_path)
    id_index = NameIndex(() if match == "file" else items["id"].drop_duplicates())
    entries_by_id: dict[str | None, list[FeatureEntry]] = defaultdict(list)
    for entry in entries:
        id_match = id_index.find(entry.id)
        file_match = ids_by_path.get(path_index.find(entry.id))
        if id_match and file_match and id_match != file_match:
            raise CapmakeError(
                f"{entry.location}: {entry.id} is the id of one item and the file of another, {file_match}. "
                "Give the encoder `match: id` or `match: file`."
            )
        entries_by_id[id_match or file_match].append(entry)
    return entries_by_id


def _check_no_leakage(items: pd.DataFrame, entries_by_row: EntriesByRow) -> None:
    """Refuse an entry that training and evaluation share. Without media files, nothing else detects such an item."""
    training_rows = set(items.index[items["split"] == "train"])
    training_entries = []
    evaluation_entries = set()
    for row, entries in entries_by_row.items():
        identity = (entries[0].id, entries[0].location)
        if row in training_rows:
            training_entries.append(identity)
        else:
            evaluation_entries.add(identity)
    leaked_ids = [identity[0] for identity in training_entries if identity in evaluation_entries]
    if leaked_ids:
        raise CapmakeError(
            f"The features of {format_truncated_list(leaked_ids, 20)} belong both to a training item and to a "
            "validation or test item. List them under the training dataset's `exclude`."
        )
