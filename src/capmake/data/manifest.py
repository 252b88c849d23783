"""Join the datasets into two tables. No later stage depends on an annotation format.

items:    dataset, id, integer_id (COCO's tools require integer ids), split, path (empty without `media`),
          source (the video that a clip was cut from, or empty)
captions: item (a row of items), text, tokens
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from capmake.config.datasets import SPLITS, DatasetConfig
from capmake.config.metric_names import TokenizerName
from capmake.data.assignment import assign_splits
from capmake.data.groups import GroupMember, find_representatives
from capmake.data.missing_files import check_missing, check_orphaned_sidecars, read_scored_splits
from capmake.data.pairing import read_dataset
from capmake.data.readers.formats import Annotations
from capmake.data.source_videos import Clip, find_clips
from capmake.errors import CapmakeError, format_truncated_list
from capmake.media.check_cache import CheckCache
from capmake.text.normalization import tokenize_captions

UNCAPTIONED = "media files without captions"
INTEGER_ID = re.compile("0|[1-9][0-9]*")
MIN_SPLIT_SIZE = 2  # CIDEr weights an n-gram by its inverse document frequency


class Item(NamedTuple):
    dataset: str
    id: str
    integer_id: bool
    split: str
    path: str
    captions: list[tuple[str, str]]  # text and tokens
    clip: Clip | None = None
    is_drawn: bool = False  # whether `hold_out` chose its split


@dataclass
class MatchedDataset:
    items: list[Item] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=dict)  # names by reason
    missing_splits: dict[str, str] = field(default_factory=dict)  # of the scored ids whose file is missing

    def leave_out(self, reason: str, names: list[str]) -> None:
        """Record `names` under `reason`, unless there are none."""
        if names:
            self.left_out[reason] = names

    def count_splits(self) -> dict[str, dict[str, int]]:
        """Return the numbers of "items" and "captions" of each non-empty split."""
        counts: dict[str, dict[str, int]] = {}
        for split in SPLITS:
            caption_counts = [len(item.captions) for item in self.items if item.split == split]
            if caption_counts:
                counts[split] = {"items": len(caption_counts), "captions": sum(caption_counts)}
        return counts


def match_datasets(
    datasets: dict[str, DatasetConfig],
    max_unreadable: float,
    tokenizer_name: TokenizerName,
    store: Path | None = None,
    threads: int = 1,
) -> dict[str, MatchedDataset]:
    """Return each dataset's items in their final splits. Under `hold_out` this decodes the media files."""
    matched = pair_datasets(datasets, max_unreadable, tokenizer_name, store)
    group_drawn_items(matched, CheckCache(store, threads))
    check_split_sizes(matched)
    return matched


def pair_datasets(
    datasets: dict[str, DatasetConfig], max_unreadable: float, tokenizer_name: TokenizerName, store: Path | None
) -> dict[str, MatchedDataset]:
    """Return each dataset's items. Those under `hold_out` are in the split of their hash."""
    matched = {}
    for name, config in datasets.items():
        matched[name] = _pair_dataset(name, config, max_unreadable, tokenizer_name, store)
    used_paths = {item.path for item in list_items(matched)}  # datasets may have the same media directory
    for dataset in matched.values():
        uncaptioned_paths = dataset.left_out.pop(UNCAPTIONED, ())
        dataset.leave_out(UNCAPTIONED, [path for path in uncaptioned_paths if path not in used_paths])
    return matched


def list_items(matched: dict[str, MatchedDataset]) -> list[Item]:
    """Return the items of all datasets, in manifest order."""
    items = []
    for dataset in matched.values():
        items += dataset.items
    return items


def list_media_paths(items: list[Item]) -> list[str]:
    """Return the distinct media paths of `items`, in order."""
    paths = [item.path for item in items if item.path]
    return list(dict.fromkeys(paths))


def collect_scored_paths(items: list[Item]) -> set[str]:
    """Return the paths of the validation and test items in `items`."""
    return {item.path for item in items if item.split != "train"}


def group_drawn_items(matched: dict[str, MatchedDataset], cache: CheckCache | None) -> None:
    """Move each drawn item to its group's split. Without a `cache`, only clips of one source video are grouped."""
    locations, items = [], []
    for dataset in matched.values():
        for index, item in enumerate(dataset.items):
            if item.is_drawn or item.split != "train":
                locations.append((dataset, index))
                items.append(item)
    if not any(item.is_drawn for item in items):
        return
    if cache:  # with the thumbnails that the media stage needs, so that it decodes no file again
        cache.check_files(list_media_paths(items), collect_scored_paths(items))
    members = [GroupMember(item.path, item.clip, item.is_drawn) for item in items]
    representatives = find_representatives(members, cache)
    for (dataset, index), item, representative in zip(locations, items, representatives, strict=True):
        if item.is_drawn:
            # A copy of a declared validation or test file is not scored twice. The media stage leaves it out.
            split = "train"
            if representative is not None:
                split = items[representative].split
            dataset.items[index] = item._replace(split=split)


