"""The distributions section: histograms of item scores and caption lengths."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from capmake.report import charts
from capmake.report.components import Chart
from capmake.report.descriptions import HUMAN_LABEL, get_metric_label
from capmake.report.results import Results

SCORE_BIN_COUNT = 20


def build_distributions(results: Results) -> Iterator[Chart]:
    for metric in dict.fromkeys([results.primary_metric, "cider", "meteor", "bleu_4"]):
        if metric in results.metrics:
            yield _build_score_chart(results, metric)
    yield _build_length_chart(results)


def _build_score_chart(results: Results, metric: str) -> Chart:
    samples: dict[str, Any] = {name: table[metric] for name, table in results.item_scores.items()}
    if results.comparisons.human:
        samples[HUMAN_LABEL] = results.comparisons.human.items[metric]
    low, high = np.quantile(np.concatenate(list(samples.values())), [0.01, 0.99])
    edges = np.linspace(min(0, low), max(0.01, high), SCORE_BIN_COUNT + 1)  # a plug-in's scores may be negative
    label = get_metric_label(metric)
    svg = charts.render_histograms(samples, results.styles, edges, f"{label} of a test item")
    description = "Bar height is the fraction of items; the tick marks the mean. Higher scores are better."
    return Chart(f"items_{metric}", f"{label} by item", description, svg)


def _build_length_chart(results: Results) -> Chart:
    samples = {name: _count_words(table["tokens"]) for name, table in results.item_scores.items()}
    max_length = max(map(max, samples.values()))
    samples["References"] = _count_words(chain.from_iterable(results.test.references))
    edges = np.arange(-0.5, max(np.quantile(samples["References"], 0.99), max_length) + 1)
    svg = charts.render_histograms(samples, results.styles, edges, "Words")
    description = (
        "Bar height is the fraction of captions; the tick marks the mean. "
        "A peak at the maximum length indicates reward gaming."
    )
    return Chart("lengths", "Caption length", description, svg)


def _count_words(captions: Iterable[str]) -> list[int]:
    return [len(caption.split()) for caption in captions]
