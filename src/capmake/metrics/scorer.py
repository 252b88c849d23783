"""Score tokenized captions with registered metrics, against one set of references."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from capmake.errors import CapmakeError
from capmake.metrics.base import CaptionBatch, Metric, MetricInputs, SharedResources
from capmake.metrics.ngram_metric import NgramMatcher
from capmake.metrics.sufficient_statistics import SufficientStatistics
from capmake.registry import METRICS


class Scores(NamedTuple):
    corpus: dict[str, float]  # these three are by metric name
    items: dict[str, np.ndarray]
    statistics: dict[str, SufficientStatistics]
    bleu_counts: np.ndarray


class Scorer:
    """Builds each metric at its first use, and keeps it for later systems."""

    def __init__(
        self,
        references: Sequence[Sequence[str]],
        corpus: Sequence[Sequence[str]] = (),
        resources: SharedResources | None = None,
    ) -> None:
        """Prepare to score. Document frequencies come from `corpus`, or else from `references`."""
        self._inputs = MetricInputs(references, corpus, resources=resources or SharedResources())
        self._matcher = self._inputs.resources.get_or_create(NgramMatcher, self._inputs)
        self._metrics: dict[str, Metric] = {}

    def score(self, captions: Sequence[str], metric_names: Sequence[str]) -> Scores:
        """Score one tokenized caption for each item, in the order of the references."""
        for name in metric_names:
            if name not in self._metrics:
                self._metrics[name] = load_metric_class(name)(self._inputs)
        batch = CaptionBatch.from_texts(np.arange(len(self._inputs.references)), captions)
        scores = Scores({}, {}, {}, self._matcher.match_batch(batch).bleu_counts)
        for name in metric_names:
            metric = self._metrics[name]
            scores.items[name] = compute_item_scores(name, metric, batch)
            scores.statistics[name] = metric.compute_statistics(batch, scores.items[name])
            scores.corpus[name] = scores.statistics[name].compute_corpus_score()
        return scores


def load_metric_class(name: str) -> type[Metric]:
    """Import and return the class that is registered as `name`."""
    component = METRICS.get_component(name)
    metric_class = component.load_class()
    if not (isinstance(metric_class, type) and issubclass(metric_class, Metric)):
        raise CapmakeError(f"{component.module_name}: the metric {name!r} must subclass capmake.metrics.base.Metric")
    return metric_class


def compute_item_scores(name: str, metric: Metric, batch: CaptionBatch) -> np.ndarray:
    """Return `metric.score_items(batch)` as floats. Raise CapmakeError unless each caption has a finite score."""
    scores = np.asarray(metric.score_items(batch), dtype=float)
    if scores.shape != (len(batch),):
        raise CapmakeError(f"The metric {name!r} returned scores of shape {scores.shape} for {len(batch)} captions")
    is_finite = np.isfinite(scores)
    if not is_finite.all():
        index = int(is_finite.argmin())
        raise CapmakeError(f"The metric {name!r} returned {scores[index]} for the caption {batch.texts[index]!r}")
    return scores
