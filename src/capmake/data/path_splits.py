"""Infer splits from the paths of annotation files and media files."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from capmake.data.split_names import (
    combine_splits,
    find_split_word,
    get_most_held_out,
    parse_name,
    parse_sibling_splits,
    parse_split,
)
from capmake.errors import CapmakeError, format_truncated_list

FOREIGN_PATH = re.compile(r"[/\\~]|\.\.|[A-Za-z][\w+]*:")  # a root, a drive or a URL scheme
MIN_HELD_OUT_FRACTION = 0.05  # fewer files named like `test_1.jpg` are not a split

Directory = tuple[str, ...]  # path components


def infer_annotation_splits(paths: Iterable[os.PathLike[str]]) -> list[str | None]:
    """Return the split in each annotation file's path, ignoring the directories that all `paths` share."""
    components = [tuple(os.path.abspath(path).split("/")) for path in paths]  # noqa: PTH100 (it also normalizes `..`)
    shared_count = len(_get_shared_prefix(components))
    return [get_most_held_out(map(find_split_word, parts[shared_count:])) for parts in components]


def infer_directory_splits(paths: Mapping[str, str]) -> dict[str, str | None]:
    """Return the split in the directories of each relative path, by the same keys as `paths`."""
    return _infer_splits({item: _get_directory(path) for item, path in paths.items()})


def infer_written_directory_splits(paths: Mapping[str, str]) -> dict[str, str | None]:
    """Infer splits as `infer_directory_splits` does, from `paths` that may come from other machines.

    Their prefixes, such as /home/ann/dev/, are not part of the dataset.
    """
    directories = {item: _get_directory(path) for item, path in paths.items()}
    train_parents = set()
    for directory in set(directories.values()):
        for depth, name in enumerate(directory):
            if parse_split(name) == "train":
                train_parents.add(directory[:depth])
    for item, path in paths.items():
        if FOREIGN_PATH.match(path):
            directories[item] = _mask_prefix_names(directories[item], train_parents)
    return _infer_splits(directories)


def _mask_prefix_names(directory: Directory, train_parents: set[Directory]) -> Directory:
    """Blank the names in a foreign path that mention a split without evidence of being one."""
    names = []
    for depth, name in enumerate(directory):
        has_train_sibling = directory[:depth] in train_parents
        is_innermost = depth == len(directory) - 1
        is_plausible = "dev" not in name.casefold() and (is_innermost or bool(train_parents))
        if find_split_word(name) and not (has_train_sibling or is_plausible):
            name = ""
        names.append(name)
    return tuple(names)


def _get_directory(path: str) -> Directory:
    return tuple(path.replace("\\", "/").split("/")[:-1])


def _get_shared_prefix(directories: Iterable[Directory]) -> list[str]:
    shared_names = []
    for names in zip(*directories, strict=False):
        if len(set(names)) > 1:
            break
        shared_names.append(names[0])
    return shared_names


def _infer_splits(directories_by_item: dict[str, Directory]) -> dict[str, str | None]:
    directories = set(directories_by_item.values())
    shared_names = _get_shared_prefix(directories)
    shared_split = get_most_held_out(map(parse_split, shared_names))

    names_by_parent = defaultdict(set)
    for directory in directories:
        for depth in range(len(shared_names), len(directory)):
            names_by_parent[directory[:depth]].add(directory[depth])
    paired_splits = _parse_paired_names(set().union(*names_by_parent.values()))
    sibling_splits = {parent: parse_sibling_splits(names) for parent, names in names_by_parent.items()}

    splits = {}
    for directory in directories:
        split = None
        for depth in range(len(shared_names), len(directory)):
            name = directory[depth]
            name_split = paired_splits.get(name)
            if split is None and name_split is None:  # inside a split's directory, the siblings are classes
                name_split = sibling_splits[directory[:depth]].get(name)
            split = get_most_held_out([split, name_split])
        splits[directory] = split

    # In `test/train/` beside `test/dog/`, `train` is a class. In `test_data/train/` beside `test_data/val/`, it is not.
    has_held_out_directory = bool({"val", "test"} & set(splits.values()))
    if shared_split and not has_held_out_directory:
        return dict.fromkeys(directories_by_item, shared_split)
    default_split = "train" if shared_split == "train" else None
    return {item: splits[directory] or default_split for item, directory in directories_by_item.items()}


def _parse_paired_names(names: set[str]) -> dict[str, str | None]:
    """Parse directory names. `birds_test` denotes a split only if `birds` or `birds_train` is among `names`."""
    splits_by_words = defaultdict(set)
    for name in names:
        splits, other_words = parse_name(name)
        splits_by_words[other_words].add(splits)
    splits_by_name = {}
    for name in names:
        splits, other_words = parse_name(name)
        if not other_words or len(splits_by_words[other_words]) > 1:
            splits_by_name[name] = combine_splits(splits)
    return splits_by_name


def infer_file_name_splits(paths: Mapping[str, str]) -> dict[str, str | None]:
    """Return the split that each file's name mentions, as `train_001.jpg` does, by the same keys as `paths`."""
    return {item: find_split_word(_get_name_pattern(path)) for item, path in paths.items()}


def _get_name_pattern(path: str) -> str:
    """Return a file's stem with its numbers replaced by 0, so that `parse_name` finds it in its cache."""
    name = path.replace("\\", "/").rpartition("/")[2]
    return re.sub(r"\d+", "0", name.rpartition(".")[0] or name)


def check_no_partial_file_name_splits(paths: Mapping[str, str], splits: Mapping[str, str | None]) -> None:
    """Raise CapmakeError if the names of `paths` mark held-out files, and some have no split in `splits`."""
    unnamed_paths = []
    held_out_paths = []
    for item, split in splits.items():
        if split is None:
            unnamed_paths.append(paths[item])
        elif split != "train":
            held_out_paths.append(paths[item])
    if not (unnamed_paths and held_out_paths):
        return
    is_majority = "train" in splits.values() and 2 * len(unnamed_paths) < len(paths)
    exact_count = sum(parse_split(_get_name_pattern(path)) is not None for path in held_out_paths)
    if is_majority or exact_count > max(2, MIN_HELD_OUT_FRACTION * len(paths)):
        raise CapmakeError(
            f"File names such as {held_out_paths[0]} give a split, but {len(unnamed_paths):,} give none: "
            f"{format_truncated_list(unnamed_paths, 3)}. Rename those files, or give the captions a `split` column. "
            "If the names are not splits, set `split: train` for the dataset in config.yaml, "
            "or pass `--ignore-splits` to `capmake init`."
        )
