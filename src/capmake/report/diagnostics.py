"""Detect reward gaming, mode collapse and data leaks in a study's results. Each detector yields warning texts."""

from collections.abc import Iterable, Iterator
from typing import Any

from capmake.config.training import StoppingConfig
from capmake.errors import format_truncated_list
from capmake.metrics.caption_statistics import REWARD_HACKING_STATISTICS, compute_max_standard_error
from capmake.report.descriptions import format_count
from capmake.report.results import Results
from capmake.report.sections.memorization import find_exact_matches
from capmake.utils.files import read_json

THRESHOLDS = StoppingConfig()  # the defaults of early stopping, applied relative to the references
MAX_MEMORIZED_FRACTION = 0.1


def detect_gaming(results: Results) -> Iterator[str]:
    """Warn of models whose captions repeat phrases or end badly much more often than the references do."""
    test_noise = compute_max_standard_error(len(results.test.row_indices))
    val_noise = compute_max_standard_error(len(results.load_split("val").row_indices))
    for statistic, symptom in REWARD_HACKING_STATISTICS.items():
        reference_fraction = getattr(results.reference_statistics, statistic)
        margin = getattr(THRESHOLDS, statistic)
        fractions = results.scores["test"][statistic]
        test_outliers = fractions[fractions > reference_fraction + margin + test_noise].sort_values(ascending=False)
        if len(test_outliers):
            names = _format_fractions(test_outliers.items())
            yield f"Many captions {symptom} in {names}, compared with {reference_fraction:.0%} of the references."

        # The search's `forbid` can hide gaming on the test split. Validation decodes without constraints.
        val_outliers = {}
        for name, record in results.records.items():
            if not record.verdict or name in test_outliers:
                continue
            baseline = max(reference_fraction, record.history[0][statistic])
            if record.exported_metrics[statistic] > baseline + margin + val_noise:
                val_outliers[name] = record.exported_metrics[statistic]
        if val_outliers:
            names = _format_fractions(val_outliers.items())
            yield f"Many greedy validation captions {symptom} in {names}, though the test captions do not."


def detect_collapse(results: Results) -> Iterator[str]:
    """Warn of models with far fewer distinct captions than the references have."""
    reference_fraction = results.reference_statistics.distinct
    fractions = results.scores["test"]["distinct"]
    outliers = fractions[fractions < reference_fraction * (1 - THRESHOLDS.variety)].sort_values()
    if len(outliers):
        names = _format_fractions(outliers.items())
        yield f"Few captions are distinct in {names}, compared with {reference_fraction:.0%} of the references."


def detect_leaks(results: Results) -> Iterator[str]:
    """Warn of files and source videos in two splits, and of many memorized captions that match a reference."""
    leaked_ids = _list_problem_ids(results, "leaked")
    if leaked_ids:
        examples = format_truncated_list(leaked_ids, 3)
        file_count = format_count(len(leaked_ids), "file")
        yield f"Excluded {file_count} from training for duplicating a validation or test file: {examples}."
    duplicate_ids = _list_problem_ids(results, "ok")
    if duplicate_ids:
        file_count = format_count(len(duplicate_ids), "file")
        examples = format_truncated_list(duplicate_ids, 3)
        yield f"Test scores are biased upward by {file_count} in both the validation and test splits: {examples}."
    for dataset, summary in read_json(results.directory / "manifest/summary.json").items():
        sources = summary["shared_sources"]
        if sources:
            examples = format_truncated_list(sources, 3)
            yield f"Clips of {format_count(len(sources), 'source video')} of {dataset} are in two splits: {examples}."

    best_model = results.comparisons.best
    memorized_mask, _ = find_exact_matches(results, best_model)
    memorized_fraction = memorized_mask.mean()
    if memorized_fraction > MAX_MEMORIZED_FRACTION and not results.study.generate:
        yield (
            f"{memorized_fraction:.0%} of {best_model}'s test captions equal both a reference and a training caption. "
            "The splits may contain cropped or edited duplicates, or the captions may be templated."
        )


def list_degraded_runs(results: Results) -> list[str]:
    """Describe each run that early stopping ended, or would have ended, for an unhealthy epoch."""
    descriptions = []
    for name, record in results.records.items():
        decision = record.verdict
        if decision and decision.stop and decision.is_degraded:
            descriptions.append(f"{name} at epoch {decision.stop} ({decision.faults[decision.stop]})")
    return descriptions


def _format_fractions(fractions: Iterable[tuple[Any, float]]) -> str:
    return format_truncated_list([f"{name} ({fraction:.0%})" for name, fraction in fractions], 4)


def _list_problem_ids(results: Results, status: str) -> list[str]:
    return [problem["id"] for problem in results.media_problems if problem["status"] == status]
