"""Intervals and paired tests, against SciPy's."""

import numpy as np
import pytest
from scipy import stats

from capmake.metrics.significance import apply_holm_correction, compute_interval, run_paired_test
from capmake.metrics.sufficient_statistics import SufficientStatistics


def test_interval_equals_scipy_bootstrap():
    scores = np.random.default_rng(0).exponential(size=300)
    expected = stats.bootstrap([scores], np.mean, method="percentile", rng=1).confidence_interval
    assert compute_interval(SufficientStatistics.from_item_scores(scores), 10_000, 0) == pytest.approx(
        tuple(expected), abs=0.01
    )


def test_paired_test_equals_scipy_exact_test():
    first, second = np.random.default_rng(0).random((2, 11)) + [[0], [0.2]]  # noqa: RUF005
    expected = stats.permutation_test([second - first], np.mean, permutation_type="samples")
    actual = run_paired_test(
        SufficientStatistics.from_item_scores(first), SufficientStatistics.from_item_scores(second), 20_000, 0
    )
    assert actual == pytest.approx((expected.statistic, expected.pvalue), abs=0.01)


def test_holm_correction_equals_hand_computed_values():
    assert apply_holm_correction([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