def find_shared_sources(items: list[Item]) -> set[str]:
    """Return the source videos that have clips in more than one split."""
    first_splits: dict[str, str] = {}
    shared_sources = set()
    for item in items:
        if item.clip:
            first_split = first_splits.setdefault(item.clip.source, item.split)
            if item.split != first_split:
                shared_sources.add(item.clip.source)
    return shared_sources


def _pair_dataset(
    name: str, dataset: DatasetConfig, max_unreadable: float, tokenizer_name: TokenizerName, store: Path | None
) -> MatchedDataset:
    """Pair a dataset's captions with its media files, and list the unpaired ids and files."""
    annotations, files, paths = read_dataset(name, dataset)
    matched = MatchedDataset(left_out=annotations.left_out)
    captions = _tokenize_annotations(annotations, tokenizer_name, matched)
    assignment = assign_splits(name, dataset, annotations, paths)
    for reason, item_ids in assignment.left_out.items():
        matched.leave_out(reason, item_ids)

    used_paths = set(paths.values())
    listed_ids = {item_id for item_id, _ in assignment.listed}
    uncaptioned_paths = [path for path in files if path not in used_paths]
    ids_without_media = [item_id for item_id in captions if item_id not in paths]
    matched.leave_out(UNCAPTIONED, uncaptioned_paths)
    matched.leave_out("captioned ids without a media file", ids_without_media)
    matched.leave_out("ids without captions", sorted(listed_ids - captions.keys()))

    no_file = f"no file in {dataset.media}"
    train_limit = max(dataset.max_missing, max_unreadable)
    scored_splits = read_scored_splits(store, dataset)
    item_count = len(assignment.listed) + len(assignment.unassigned_ids)
    check_missing(name, "captioned", no_file, assignment.unassigned_ids, item_count, train_limit)
    if dataset.hold_out or not (dataset.split or dataset.splits):
        check_orphaned_sidecars(name, dataset, annotations, scored_splits, train_limit)
    for item_id in assignment.unassigned_ids:
        if item_id in scored_splits:
            matched.missing_splits[item_id] = scored_splits[item_id]
    listed = assignment.listed + list(matched.missing_splits.items())

    has_integer_ids = dataset.format in ("coco", "karpathy") and all(map(INTEGER_ID.fullmatch, captions))
    clips = find_clips(dataset, paths, annotations.source_videos)
    for split in SPLITS:
        split_ids = [item_id for item_id, item_split in listed if item_split == split]
        limit = train_limit if split == "train" else dataset.max_missing
        for problem, known_ids in (("no captions", captions), (no_file, paths)):
            missing_ids = [item_id for item_id in split_ids if item_id not in known_ids]
            check_missing(name, split, problem, missing_ids, len(split_ids), limit)
        for item_id in split_ids:
            if item_id in captions and item_id in paths:
                clip = clips.get(item_id)
                is_drawn = item_id in assignment.drawn_ids
                item = Item(name, item_id, has_integer_ids, split, paths[item_id], captions[item_id], clip, is_drawn)
                matched.items.append(item)
    return matched


def _tokenize_annotations(
    annotations: Annotations, tokenizer_name: TokenizerName, matched: MatchedDataset
) -> dict[str, list[tuple[str, str]]]:
    """Return each caption's text and tokens by id. Record the captions without tokens in `matched`, and omit them."""
    all_texts = list(chain.from_iterable(annotations.captions.values()))
    all_tokens = iter(tokenize_captions(all_texts, tokenizer_name))
    captions: dict[str, list[tuple[str, str]]] = {}
    empty_caption_ids = []
    for item_id, texts in annotations.captions.items():
        for text in texts:
            tokens = next(all_tokens)
            if tokens:
                captions.setdefault(item_id, []).append((text, tokens))
            else:
                empty_caption_ids.append(item_id)
    matched.leave_out("captions without words", empty_caption_ids)
    return captions


def check_split_sizes(matched: dict[str, MatchedDataset]) -> None:
    """Raise CapmakeError if a split has fewer than MIN_SPLIT_SIZE items."""
    items = list_items(matched)
    sizes = Counter(item.split for item in items)
    for split in SPLITS:
        if sizes[split] >= MIN_SPLIT_SIZE:
            continue
        problem = "has only one item" if sizes[split] else "is empty"
        counts = ", ".join(f"{count:,} {name}" for name, count in sizes.items()) or "no"
        clauses = [f"The {split} split {problem}. The datasets give {counts} items"]
        for name, dataset in matched.items():
            for reason, names in dataset.left_out.items():
                clauses.append(f"{name} has {reason} ({format_truncated_list(names, 3)})")
        if any(item.is_drawn for item in items):
            clauses.append(
                "`hold_out` keeps copies and sibling clips together, so try another `seed` or larger fractions"
            )
        raise CapmakeError("; ".join(clauses) + ".")
