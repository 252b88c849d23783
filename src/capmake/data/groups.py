"""Group the items that must share a split: copies of one file, and clips of one source video."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from capmake.data.source_videos import Clip
from capmake.media.check_cache import CheckCache, parse_file_size
from capmake.media.duplicates import find_duplicates
from capmake.media.file_check import FileCheck

MIN_SOURCE_COUNT = 3  # one for each split


class GroupMember(NamedTuple):
    path: str  # empty without a media file
    clip: Clip | None
    is_drawn: bool  # False for a validation or test item that the dataset declares


def find_representatives(members: Sequence[GroupMember], cache: CheckCache | None) -> list[int | None]:
    """Return, for each member, the index of the member whose hash determines the split of its group.

    That is the earliest clip, and of copies the largest, so adding a later clip or a smaller copy moves no item. The
    index is None in a group with a member that is not drawn. Without a `cache`, no file is read.
    """
    checks = [FileCheck(member.path, "", cause="not decoded") for member in members]
    pairs: list[tuple[int, int]] = []
    if cache:
        checks_by_path = cache.check_files(member.path for member in members if member.path)
        checks = [checks_by_path.get(check.path, check) for check in checks]
        pairs = find_duplicates(checks, checks, cache)
    sources = []
    drawn_sources = []
    for member in members:
        source = ""
        if member.clip and member.is_drawn:
            source = member.clip.source
        sources.append(source)
        if member.is_drawn:
            drawn_sources.append(source)
    if can_split_by_source(drawn_sources):
        pairs += pair_equal_keys(sources)
    labels = label_components(len(members), pairs)

    def get_priority(index: int) -> tuple[bool, float, int, int, str]:
        member, check = members[index], checks[index]
        start = member.clip.start if member.clip else 0
        return member.is_drawn, start, -check.width * check.height, -parse_file_size(check.state), check.digest

    representatives: dict[int, int | None] = {}
    for index in sorted(range(len(members)), key=get_priority):
        representative = index if members[index].is_drawn else None
        representatives.setdefault(labels[index], representative)
    return [representatives[label] for label in labels]


def can_split_by_source(sources: Sequence[str]) -> bool:
    """Return whether there are enough source videos for all splits. An empty string counts as a distinct source."""
    return len(set(sources) - {""}) + sources.count("") >= MIN_SOURCE_COUNT


def pair_equal_keys(keys: Iterable[str]) -> list[tuple[int, int]]:
    """Pair the index of each non-empty key with the index of its first occurrence."""
    first_indices: dict[str, int] = {}
    pairs = []
    for index, key in enumerate(keys):
        if key:
            first_index = first_indices.setdefault(key, index)
            pairs.append((index, first_index))
    return pairs


def label_components(node_count: int, pairs: Iterable[tuple[int, int]]) -> list[int]:
    """Return the label of each node's connected component."""
    edges = [(first, second) for first, second in pairs if first != second]
    if not edges:
        return list(range(node_count))
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    rows, columns = zip(*edges, strict=True)
    graph = coo_array(([True] * len(edges), (rows, columns)), shape=(node_count, node_count))
    _, labels = connected_components(graph, directed=False)
    return list(labels.tolist())
