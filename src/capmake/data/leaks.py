"""Find the items that repeat an item of a scored split. `capmake check` and the media stage both use this."""

from collections.abc import Sequence
from typing import NamedTuple

from capmake.media.check_cache import CheckCache
from capmake.media.duplicates import find_duplicates
from capmake.media.file_check import FileCheck

LATER_SPLITS = {"train": ("val", "test"), "val": ("test",)}


class Leak(NamedTuple):
    item_index: int  # in train or val
    scored_index: int  # in a later split
    is_identical: bool


def find_leaks(splits: Sequence[str], checks: Sequence[FileCheck], cache: CheckCache) -> list[Leak]:
    """Return at most one leak for each item. Only a direct match counts, never a chain of similar files."""
    leaks: dict[int, Leak] = {}
    for split, later_splits in LATER_SPLITS.items():
        query_indices, queries = _select_checks(splits, checks, (split,))
        reference_indices, references = _select_checks(splits, checks, later_splits)
        for query, reference in find_duplicates(queries, references, cache):
            is_identical = queries[query].digest == references[reference].digest
            leak = Leak(query_indices[query], reference_indices[reference], is_identical)
            leaks.setdefault(leak.item_index, leak)
    return sorted(leaks.values())


def _select_checks(
    splits: Sequence[str], checks: Sequence[FileCheck], selected_splits: Sequence[str]
) -> tuple[list[int], list[FileCheck]]:
    """Return the indices and checks of the items in `selected_splits`."""
    indices = []
    selected_checks = []
    for index, split in enumerate(splits):
        if split in selected_splits:
            indices.append(index)
            selected_checks.append(checks[index])
    return indices, selected_checks
