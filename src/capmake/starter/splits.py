"""Choose the settings that give a new study the splits that its data lacks."""

from collections import Counter
from typing import Any, NamedTuple

from capmake.config.datasets import SPLITS, DatasetConfig
from capmake.data.assignment import assign_splits, compute_split_keys
from capmake.data.declared_splits import get_declared_splits
from capmake.data.groups import GroupMember, find_representatives
from capmake.data.hash_splits import draw_split
from capmake.data.readers.formats import Annotations
from capmake.data.source_videos import find_clips
from capmake.errors import CapmakeError, format_truncated_list
from capmake.media.check_cache import INTERACTIVE_WORKER_COUNT, CheckCache

MIN_FILE_COUNT = 10
HOLD_OUT_FRACTION = 0.1
MIN_HELD_OUT_COUNT, MAX_HELD_OUT_COUNT = 2.5, 2000  # the expected size of each held-out split
MAX_SEED_COUNT = 200
MAX_DECODED_FILES = 500  # among more files, copies hardly change the size of a split
TRAINING_SPLITS = (None, "train")

ItemSplits = dict[str, str | None]  # by id; None where the data declares no split


class DatasetCandidate(NamedTuple):
    """The annotations and files that become one dataset of the new study."""

    annotations: Annotations
    paths: dict[str, str]  # the media files by id
    settings: dict[str, Any]

    @property
    def has_split_setting(self) -> bool:
        return bool(self.settings.keys() & {"split", "splits"})

    def get_dataset(self) -> DatasetConfig:
        """Return `settings` as a config, with `split: train` unless they set the splits."""
        if self.has_split_setting:
            return DatasetConfig(**self.settings)
        return DatasetConfig(**self.settings | {"split": "train"})

    def get_item_splits(self) -> ItemSplits:
        """Return the split by id, for the items that have a file."""
        dataset = self.get_dataset()
        if self.has_split_setting:
            splits: ItemSplits = dict(assign_splits("", dataset, self.annotations, self.paths).listed)
        else:
            splits = get_declared_splits(dataset, self.annotations, self.paths)
        return {item_id: split for item_id, split in splits.items() if item_id in self.paths}


def complete_splits(groups: list[DatasetCandidate]) -> dict[str, list[str]]:
    """Add split settings to each of `groups`, and return the captions by path of the files that may be trained on."""
    splits = [group.get_item_splits() for group in groups]
    declared_splits: set[str | None] = set()
    for group, item_splits in zip(groups, splits, strict=True):
        unknown_splits = set(item_splits.values()) - {None, *SPLITS}
        if unknown_splits:
            raise CapmakeError(
                f"{group.settings['captions']} has the splits {format_truncated_list(unknown_splits)}. Use "
                f"{format_truncated_list(SPLITS)}, or pass `--columns ignore=HEADING` or `--ignore-splits`."
            )
        declared_splits.update(item_splits.values())
    if declared_splits.isdisjoint(TRAINING_SPLITS):  # such as a public test set
        declared_splits = {"train"}
        for group, item_splits in zip(groups, splits, strict=True):
            group.settings["split"] = "train"
            item_splits.update(dict.fromkeys(item_splits, "train"))

    missing_splits = [split for split in SPLITS[1:] if split not in declared_splits]
    hold_out_settings = {}
    if missing_splits:
        hold_out_settings = _choose_hold_out(_get_group_keys(groups, splits), missing_splits)
    captions_by_path = {}
    for group, item_splits in zip(groups, splits, strict=True):
        training_ids = _list_training_ids(item_splits)
        if training_ids and hold_out_settings:
            group.settings.update(hold_out_settings)
        elif set(item_splits.values()) == {None}:
            group.settings["split"] = "train"
        for item_id in training_ids:
            captions_by_path[group.paths[item_id]] = group.annotations.captions[item_id]
    return captions_by_path


def _list_training_ids(item_splits: ItemSplits) -> list[str]:
    return [item_id for item_id, split in item_splits.items() if split in TRAINING_SPLITS]


def _get_group_keys(groups: list[DatasetCandidate], splits: list[ItemSplits]) -> list[str]:
    """Return the key that the run will hash for each item that `hold_out` can move."""
    members, keys = [], []
    for group, item_splits in zip(groups, splits, strict=True):
        item_keys = compute_split_keys(_list_training_ids(item_splits), group.annotations, group.paths)
        clips = find_clips(group.get_dataset(), group.paths, group.annotations.source_videos)
        for item_id, split in item_splits.items():
            if item_id in item_keys or split not in TRAINING_SPLITS:
                members.append(GroupMember(group.paths[item_id], clips.get(item_id), is_drawn=item_id in item_keys))
                keys.append(item_keys.get(item_id, ""))
    file_count = len(set(keys) - {""})
    if file_count < MIN_FILE_COUNT:
        raise CapmakeError(f"A study needs {MIN_FILE_COUNT} different files with captions, and there are {file_count}")
    cache = None
    if len(members) <= MAX_DECODED_FILES:
        cache = CheckCache(worker_count=INTERACTIVE_WORKER_COUNT)
    return [keys[index] for index in find_representatives(members, cache) if index is not None]


def _choose_hold_out(keys: list[str], splits: list[Any]) -> dict[str, Any]:
    """Return `hold_out`, and the first `seed` that gives each of `splits` about its expected size.

    Items with equal `keys` form a group. Among few groups, most seeds leave a split too small.
    """
    group_sizes = Counter(keys)
    error = CapmakeError(
        f"Copies, and clips of one video, must share a split. The files form {len(group_sizes)} such groups, which "
        "cannot fill train, val and test. Add other files, or give the captions a `split` column."
    )
    if len(group_sizes) <= len(splits):
        raise error
    fraction = _choose_fraction(len(keys), len(group_sizes))
    fractions = dict.fromkeys(splits, fraction)
    expected_size = fraction * len(keys)
    size_errors = {}
    for seed in range(MAX_SEED_COUNT):
        sizes: Counter[str] = Counter()
        for key, group_size in group_sizes.items():
            sizes[draw_split(key, fractions, seed)] += group_size
        if any(sizes[split] < 2 for split in ["train", *splits]):
            continue
        size_errors[seed] = max(abs(sizes[split] - expected_size) for split in splits)
        if size_errors[seed] <= max(0.75, expected_size / 10):
            break
    if not size_errors:
        raise error
    return {"hold_out": fractions, "seed": min(size_errors, key=size_errors.__getitem__)}


def _choose_fraction(item_count: int, group_count: int) -> float:
    """Return the fraction of each held-out split, to two significant digits."""
    fraction = max(HOLD_OUT_FRACTION, MIN_HELD_OUT_COUNT / item_count)
    fraction = min(fraction, MAX_HELD_OUT_COUNT / item_count)
    fraction = max(fraction, 1 / group_count)
    fraction = min(fraction, 1 / 3)
    return float(f"{fraction:.2g}")
