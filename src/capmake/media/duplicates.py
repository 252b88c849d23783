"""Find files with the same bytes, and resized or re-encoded copies.

Two k-d trees, over coarse and fine block means, propose a bounded number of candidates for each file. A candidate is
compared on its signature, and then on a larger image that is decoded for the remaining candidates only.
"""

import io
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from PIL import Image

from capmake.media.check_cache import CheckCache
from capmake.media.file_check import DETAIL_SIDE, SIGNATURE_SIDE, FileCheck
from capmake.media.frame_comparison import downsample_frames, match_frames

NEIGHBOR_COUNT = 16
COARSE_SIDE = 4
# Euclidean distances between coarse descriptors. The approximate search is exact within a third of the radius.
SEARCH_RADIUS = 24
VIDEO_SEARCH_RADIUS = 96  # another frame rate shows slightly different frames
COARSE_APPROXIMATION = 2  # the k-d tree's `eps`, which bounds the search among thousands of similar images
FINE_APPROXIMATION_FACTOR = 1 / 8
MIN_PIXELS_PER_CELL = 3  # along each axis, so that resampling and compression noise average out
MIN_SIDE = 8
DURATION_TOLERANCE_SECONDS = 0.5


def find_duplicates(
    queries: Sequence[FileCheck], references: Sequence[FileCheck], cache: CheckCache
) -> list[tuple[int, int]]:
    """Return pairs of a query index and a reference index with the same content. Pairs of equal bytes come first.

    Among references with equal bytes only the first is returned. Unreadable files match nothing.
    """
    reference_indices = _index_by_digest(references)
    query_indices = _index_by_digest(queries)
    unique_queries = [queries[index] for index in query_indices.values()]
    unique_references = [references[index] for index in reference_indices.values()]
    candidates = []
    for kind in ("still", "video"):
        for query, reference in _find_candidates(unique_queries, unique_references, kind):
            if _match_signatures(query, reference):
                candidates.append((query, reference))
    copy_indices: dict[str, list[int]] = {}
    for query, reference in _confirm_candidates(candidates, cache):
        copy_indices.setdefault(query.digest, []).append(reference_indices[reference.digest])

    exact_pairs, near_pairs = [], []
    for index, query in enumerate(queries):
        if query.digest in reference_indices:
            exact_pairs.append((index, reference_indices[query.digest]))
        for reference_index in copy_indices.get(query.digest, ()):
            near_pairs.append((index, reference_index))
    return exact_pairs + near_pairs


def _index_by_digest(checks: Sequence[FileCheck]) -> dict[str, int]:
    """Return the first index of each content key. The keys are sorted, so that the order of files changes no match."""
    indices: dict[str, int] = {}
    for index, check in enumerate(checks):
        if not check.cause:
            indices.setdefault(check.digest, index)
    return dict(sorted(indices.items()))


def _find_candidates(
    queries: list[FileCheck], references: list[FileCheck], kind: str
) -> Iterator[tuple[FileCheck, FileCheck]]:
    """Yield each query of `kind` with at most NEIGHBOR_COUNT references from each of the two searches."""
    queries = [check for check in queries if check.kind == kind]
    references = [check for check in references if check.kind == kind]
    if not queries or not references:
        return
    radius = VIDEO_SEARCH_RADIUS if kind == "video" else SEARCH_RADIUS
    coarse_index = _NeighborIndex(references, COARSE_SIDE, radius, COARSE_APPROXIMATION)
    fine_index = None
    for query in queries:
        neighbors = coarse_index.find_neighbors(query)
        if len(neighbors) == NEIGHBOR_COUNT:  # similar files may have displaced a copy
            fine_index = fine_index or _build_fine_index(references, coarse_index, radius)
            neighbors |= fine_index.find_neighbors(query)
        for digest, reference in neighbors.items():
            if digest != query.digest:
                yield query, reference


