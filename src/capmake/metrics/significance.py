"""Bootstrap intervals and paired tests. They resample sufficient statistics, so no caption is scored again."""

from collections.abc import Iterator, Sequence

import numpy as np

from capmake.metrics.sufficient_statistics import SufficientStatistics

CONFIDENCE_LEVEL = 0.95
ELEMENTS_PER_BATCH = 1 << 22
TOLERANCE = 1e-12


def compute_interval(statistics: SufficientStatistics, resample_count: int, seed: int) -> tuple[float, float]:
    """Return the 95% percentile bootstrap interval over items. CIDEr's document frequencies stay fixed."""
    rng = np.random.default_rng(seed)
    rows = statistics.rows.astype(float)
    item_count = len(rows)
    sums = []
    for batch_size in _iterate_batch_sizes(resample_count, item_count):
        for item_indices in rng.integers(item_count, size=(batch_size, item_count)):
            sums.append(np.bincount(item_indices, minlength=item_count) @ rows)
    quantiles = [(1 - CONFIDENCE_LEVEL) / 2, (1 + CONFIDENCE_LEVEL) / 2]
    low, high = np.quantile(statistics.score_sums(np.array(sums)), quantiles)
    return float(low), float(high)


def run_paired_test(
    first: SufficientStatistics, second: SufficientStatistics, resample_count: int, seed: int
) -> tuple[float, float]:
    """Return the score of `second` minus that of `first`, and its two-sided p-value by a paired permutation test."""
    rng = np.random.default_rng(seed)
    item_count = len(first.rows)
    row_differences = (second.rows - first.rows).astype(float)
    shift_batches = [np.zeros_like(row_differences[:1])]  # the observed assignment comes first
    for batch_size in _iterate_batch_sizes(resample_count, item_count):
        swap_mask = rng.random((batch_size, item_count)) < 0.5
        shift_batches.append(swap_mask @ row_differences)
    shifts = np.concatenate(shift_batches)
    differences = second.score_sums(second.rows.sum(0) - shifts) - first.score_sums(first.rows.sum(0) + shifts)
    p_value = (abs(differences) >= abs(differences[0]) - TOLERANCE).mean()
    return float(differences[0]), float(p_value)


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Adjust `p_values` for multiple comparisons (Holm, 1979)."""
    order = np.argsort(p_values)
    scaled_values = np.array(p_values)[order] * np.arange(len(p_values), 0, -1)
    adjusted_values = np.maximum.accumulate(scaled_values).clip(max=1)
    return adjusted_values[order.argsort()].tolist()


def _iterate_batch_sizes(resample_count: int, item_count: int) -> Iterator[int]:
    max_batch_size = max(1, ELEMENTS_PER_BATCH // item_count)
    for start in range(0, resample_count, max_batch_size):
        yield min(max_batch_size, resample_count - start)
