"""Describe a study's data for `capmake check`: split sizes, omitted and unreadable files, leaks, and unknown words."""

from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

from capmake.config.schema import Config
from capmake.data.hash_splits import compute_file_fingerprints
from capmake.data.leaks import find_leaks
from capmake.data.manifest import (
    Item,
    check_split_sizes,
    collect_scored_paths,
    find_shared_sources,
    group_drawn_items,
    list_items,
    list_media_paths,
    pair_datasets,
)
from capmake.errors import format_truncated_list
from capmake.media.check_cache import INTERACTIVE_WORKER_COUNT, CheckCache, parse_file_size
from capmake.media.file_check import FileCheck
from capmake.text.vocabulary import select_vocabulary
from capmake.utils.files import compute_file_digest, compute_item_digest, get_file_state

MAX_DECODED_FILES, MAX_DECODED_GIGABYTES = 2000, 4  # of the files that are not in the store's cache


def describe_data(study: Config) -> Generator[str, None, int]:
    """Yield the output lines, and return the item count."""
    store = study.store.expanduser()
    matched = pair_datasets(study.datasets, study.max_unreadable, study.tokeniser, store)
    paths = list_media_paths(list_items(matched))
    cache = CheckCache(store, INTERACTIVE_WORKER_COUNT)
    should_decode = _is_within_decoding_limits(cache.list_unchecked(paths))
    group_drawn_items(matched, cache if should_decode else None)
    check_split_sizes(matched)
    for name, dataset in matched.items():
        yield f"Dataset {name}:"
        for split, counts in dataset.count_splits().items():
            yield f"  {split:5} {counts['items']:9,} items {counts['captions']:10,} captions"
        for reason, names in dataset.left_out.items():
            yield f"  Left out: {len(names):,} {reason}: {format_truncated_list(names, 3)}"
    items = list_items(matched)
    if should_decode:
        scored_paths = collect_scored_paths(items)
        checks = cache.check_files(paths, scored_paths)
    else:
        checks = _hash_possible_duplicates(items)
    yield from _describe_unreadable(items, checks)
    yield from _describe_leaks(items, checks, cache, should_decode)
    yield _describe_vocabulary(study, items)
    return len(items)


def _is_within_decoding_limits(paths: list[str]) -> bool:
    if len(paths) > MAX_DECODED_FILES:
        return False
    return sum(parse_file_size(get_file_state(path)) for path in paths) <= MAX_DECODED_GIGABYTES * 1e9


def _hash_possible_duplicates(items: list[Item]) -> dict[str, FileCheck]:
    """Return a check with only a digest, for each file whose size and fingerprint occur in several splits."""
    items = [item for item in items if item.path and Path(item.path).is_file()]
    file_sizes = [Path(item.path).stat().st_size for item in items]
    items = _select_shared_across_splits(items, file_sizes)
    paths = [item.path for item in items]
    fingerprints = list(compute_file_fingerprints(paths))
    checks = {}
    for item in _select_shared_across_splits(items, fingerprints):
        digest = compute_file_digest(Path(item.path))
        checks[item.path] = FileCheck(item.path, "", digest)
    return checks


def _select_shared_across_splits(items: list[Item], keys: Sequence[object]) -> list[Item]:
    splits_by_key = defaultdict(set)
    for item, key in zip(items, keys, strict=True):
        splits_by_key[key].add(item.split)
    shared_items = []
    for item, key in zip(items, keys, strict=True):
        if len(splits_by_key[key]) > 1:
            shared_items.append(item)
    return shared_items


def _describe_unreadable(items: list[Item], checks: dict[str, FileCheck]) -> Iterator[str]:
    descriptions = []
    for item in items:
        if item.path in checks and checks[item.path].cause:
            descriptions.append(f"{item.id} ({item.split}: {checks[item.path].cause})")
    if descriptions:
        yield (
            f"Unreadable: {len(descriptions):,} files, which were not compared: "
            f"{format_truncated_list(descriptions, 3)}. "
            "The run stops on any in val or test, and on more than `max_unreadable` of train."
        )


def _describe_leaks(
    items: list[Item], checks: dict[str, FileCheck], cache: CheckCache, is_decoded: bool
) -> Iterator[str]:
    item_checks = []
    for item in items:
        check = checks.get(item.path)
        if check is None:
            check = FileCheck("", "", compute_item_digest(item.dataset, item.id))
        item_checks.append(check)
    leaks = find_leaks([item.split for item in items], item_checks, cache)
    descriptions = []
    for leak in leaks:
        item, scored = items[leak.item_index], items[leak.scored_index]
        relation = "=" if leak.is_identical else "is a near-duplicate of"
        descriptions.append(f"{item.id} ({item.split}) {relation} {scored.id} ({scored.split})")

    file_count = len(list_media_paths(items))
    if not file_count:
        compared = "Ids"
    elif is_decoded:
        compared = "Identical files and resized or re-encoded copies"
    else:
        compared = "Identical files"
    line = f"{compared} in two splits: {format_truncated_list(descriptions)}."
    training_count = sum(items[leak.item_index].split == "train" for leak in leaks)
    if training_count:
        line += f" The run leaves {training_count:,} of them out of training."
    yield line
    if not is_decoded:
        yield (
            f"  Not compared: the pixels, since over {MAX_DECODED_FILES:,} files or {MAX_DECODED_GIGABYTES} GB would "
            "need decoding. The run finds resized and re-encoded copies, which may change the counts above."
        )
    id_only_count = sum(not item.path for item in items)
    if id_only_count and file_count:
        yield f"  Compared only by id: {id_only_count:,} items without a media file."
    if any(item.clip for item in items):
        yield f"Source videos with clips in two splits: {format_truncated_list(sorted(find_shared_sources(items)), 3)}."


def _describe_vocabulary(study: Config, items: list[Item]) -> str:
    datasets, references = [], []
    word_counts: dict[str, Counter[str]] = {"train": Counter(), "val": Counter()}
    for item in items:
        item_references = [tokens for _, tokens in item.captions]
        if item.split == "train":
            datasets.append(item.dataset)
            references.append(item_references)
        if item.split in word_counts:
            word_counts[item.split].update(" ".join(item_references).split())
    known_words = set(select_vocabulary(datasets, references, study.vocabulary).words[2:])
    unknown_rates = []
    for split, counts in word_counts.items():
        unknown_count = sum(counts[word] for word in counts.keys() - known_words)
        unknown_rates.append(f"{unknown_count / counts.total():.1%} of {split}")
    return f"Vocabulary: {len(known_words):,} words. Unknown words are {' and '.join(unknown_rates)}"
