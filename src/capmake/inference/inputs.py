"""Convert input paths to a model's items, by encoding media files or by reading feature files."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from capmake import media
from capmake.artifacts.model_description import PLUGIN_HINT
from capmake.artifacts.model_directory import ModelDirectory
from capmake.data.listing import EXTENSIONS, list_files
from capmake.decoding.search import Item
from capmake.errors import CapmakeError, format_truncated_list
from capmake.features.recipe import ImportRecipe, Recipe
from capmake.features.sources import FeatureEntry, list_entries
from capmake.registry import ENCODERS

if TYPE_CHECKING:
    from capmake.features.encoder import FeatureEncoder
    from capmake.features.pixels import Source

log = logging.getLogger(__name__)

Paths = Sequence[str | PathLike[str]]


class Inputs(NamedTuple):
    names: list[str]
    read_items: Callable[[], Iterator[Item | CapmakeError]]  # yields each name's features or error


class InputReader:
    def __init__(self, model: ModelDirectory) -> None:
        self._recipes = model.description.encoders
        self._image_features = model.image_features

    def list_inputs(self, paths: Paths) -> Inputs:
        """Expand `paths` to the names of their items, without reading the items yet."""
        if isinstance(paths, str | PathLike):
            raise TypeError("`paths` must be a list of paths, also for one file")
        path_strings = [fspath(path) for path in paths]
        names = []
        if all(isinstance(recipe, Recipe) for recipe in self._recipes):
            self._check_encoders_registered()
            for path in path_strings:
                names.extend(_expand_path(path))
            return Inputs(names, partial(self._encode_files, names))

        recipe, *other_recipes = self._recipes
        if other_recipes or not isinstance(recipe, ImportRecipe):
            raise CapmakeError("This model needs imported features beside others. Pass all to `caption_features`.")
        with ExitStack() as stack:
            for path in path_strings:
                for entry in _list_feature_entries(Path(path), stack):
                    names.append(entry.id)
        return Inputs(names, partial(_read_features, path_strings, recipe.width))

    def _check_encoders_registered(self) -> None:
        """Raise CapmakeError for an unregistered encoder. Only media files need one; stored features do not."""
        for recipe in self._recipes:
            if isinstance(recipe, Recipe) and recipe.architecture not in ENCODERS:
                raise CapmakeError(f"The encoder {recipe.architecture!r} is not registered. {PLUGIN_HINT}")

    def _encode_files(self, files: list[str]) -> Iterator[Item | CapmakeError]:
        from capmake.media.isolation import map_isolated
        from capmake.media.worker_recovery import map_surviving_kills  # a GPU node may lack its libraries

        worker_count = min(len(files), torch.get_num_threads())
        paths = [Path(file) for file in files]
        probe_files = partial(map_isolated, media.probe, workers=worker_count)
        timelines = list(map_surviving_kills(probe_files, [(path,) for path in paths]))
        sources: list[Source] = []
        for path, timeline in zip(paths, timelines, strict=True):
            if not isinstance(timeline, CapmakeError):
                sources.append((path, timeline))

        feature_streams = []
        if sources:
            for encoder in self._encoders:
                feature_streams.append(self._encode_sources(encoder, sources, worker_count))
        for timeline in timelines:
            if isinstance(timeline, CapmakeError):
                yield timeline
                continue
            features: list[Any] = [next(stream) for stream in feature_streams]
            errors = [feature for feature in features if isinstance(feature, CapmakeError)]
            if errors:
                yield errors[0]
            else:
                yield features

    @cached_property
    def _encoders(self) -> list[FeatureEncoder]:
        from capmake.features.encoder import FeatureEncoder  # a slow import that the workflow's jobs do not need

        encoders = []
        for recipe in self._recipes:
            assert isinstance(recipe, Recipe)
            if recipe.precision == "bf16":  # it only approximates fp32, so a device without it need not emulate it
                encoders.append(FeatureEncoder(recipe, "auto"))
            else:
                encoders.append(FeatureEncoder(recipe, None))
        return encoders

    def _encode_sources(
        self, encoder: FeatureEncoder, sources: list[Source], worker_count: int
    ) -> Iterator[np.ndarray | CapmakeError]:
        """Yield each source's features or error. An encoder that reads only videos has fixed features for images."""
        from capmake.media.worker_recovery import map_surviving_kills  # a GPU node may lack its libraries

        image_features = self._image_features.get(encoder.recipe.key)
        decoded_sources = [(path, timeline) for path, timeline in sources if timeline or image_features is None]
        encoded = map_surviving_kills(partial(encoder.encode_each, workers=worker_count), decoded_sources)
        for _, timeline in sources:
            if timeline or image_features is None:
                yield next(encoded)
            else:
                yield image_features


def _expand_path(path: str) -> list[str]:
    """List the media files below a directory, and log the other files. A file expands to itself."""
    if not Path(path).is_dir():
        return [path]
    media_files = []
    skipped_by_suffix = defaultdict(list)
    for file in list_files(Path(path)):
        suffix = Path(file).suffix.casefold()
        if suffix[1:] in EXTENSIONS:
            media_files.append(file)
        else:
            skipped_by_suffix[suffix].append(file)
    for suffix, files in skipped_by_suffix.items():
        noun = "file" if len(files) == 1 else "files"
        reason = f"the unknown suffix {suffix}" if suffix else "no suffix"
        log.warning("Skipping %d %s with %s: %s", len(files), noun, reason, format_truncated_list(files))
    if not media_files:
        raise CapmakeError(f"{path} contains no images or videos")
    return media_files


def _list_feature_entries(path: Path, stack: ExitStack) -> list[FeatureEntry]:
    entries = []
    if path.suffix[1:].lower() not in EXTENSIONS:
        entries = list(list_entries(path, stack))
    if not entries:
        raise CapmakeError(
            f"{path}: this model was trained on imported features, and takes no pixels. "
            "Pass features of the same kind: .npy or .npz files, HDF5, or a bottom-up TSV."
        )
    return entries


def _read_features(paths: list[str], dim: int) -> Iterator[Item | CapmakeError]:
    for path in paths:
        with ExitStack() as stack:
            for entry in _list_feature_entries(Path(path), stack):
                try:
                    yield [entry.read(dim)]
                except CapmakeError as error:
                    yield error
