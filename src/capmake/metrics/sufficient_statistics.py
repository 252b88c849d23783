"""A corpus score as a function of sums over items, so that any subset can be scored from its rows alone."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class SufficientStatistics(NamedTuple):
    rows: np.ndarray  # [items, statistics]
    score_sums: Callable[[np.ndarray], np.ndarray]  # from [subsets, statistics] sums of rows to [subsets] scores

    @classmethod
    def from_item_scores(cls, scores: np.ndarray) -> "SufficientStatistics":
        """Create the statistics whose corpus score is the mean of `scores`."""
        return cls(np.column_stack([scores, np.ones(len(scores))]), _compute_mean)

    def compute_corpus_score(self) -> float:
        """Return the score of all items."""
        return float(self.score_sums(self.rows.sum(0, keepdims=True))[0])


def _compute_mean(sums: np.ndarray) -> np.ndarray:
    return sums[:, 0] / sums[:, 1]
