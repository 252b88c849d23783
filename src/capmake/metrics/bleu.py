"""BLEU-1 to BLEU-4, with the closest reference length, as in pycocoevalcap."""

from collections.abc import Mapping
from functools import partial
from typing import ClassVar

import numpy as np

from capmake.metrics.base import CaptionBatch
from capmake.metrics.kernels import MAX_ORDER
from capmake.metrics.ngram_metric import NgramMetric
from capmake.metrics.sufficient_statistics import SufficientStatistics

# pycocoevalcap's constants. They are the only smoothing that a single caption gets.
NUMERATOR_EPSILON = 1e-15
DENOMINATOR_EPSILON = 1e-9


class Bleu(NgramMetric):
    signature: ClassVar[Mapping[str, str]] = {"bleu": "closest,unsmoothed"}
    order: ClassVar[int]

    def score_items(self, batch: CaptionBatch) -> np.ndarray:
        return compute_bleu(self.matcher.match_batch(batch).bleu_counts, self.order)

    def compute_statistics(self, batch: CaptionBatch, item_scores: np.ndarray) -> SufficientStatistics:
        counts = self.matcher.match_batch(batch).bleu_counts
        return SufficientStatistics(counts, partial(compute_bleu, order=self.order))


class Bleu1(Bleu):
    order = 1


class Bleu2(Bleu):
    order = 2


class Bleu3(Bleu):
    order = 3


class Bleu4(Bleu):
    order = 4


def compute_bleu(counts: np.ndarray, order: int) -> np.ndarray:
    """Compute BLEU up to `order` for each row of `counts`, which has the layout of `NgramStatistics.bleu_counts`."""
    match_counts = counts[..., :order]
    ngram_counts = counts[..., MAX_ORDER : MAX_ORDER + order]
    precisions = (match_counts + NUMERATOR_EPSILON) / (ngram_counts + DENOMINATOR_EPSILON)
    return precisions.prod(-1) ** (1 / order) * compute_brevity_penalty(counts)


def compute_brevity_penalty(counts: np.ndarray) -> np.ndarray:
    """Compute the brevity penalty for each row of `counts`."""
    length_ratio = (counts[..., -2] + NUMERATOR_EPSILON) / (counts[..., -1] + DENOMINATOR_EPSILON)
    return np.exp(np.minimum(0, 1 - 1 / length_ratio))


def compute_bleu_parts(counts: np.ndarray) -> list[float]:
    """Return the four corpus-level precisions and the brevity penalty of all rows of `counts`."""
    totals = counts.sum(0)
    precisions = totals[:MAX_ORDER] / totals[MAX_ORDER : 2 * MAX_ORDER].clip(1)
    return [*precisions.tolist(), float(compute_brevity_penalty(totals))]
