"""Find the splits that a dataset declares in its annotations or its paths."""

import logging
from collections.abc import Mapping

from capmake.config.datasets import DatasetConfig
from capmake.data.path_splits import (
    check_no_partial_file_name_splits,
    infer_directory_splits,
    infer_file_name_splits,
    infer_written_directory_splits,
)
from capmake.data.readers.annotations import Annotations
from capmake.errors import format_truncated_list

log = logging.getLogger(__name__)


def get_declared_splits(
    dataset: DatasetConfig, annotations: Annotations, paths: dict[str, str]
) -> dict[str, str | None]:
    """Return each id's split from its annotation, else its annotation file's name, else its media path in `paths`."""
    path_splits, path_origin = _infer_path_splits(dataset, annotations, paths)
    annotation_origin = "the annotations"
    if annotations.split_headings:
        annotation_origin = "the column " + " and ".join(map(repr, annotations.split_headings))
    splits_by_origin: dict[str, Mapping[str, str | None]] = {
        annotation_origin: annotations.splits,
        "the annotation files' names": annotations.source_splits,
        path_origin: path_splits,
    }

    splits: dict[str, str | None] = dict.fromkeys(annotations.captions)
    for origin, origin_splits in splits_by_origin.items():
        examples: dict[str, str] = {}  # an id for each split
        for item, split in origin_splits.items():
            if split and item in splits and splits[item] is None:
                splits[item] = split
                examples.setdefault(split, item)
        if examples:
            descriptions = []
            for split, item in examples.items():
                name = item
                if origin == path_origin:
                    name = _select_example_path(dataset, annotations.files.get(item, item), paths[item])
                descriptions.append(f"{name} is {split}")
            log.info(
                "Splits of %s come from %s: %s",
                format_truncated_list(dataset.captions, 2),
                origin,
                format_truncated_list(descriptions),
            )
    return splits


def _get_media_prefix(dataset: DatasetConfig) -> str:
    if dataset.media is None:
        return ""
    return f"{dataset.media.absolute()}/"


def _select_example_path(dataset: DatasetConfig, written_path: str, local_path: str) -> str:
    """Return the path that shows more directories: as written, or relative to `dataset.media`."""
    if dataset.media is None:
        return written_path
    return max(written_path, local_path.removeprefix(_get_media_prefix(dataset)), key=len)


def _infer_path_splits(
    dataset: DatasetConfig, annotations: Annotations, paths: dict[str, str]
) -> tuple[dict[str, str | None], str]:
    """Return the splits that the media paths give, and which part of the paths gave them."""
    prefix = _get_media_prefix(dataset)
    local_paths = {}
    for item, path in paths.items():
        if prefix and path.startswith(prefix):
            local_paths[item] = path.removeprefix(prefix)
    local_splits = infer_directory_splits(local_paths)
    if {"val", "test"} & set(local_splits.values()):
        return local_splits, "the media directories"

    # A path from another machine or from inside a shard can name a split that the local path does not.
    written_paths = {item: annotations.files.get(item, item) for item in paths}
    written_splits = infer_written_directory_splits(written_paths)
    if len(set(written_splits.values())) > 1:
        return written_splits, "the directories that the annotations name"

    file_name_splits = infer_file_name_splits(local_paths or written_paths)
    if None not in file_name_splits.values() and len(set(file_name_splits.values())) > 1:
        return file_name_splits, "the media files' names"
    if not (annotations.splits or annotations.source_splits or any(local_splits.values())):
        check_no_partial_file_name_splits(local_paths or written_paths, file_name_splits)
    return local_splits, "the media directories"
