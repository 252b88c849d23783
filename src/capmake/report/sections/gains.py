"""The section on policy-gradient runs: item scores compared with those of the starting weights."""

from collections.abc import Iterator

import pandas as pd

from capmake.report.components import PERCENT_FORMAT, SIGNED_FORMAT, Row, Table
from capmake.report.descriptions import get_metric_label, label_metrics
from capmake.report.results import Results

EXAMPLE_COUNT = 3  # in each direction
TIE_TOLERANCE = 1e-3  # BLEU's smoothing leaves about 1e-4 where no n-gram of some length matches


def build_gains(results: Results) -> Iterator[Table]:
    outcome_rows = []
    example_rows: list[Row] = []
    for name, record in results.records.items():
        if not record.verdict or not record.settings.start:
            continue
        start = results.describe_start(name, record.settings.start)
        differences = results.item_scores[name][results.metrics] - results.start_item_scores[name][results.metrics]
        for outcome, mask in (("Wins", differences > TIE_TOLERANCE), ("Loses", differences < -TIE_TOLERANCE)):
            fractions = label_metrics(dict(mask.mean()), results.metrics)
            outcome_rows.append({"Experiment": name, "Start": start, "Outcome": outcome} | fractions)
        if name in results.plan.experiments:  # only the first seed
            example_rows.extend(_build_example_rows(results, name, differences[results.primary_metric]))

    description = "Fraction of test items scoring higher or lower than with the initial weights. The rest are ties."
    formats = dict.fromkeys(map(get_metric_label, results.metrics), PERCENT_FORMAT)
    yield Table("wins", "Per-item improvements and regressions", description, outcome_rows, formats)
    description = "Each experiment's largest score increases and decreases relative to its initial weights."
    formats = {get_metric_label(results.primary_metric): SIGNED_FORMAT}
    yield Table("changes", "Largest per-item changes", description, example_rows, formats)


def _build_example_rows(results: Results, name: str, differences: pd.Series) -> Iterator[Row]:
    """Yield the items with the largest positive and negative `differences`, in descending order."""
    gains = differences[differences > TIE_TOLERANCE].nlargest(EXAMPLE_COUNT)
    losses = differences[differences < -TIE_TOLERANCE].nsmallest(EXAMPLE_COUNT)
    for index in [*gains.index, *losses.index[::-1]]:
        yield {
            "Experiment": name,
            "Item": results.item_scores[name]["id"][index],
            get_metric_label(results.primary_metric): differences[index],
            "Before": results.start_item_scores[name]["caption"][index],
            "After": results.item_scores[name]["caption"][index],
            "A reference": results.detokenize(results.test.references[index][0]),
        }
