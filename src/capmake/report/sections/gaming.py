"""The section on reward gaming and diversity: caption statistics and BLEU's components."""

from collections.abc import Iterator
from typing import Any

from capmake.report.components import COUNT_FORMAT, MEAN_FORMAT, PERCENT_FORMAT, SCORE_FORMAT, Chart, Table
from capmake.report.descriptions import HUMAN_LABEL
from capmake.report.results import Results
from capmake.report.sections.curves import CurvePlot, build_curve_charts

# The heading and format of each caption statistic.
STATISTIC_COLUMNS = {
    "words": ("Words", MEAN_FORMAT),
    "repeating": ("Repeat a phrase", PERCENT_FORMAT),
    "bad_endings": ("End badly", PERCENT_FORMAT),
    "distinct": ("Distinct", PERCENT_FORMAT),
    "novel": ("Not in training", PERCENT_FORMAT),
    "vocabulary": ("Words in use", COUNT_FORMAT),
    "div_1": ("Div-1", SCORE_FORMAT),
    "div_2": ("Div-2", SCORE_FORMAT),
}
PLOTTED_STATISTICS = ("words", "repeating", "bad_endings", "distinct")
BLEU_HEADINGS = ["1-grams", "2-grams", "3-grams", "4-grams", "Brevity penalty"]


def build_gaming(results: Results) -> Iterator[Table | Chart]:
    yield _build_statistics_table(results)
    yield _build_bleu_table(results)
    if any(record.verdict for record in results.records.values()):
        description = "Greedy validation captions. A sustained drift during training indicates reward gaming."
        for key in PLOTTED_STATISTICS:
            heading, value_format = STATISTIC_COLUMNS[key]
            is_fraction = value_format == PERCENT_FORMAT
            plot = CurvePlot(key, key, heading, description, runs="policy_gradient", is_fraction=is_fraction)
            yield from build_curve_charts(results, plot)


def _build_statistics_table(results: Results) -> Table:
    statistics_by_model: dict[Any, Any] = results.scores["test"].to_dict("index")
    statistics_by_model[HUMAN_LABEL] = results.reference_statistics._asdict()
    rows = []
    for name, statistics in statistics_by_model.items():
        row = {"Experiment": name}
        for key, (heading, _) in STATISTIC_COLUMNS.items():
            row[heading] = statistics[key]
        rows.append(row)
    description = (
        "A phrase is a trigram; a bad ending is a final word such as “a” or “with”. Div-n is the distinct n-gram "
        "count divided by the word count, over all captions. Decoding constraints can mask repeats and bad endings."
    )
    return Table("habits", "Test caption statistics", description, rows, dict(STATISTIC_COLUMNS.values()))


def _build_bleu_table(results: Results) -> Table:
    rows = []
    for name, components in results.comparisons.bleu_parts.items():
        rows.append({"Experiment": name} | dict(zip(BLEU_HEADINGS, components, strict=True)))
    description = "Clipped n-gram precisions, which repetition reduces, and the brevity penalty for short captions."
    return Table("bleu_parts", "BLEU components", description, rows, dict.fromkeys(BLEU_HEADINGS, SCORE_FORMAT))
