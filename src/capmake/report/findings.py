"""Build the summary at the top of the report: the best model, significant differences and warnings."""

from collections.abc import Iterator
from typing import NamedTuple

from capmake.errors import format_truncated_list
from capmake.metrics.comparisons import Pair
from capmake.report.descriptions import exports_start_epoch, format_count, get_metric_label
from capmake.report.diagnostics import detect_collapse, detect_gaming, detect_leaks, list_degraded_runs
from capmake.report.results import Results

DIAGNOSTICS = {"Gaming": detect_gaming, "Collapse": detect_collapse, "Leaked data": detect_leaks}
SECONDARY_METRICS = ("bleu_4", "meteor", "rouge_l")
SINGLE_SEED_CAVEAT = "The test covers item sampling only; the ranking may change with the training seed."


class Finding(NamedTuple):
    topic: str
    text: str
    is_warning: bool = False


def build_findings(results: Results) -> list[Finding]:
    """Return the findings in page order."""
    findings = [Finding("Best model", _describe_best_model(results)), *describe_differences(results)]
    unimproved_runs = [name for name, record in results.records.items() if exports_start_epoch(record)]
    if unimproved_runs:
        names = format_truncated_list(unimproved_runs, 6)
        text = f"No eligible epoch improved on the initial weights, which were exported, in {names}."
        findings.append(Finding("No improvement", text))
    findings.extend(_run_diagnostics(results))
    return findings


def describe_differences(results: Results) -> Iterator[Finding]:
    """Yield the comparisons of the best model with the others, and of each model with its start."""
    comparisons = results.comparisons
    metric = results.primary_metric
    if comparisons.against_best:
        clauses = []
        predicates = (
            "is significantly better than",
            "is significantly worse than",
            "does not differ significantly from",
        )
        for predicate, pairs in zip(predicates, _partition_pairs(comparisons.against_best, metric), strict=True):
            if pairs:
                names = format_truncated_list([pair.other for pair in pairs], 6)
                clauses.append(f"{predicate} {names}")
        sentence = f"By test {get_metric_label(metric)}, “{comparisons.best}” {'; it '.join(clauses)}."
        yield Finding("Model comparison", f"{sentence} {SINGLE_SEED_CAVEAT}")

    if comparisons.against_start:
        sentences = []
        categories = ("Significant improvements", "Significant regressions", "No significant difference")
        for category, pairs in zip(categories, _partition_pairs(comparisons.against_start, metric), strict=True):
            phrases = []
            for pair in pairs:
                start = results.describe_start(pair.model, pair.other)
                phrases.append(f"{pair.model} ({pair.leads[metric]:+.3f} relative to {start})")
            if phrases:
                sentences.append(f"{category}: {format_truncated_list(phrases, 4)}.")
        yield Finding("Baseline comparison", " ".join(sentences))


def _partition_pairs(pairs: list[Pair], metric: str) -> tuple[list[Pair], list[Pair], list[Pair]]:
    """Split `pairs` into significant gains in `metric`, significant losses, and insignificant differences."""
    gains = []
    losses = []
    insignificant = []
    for pair in pairs:
        if not pair.real:
            insignificant.append(pair)
        elif pair.leads[metric] > 0:
            gains.append(pair)
        elif pair.leads[metric] < 0:
            losses.append(pair)
    return gains, losses, insignificant


def _describe_best_model(results: Results) -> str:
    comparisons = results.comparisons
    metric = results.primary_metric
    scores = comparisons.scores[comparisons.best]
    value, low, high = scores[metric]
    phrases = [f"{get_metric_label(metric)} {value:.3f} (95% confidence interval {low:.3f} to {high:.3f})"]
    for secondary_metric in SECONDARY_METRICS:
        if secondary_metric != metric and secondary_metric in scores:
            phrases.append(f"{get_metric_label(secondary_metric)} {scores[secondary_metric].value:.3f}")

    rank = "has the best validation score" if len(comparisons.scores) > 1 else "is the only model"
    test_size = format_count(len(results.test.row_indices), "test item")
    text = f"“{comparisons.best}” {rank}. On {test_size} it scores {', '.join(phrases)}."
    if comparisons.human:
        noun = "reference" if results.study.generate else "human caption"
        text += f" A held-out {noun} scores {comparisons.human.scores[metric].value:.3f} with one reference fewer."
    return text


def _run_diagnostics(results: Results) -> Iterator[Finding]:
    """Yield each warning, and then a summary of the checks that passed."""
    degraded_runs = list_degraded_runs(results)
    passed_checks = []
    for topic, detect in DIAGNOSTICS.items():
        warnings = list(detect(results))
        for text in warnings:
            yield Finding(topic, text, is_warning=True)
        is_inconclusive = degraded_runs and topic in ("Gaming", "Collapse")  # either may have degraded a run
        if not warnings and not is_inconclusive:
            passed_checks.append(topic.lower())
    if degraded_runs:
        run_list = format_truncated_list(degraded_runs, 3)
        yield Finding("Degraded", f"Early-stopping limits were exceeded by {run_list}.", is_warning=True)

    sentences = []
    if passed_checks:
        sentences.append(f"No evidence of {_join_alternatives(passed_checks)}.")
    if not all(dataset.media for dataset in results.study.datasets.values()):
        sentences.append("Items without a media file could be checked for leaks only by their ids.")
    if sentences:
        yield Finding("Checks", " ".join(sentences))


def _join_alternatives(names: list[str]) -> str:
    """Join `names` as in "a, b or c"."""
    if len(names) == 1:
        return names[0]
    return f"{', '.join(names[:-1])} or {names[-1]}"