class _NeighborIndex:
    """A k-d tree over the descriptors of `checks` at `side`. `approximation` is the search's `eps`."""

    def __init__(self, checks: list[FileCheck], side: int, radius: float, approximation: float) -> None:
        from scipy.spatial import KDTree

        self._checks = checks
        self._side = side
        self._radius = radius
        self._approximation = approximation
        self._tree = KDTree(np.array([_compute_descriptor(check, side) for check in checks]))

    def find_neighbors(self, query: FileCheck) -> dict[str, FileCheck]:
        """Return up to NEIGHBOR_COUNT checks within the radius of `query`, by content key."""
        descriptor = _compute_descriptor(query, self._side)
        _, indices = self._tree.query(
            descriptor, NEIGHBOR_COUNT, eps=self._approximation, distance_upper_bound=self._radius
        )
        neighbors = [self._checks[index] for index in indices[indices < len(self._checks)]]
        return {check.digest: check for check in neighbors}


def _build_fine_index(references: list[FileCheck], coarse_index: _NeighborIndex, radius: float) -> _NeighborIndex:
    """Index the whole signatures of the references that have many coarse neighbors."""
    clustered = [check for check in references if len(coarse_index.find_neighbors(check)) >= NEIGHBOR_COUNT // 2]
    clustered = clustered or references
    # In 256 dimensions, a search with a constant `eps` visits most leaves, and the total time would be quadratic.
    approximation = FINE_APPROXIMATION_FACTOR * math.sqrt(len(clustered))
    return _NeighborIndex(clustered, SIGNATURE_SIDE, radius * SIGNATURE_SIDE / COARSE_SIDE, approximation)


def _compute_descriptor(check: FileCheck, side: int) -> np.ndarray:
    """Return the `side` × `side` block means of luma and the two chroma means, averaged over the frames."""
    blocks = downsample_frames(_get_signature(check), side).mean(axis=0)
    return np.concatenate([blocks[..., 0].ravel(), blocks[..., 1:].mean(axis=(0, 1))])


def _get_signature(check: FileCheck) -> np.ndarray:
    return np.frombuffer(check.signature, np.uint8).reshape(-1, SIGNATURE_SIDE, SIGNATURE_SIDE, 3)


def _decode_detail(check: FileCheck) -> np.ndarray:
    with Image.open(io.BytesIO(check.detail)) as image:
        return np.asarray(image.convert("YCbCr")).reshape(-1, DETAIL_SIDE, DETAIL_SIDE, 3)


def _match_signatures(first: FileCheck, second: FileCheck) -> bool:
    if first.kind == "video" and abs(first.duration - second.duration) > DURATION_TOLERANCE_SECONDS:
        return False
    side = min(SIGNATURE_SIDE, _choose_side(first, second))
    return _match_files(first, second, _get_signature, side)


def _confirm_candidates(
    candidates: list[tuple[FileCheck, FileCheck]], cache: CheckCache
) -> Iterator[tuple[FileCheck, FileCheck]]:
    """Yield the pairs that also match at the highest resolution that both files support."""
    paths: set[str] = set()
    for first, second in candidates:
        if _choose_side(first, second) > SIGNATURE_SIDE:
            paths.update((first.path, second.path))
    detailed = cache.check_files(sorted(paths), detail=True) if paths else {}
    for first, second in candidates:
        side = _choose_side(first, second)
        if side > SIGNATURE_SIDE:
            first_detailed, second_detailed = detailed[first.path], detailed[second.path]
            if first_detailed.cause or second_detailed.cause:
                continue
            if not _match_files(first_detailed, second_detailed, _decode_detail, side):
                continue
        yield first, second


def _choose_side(first: FileCheck, second: FileCheck) -> int:
    """Return the number of cells along each axis at which to compare two files: a power of two."""
    max_side = min(first.width, first.height, second.width, second.height) / MIN_PIXELS_PER_CELL
    side = DETAIL_SIDE
    while side > max(max_side, MIN_SIDE):
        side //= 2
    return side


def _match_files(first: FileCheck, second: FileCheck, get_frames: Callable[[FileCheck], np.ndarray], side: int) -> bool:
    return match_frames(get_frames(first), get_frames(second), side, first.has_palette != second.has_palette)
