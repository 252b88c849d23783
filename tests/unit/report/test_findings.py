"""The report's statements about differences between models."""

from types import SimpleNamespace

import numpy as np

from capmake.metrics.comparisons import compare_study
from capmake.metrics.scorer import Scores
from capmake.metrics.sufficient_statistics import SufficientStatistics
from capmake.report.findings import SINGLE_SEED_CAVEAT, describe_differences


def generate_scores(**means):
    rng = np.random.default_rng(0)
    scores = {}
    for name, mean in means.items():
        noise = rng.normal(0, 0.1, 200)
        statistics = SufficientStatistics.from_item_scores(mean + noise - noise.mean())
        scores[name] = Scores({"cider_d": mean}, {}, {"cider_d": statistics}, np.ones((1, 10)))
    return scores


def test_best_model_is_selected_on_validation_and_differences_are_grouped_by_significance():
    val_scores = generate_scores(a=1, b=3, c=2)
    test_scores = generate_scores(a=2, b=1, c=1.001)
    comparisons = compare_study(val_scores, test_scores, {"a": ["c", "b"], "b": [], "c": ["b"]}, {}, None, "ptb")
    results = SimpleNamespace(comparisons=comparisons, primary_metric="cider_d", describe_start=lambda _, start: start)
    assert [finding.text for finding in describe_differences(results)] == [
        f"By test CIDEr-D, “b” is significantly worse than a; it does not differ significantly from c. "
        f"{SINGLE_SEED_CAVEAT}",
        "Significant improvements: a (+1.000 relative to b). No significant difference: c (+0.001 relative to b).",
    ]
