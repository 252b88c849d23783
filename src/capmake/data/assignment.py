"""Assign a dataset's items to splits: by list files, the config, the annotations, directory names, or hash."""

import logging
from itertools import cycle
from typing import NamedTuple

from capmake.config.datasets import SPLITS, DatasetConfig
from capmake.data.declared_splits import get_declared_splits
from capmake.data.hash_splits import compute_file_fingerprints, draw_split
from capmake.data.matching import NameIndex
from capmake.data.readers.formats import Annotations, get_url_filename
from capmake.data.readers.tables import read_lines
from capmake.errors import CapmakeError, format_truncated_list

log = logging.getLogger(__name__)

IdSplit = tuple[str, str]


class Assignment(NamedTuple):
    listed: list[IdSplit]  # every id that the config requests, with its split
    drawn_ids: set[str]  # the ids whose split comes from their hash; `data.groups` may still move them
    unassigned_ids: list[str]  # the ids that lack the file that would determine their split
    left_out: dict[str, list[str]]  # the other ids by reason


class _IdResolver:
    """Resolve an id, file name, path or URL, as a list file or `exclude` has it, to an item id."""

    def __init__(self, annotations: Annotations, paths: dict[str, str], match_paths: bool) -> None:
        self._ids_by_file = {file: item_id for item_id, file in annotations.files.items()}
        self._name_index = NameIndex([*annotations.captions, *self._ids_by_file])
        media_paths = []
        for item_id, path in paths.items():
            if path:
                self._ids_by_file[path] = item_id
                media_paths.append(path)
        self._path_index = NameIndex(media_paths if match_paths else ())

    def resolve_id(self, text: str) -> str:
        name = self._name_index.find(get_url_filename(text)) or self._path_index.find(text) or text
        return self._ids_by_file.get(name, name)


def assign_splits(name: str, dataset: DatasetConfig, annotations: Annotations, paths: dict[str, str]) -> Assignment:
    """Assign each id of the dataset `name` to a split. `paths` has the media files by id."""
    resolver = _IdResolver(annotations, paths, match_paths=bool(dataset.splits))
    excluded_ids = set(map(resolver.resolve_id, dataset.exclude))
    unassigned_ids: list[str] = []
    if dataset.splits:
        listed = _assign_from_lists(dataset, resolver)
    elif dataset.split:
        listed = _assign_from_config(name, dataset, annotations)
    else:
        listed, unassigned_ids = _assign_from_declarations(name, dataset, annotations, paths, excluded_ids)

    listed_ids = {item_id for item_id, _ in listed}
    unknown_ids = excluded_ids - listed_ids - annotations.captions.keys()
    if unknown_ids:
        raise CapmakeError(
            f"Dataset {name}: `exclude` names {format_truncated_list(sorted(unknown_ids))}, which the dataset lacks"
        )
    unlisted_ids = []
    for item_id in annotations.captions:
        if item_id in paths and item_id not in listed_ids and item_id not in excluded_ids:
            unlisted_ids.append(item_id)
    left_out = {"ids in no split": unlisted_ids, "ids excluded by the config": sorted(excluded_ids)}
    included = []
    for item_id, split in dict.fromkeys(listed):
        if item_id not in excluded_ids:
            included.append((item_id, split))
    assignment = Assignment(included, set(), unassigned_ids, left_out)
    return _apply_hold_out(assignment, dataset, annotations, paths)


def compute_split_keys(item_ids: list[str], annotations: Annotations, paths: dict[str, str]) -> dict[str, str]:
    """Return the key to hash by id. Items without a file or a caption have none, since they cannot be scored."""
    keys = {}
    media_paths = {}
    for item_id in item_ids:
        if item_id in paths and _has_caption(annotations, item_id):
            keys[item_id] = item_id
            if paths[item_id]:
                media_paths[item_id] = paths[item_id]
    fingerprints = compute_file_fingerprints(list(media_paths.values()))
    keys.update(zip(media_paths, fingerprints, strict=True))
    return keys


def _has_caption(annotations: Annotations, item_id: str) -> bool:
    return any(map(str.strip, annotations.captions[item_id]))


def _assign_from_lists(dataset: DatasetConfig, resolver: _IdResolver) -> list[IdSplit]:
    assert dataset.splits
    listed: list[IdSplit] = []
    for split, list_paths in dataset.splits.items():
        for list_path in list_paths:
            lines = list(read_lines(list_path, dataset.encoding))
            if not lines:
                raise CapmakeError(f"The list {list_path} is empty")
            for _, line in lines:
                listed.append((resolver.resolve_id(line), split))
    return listed


def _assign_from_config(name: str, dataset: DatasetConfig, annotations: Annotations) -> list[IdSplit]:
    """Assign the ids round-robin to the splits in `dataset.split`."""
    assert dataset.split
    overridden_splits = set(annotations.splits.values()) - set(dataset.split)
    if overridden_splits:
        log.warning(
            "%s: `split: %s` also takes the items marked %s",
            name,
            format_truncated_list(dataset.split),
            format_truncated_list(sorted(overridden_splits)),
        )
    return list(zip(annotations.captions, cycle(dataset.split), strict=False))


def _assign_from_declarations(
    name: str, dataset: DatasetConfig, annotations: Annotations, paths: dict[str, str], excluded_ids: set[str]
) -> tuple[list[IdSplit], list[str]]:
    """Return the splits that annotations or directory names declare, and the ids with neither a split nor a file."""
    listed: list[IdSplit] = []
    unassigned_ids = []
    for item_id, split in get_declared_splits(dataset, annotations, paths).items():
        if item_id in excluded_ids:
            continue
        if not split and item_id not in paths:
            if _has_caption(annotations, item_id):
                unassigned_ids.append(item_id)
            continue
        if not split and dataset.hold_out:
            split = "train"
        if split is None or split not in SPLITS:
            problem = f"the split {split!r}" if split else "no split"
            raise CapmakeError(
                f"{format_truncated_list(dataset.captions)}: {item_id} has {problem}. Give every item one of "
                f"{', '.join(SPLITS)}, or set `split`, `splits` or `hold_out` for the dataset {name}."
            )
        listed.append((item_id, split))
    return listed, unassigned_ids


def _apply_hold_out(
    assignment: Assignment, dataset: DatasetConfig, annotations: Annotations, paths: dict[str, str]
) -> Assignment:
    """Move the fractions `dataset.hold_out` of the training items to val and test, by hash."""
    if not dataset.hold_out:
        return assignment
    training_ids = []
    scored_ids = set()
    for item_id, split in assignment.listed:
        if split == "train":
            training_ids.append(item_id)
        else:
            scored_ids.add(item_id)
    keys = compute_split_keys(training_ids, annotations, paths)
    drawn_ids = keys.keys() - scored_ids  # an id that is also in val or test is a leak, and keeps its splits
    listed = []
    unassigned_ids = list(assignment.unassigned_ids)
    for item_id, split in assignment.listed:
        if split == "train" and item_id not in paths:
            unassigned_ids.append(item_id)
        elif item_id in drawn_ids:
            listed.append((item_id, draw_split(keys[item_id], dataset.hold_out, dataset.seed)))
        else:
            listed.append((item_id, split))
    return Assignment(listed, drawn_ids, unassigned_ids, assignment.left_out)
