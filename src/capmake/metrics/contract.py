"""Checks of the `Metric` contract, for the tests of built-in metrics and plug-ins."""

import numpy as np

from capmake.metrics.base import CaptionBatch, Metric, MetricInputs, SharedResources
from capmake.metrics.scorer import load_metric_class

REFERENCES = [
    ["a brown dog runs on the grass", "the dog is running outside"],
    ["two children play with a red ball"],
    ["an old man rides his bicycle downhill", "someone is cycling", "a cyclist on a steep road"],
]
CAPTIONS = ["a dog runs", "zebra zebra zebra", "", "two children play", "a cyclist on the grass"]
ITEM_INDICES = [0, 2, 1, 1, 2]


def check_metric(metric: str | type[Metric], resources: SharedResources | None = None) -> None:
    """Raise AssertionError if `metric`, a registered name or a class, violates the contract.

    Pass `resources` to reuse a subprocess or a model that is already loaded.
    """
    metric_class = load_metric_class(metric) if isinstance(metric, str) else metric
    assert issubclass(metric_class, Metric), "The class must subclass Metric"
    metric_class.check_requirements()
    with SharedResources() as temporary_resources:
        resources = resources or temporary_resources
        instance = metric_class(MetricInputs(REFERENCES, resources=resources))
        scores = _score_captions(instance, ITEM_INDICES, CAPTIONS)
        _check_batch_independence(instance, scores)
        _check_statistics(instance, scores)
        _check_matching_captions_score_higher(instance)
        per_batch_instance = metric_class(MetricInputs(REFERENCES, prepare_per_batch=True, resources=resources))
        per_batch_scores = _score_captions(per_batch_instance, ITEM_INDICES, CAPTIONS)
        assert np.allclose(per_batch_scores, scores), "`prepare_per_batch` must not change the scores"


def _score_captions(metric: Metric, item_indices: list[int], captions: list[str]) -> np.ndarray:
    scores = np.asarray(metric.score_items(CaptionBatch.from_texts(np.array(item_indices), captions)), dtype=float)
    assert scores.shape == (len(captions),), f"Expected one score per caption, got shape {scores.shape}"
    assert np.isfinite(scores).all(), f"Scores must be finite, got {scores} for {captions}"
    return scores


def _check_batch_independence(metric: Metric, scores: np.ndarray) -> None:
    for item_index, caption, expected in zip(ITEM_INDICES, CAPTIONS, scores, strict=True):
        actual = _score_captions(metric, [item_index], [caption])[0]
        assert np.isclose(actual, expected), f"{caption!r} scores {expected} in a batch and {actual} alone"


def _check_statistics(metric: Metric, scores: np.ndarray) -> None:
    statistics = metric.compute_statistics(CaptionBatch.from_texts(np.array(ITEM_INDICES), CAPTIONS), scores)
    assert statistics.rows.ndim == 2 and len(statistics.rows) == len(CAPTIONS), "Expected one row per caption"
    subset_batch = CaptionBatch.from_texts(np.array(ITEM_INDICES[:2]), CAPTIONS[:2])
    subset_score = metric.compute_statistics(subset_batch, scores[:2]).compute_corpus_score()
    sums = np.stack([statistics.rows[:2].sum(0), statistics.rows.sum(0)])
    expected = [subset_score, statistics.compute_corpus_score()]
    assert np.allclose(statistics.score_sums(sums), expected), "A subset's score must follow from the sum of its rows"


def _check_matching_captions_score_higher(metric: Metric) -> None:
    captions = [texts[0] for texts in REFERENCES]
    matching_scores = _score_captions(metric, [0, 1, 2], captions)
    mismatched_scores = _score_captions(metric, [1, 2, 0], captions)
    assert matching_scores.mean() >= mismatched_scores.mean(), "Higher scores must mean better captions"
