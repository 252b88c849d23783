"""The rewards of policy-gradient training."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from capmake.data.splits import Split
from capmake.metrics.base import CaptionBatch, MetricInputs
from capmake.metrics.scorer import compute_item_scores, load_metric_class
from capmake.text.vocabulary import END_WORD, Caption

# A prepared reference takes a kilobyte. Above this count, references are prepared per batch, in a few milliseconds.
MAX_PREPARED_REFERENCES = 1_000_000

# Takes [n] rows of the frame index and n word lists, and returns [n] rewards. A finished caption ends in END_WORD.
Reward = Callable[[np.ndarray, Sequence[Caption]], np.ndarray]


class MetricReward:
    """A weighted sum of registered metrics, with the training items' document frequencies.

    With `count_end_token`, the end token counts as a word of every reference. Without it nothing rewards a proper
    ending, and models learn to stop after phrases such as "in a", which match n-grams of many references.
    """

    def __init__(self, weights: Mapping[str, float], train: Split, val: Split, count_end_token: bool) -> None:
        self._weights = weights
        self._count_end_token = count_end_token
        item_rows = np.concatenate([train.row_indices, val.row_indices])
        self._indices_by_row = np.full(item_rows.max() + 1, -1)
        self._indices_by_row[item_rows] = np.arange(len(item_rows))

        references: Sequence[Sequence[str]] = train.references + val.references
        prepare_per_batch = sum(map(len, references)) > MAX_PREPARED_REFERENCES
        if count_end_token:
            references = _TerminatedReferences(references)
        inputs = MetricInputs(references, document_count=len(train.references), prepare_per_batch=prepare_per_batch)
        self._metrics = {name: load_metric_class(name)(inputs) for name in weights}

    def __call__(self, item_rows: np.ndarray, captions: Sequence[Caption]) -> np.ndarray:
        if not self._count_end_token:
            captions = list(map(_remove_end_token, captions))
        batch = CaptionBatch(self._indices_by_row[item_rows], captions)
        rewards = np.zeros(len(captions))
        for name, metric in self._metrics.items():
            rewards += self._weights[name] * compute_item_scores(name, metric, batch)
        return rewards


class _TerminatedReferences(Sequence[list[str]]):
    """A view that appends END_WORD to each reference on access, so that a large corpus is not copied."""

    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        self._references = references

    def __len__(self) -> int:
        return len(self._references)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _TerminatedReferences(self._references[index])
        return [f"{reference} {END_WORD}" for reference in self._references[index]]


def _remove_end_token(words: Caption) -> Caption:
    if words and words[-1] == END_WORD:
        return words[:-1]
    return words
