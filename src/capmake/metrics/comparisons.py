"""A study's test scores with confidence intervals, significance tests and the human baseline.

The models' field names are the keys of `comparisons.json`.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pydantic import BaseModel

from capmake.metrics.bleu import compute_bleu_parts
from capmake.metrics.scorer import Scores
from capmake.metrics.signature import format_signature
from capmake.metrics.significance import apply_holm_correction, compute_interval, run_paired_test

SEED = 0
SIGNIFICANCE_LEVEL = 0.05
AT_START = "test_at_start"  # the split name for the test captions of the weights that a run started from


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class Pair(BaseModel):
    model: str
    other: str
    leads: dict[str, float]  # the score of `model` minus that of `other`, by metric
    p: dict[str, float]
    real: bool = False  # significant on the headline metric, after Holm's correction within the pair's list


class HumanBaseline(BaseModel):
    """Each item's first reference, scored against its other references."""

    scores: dict[str, Estimate]
    items: dict[str, list[float]]


class Comparisons(BaseModel):
    signature: str
    headline: str
    best: str  # on validation
    scores: dict[str, dict[str, Estimate]]  # on the test split, by model and metric
    bleu_parts: dict[str, list[float]]  # by model: four precisions and the brevity penalty
    against_start: list[Pair]
    against_best: list[Pair]
    human: HumanBaseline | None


def compare_study(
    val_scores: Mapping[str, Scores],
    test_scores: Mapping[str, Scores],
    starts: Mapping[str, Sequence[str]],
    start_scores: Mapping[str, Scores],
    human_scores: Scores | None,
    tokenizer_name: str,
) -> Comparisons:
    """Compare each model with its starting point and with the best model. The mappings are by model name.

    The starting point is the model's entry in `start_scores`, or else the best of its `starts` on validation.
    """
    metric_names = list(next(iter(test_scores.values())).corpus)
    headline = "cider_d" if "cider_d" in metric_names else metric_names[-1]
    resample_count = max(1000, 50 * len(test_scores))  # with fewer, no p-value could pass Holm's correction
    best_model = _select_best_model(val_scores, val_scores, headline)

    against_start = []
    for model, parents in starts.items():
        if parents:
            parent = _select_best_model(parents, val_scores, headline)
            baseline = start_scores.get(model, test_scores[parent])
            against_start.append(_test_pair(model, parent, test_scores[model], baseline, metric_names, resample_count))
    _mark_significant_pairs(against_start, headline)

    estimates = {}
    bleu_parts = {}
    against_best = []
    for model, scores in test_scores.items():
        estimates[model] = _compute_estimates(scores, resample_count)
        bleu_parts[model] = compute_bleu_parts(scores.bleu_counts)
        if model != best_model:
            pair = _test_pair(best_model, model, test_scores[best_model], scores, [headline], resample_count)
            against_best.append(pair)
    _mark_significant_pairs(against_best, headline)

    human = None
    if human_scores:
        item_scores = {name: values.tolist() for name, values in human_scores.items.items()}
        human = HumanBaseline(scores=_compute_estimates(human_scores, resample_count), items=item_scores)
    return Comparisons(
        signature=format_signature(metric_names, tokenizer_name, [], resample_count, SEED),
        headline=headline,
        best=best_model,
        scores=estimates,
        bleu_parts=bleu_parts,
        against_start=against_start,
        against_best=against_best,
        human=human,
    )


def _select_best_model(models: Iterable[str], scores: Mapping[str, Scores], metric_name: str) -> str:
    return max(models, key=lambda model: scores[model].corpus[metric_name])


def _test_pair(
    model: str, other: str, scores: Scores, other_scores: Scores, metric_names: list[str], resample_count: int
) -> Pair:
    pair = Pair(model=model, other=other, leads={}, p={})
    for name in metric_names:
        result = run_paired_test(other_scores.statistics[name], scores.statistics[name], resample_count, SEED)
        pair.leads[name], pair.p[name] = result
    return pair


def _mark_significant_pairs(pairs: list[Pair], metric_name: str) -> None:
    p_values = apply_holm_correction([pair.p[metric_name] for pair in pairs])
    for pair, p_value in zip(pairs, p_values, strict=True):
        pair.real = p_value < SIGNIFICANCE_LEVEL


def _compute_estimates(scores: Scores, resample_count: int) -> dict[str, Estimate]:
    estimates = {}
    for name, statistics in scores.statistics.items():
        estimates[name] = Estimate(scores.corpus[name], *compute_interval(statistics, resample_count, SEED))
    return estimates
