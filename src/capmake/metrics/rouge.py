"""ROUGE-L: the F-score of the best precision and the best recall of the longest common subsequence (LCS)."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from numba import njit

from capmake.metrics.base import CaptionBatch, Metric, MetricInputs
from capmake.metrics.kernels import Sentences
from capmake.metrics.ngrams import Corpus

BETA = 1.2
# The tokenizer joins "2 1/2" with a no-break space. pycocoevalcap splits there for n-grams, but not for ROUGE-L.
SEPARATOR = " "


class RougeL(Metric):
    signature: ClassVar[Mapping[str, str]] = {"rouge": f"beta={BETA}"}

    def __init__(self, inputs: MetricInputs) -> None:
        super().__init__(inputs)
        self._corpus = None
        if not inputs.prepare_per_batch:
            self._corpus = Corpus(inputs.references, SEPARATOR)

    def score_items(self, batch: CaptionBatch) -> np.ndarray:
        corpus = self._corpus
        item_indices = batch.item_indices
        if corpus is None:
            references, item_indices = self.inputs.select_references(item_indices)
            corpus = Corpus(references, SEPARATOR)
        item_indices = corpus.validate_item_indices(item_indices, len(batch))
        captions = corpus.encode_captions([text.split(SEPARATOR) for text in batch.texts])
        return _compute_rouge_l(captions, corpus.sentences, corpus.item_offsets, item_indices)


@njit(cache=True)
def _compute_rouge_l(
    captions: Sentences, references: Sentences, item_offsets: np.ndarray, item_indices: np.ndarray
) -> np.ndarray:
    scores = np.zeros(len(item_indices))
    for row, item in enumerate(item_indices):
        words = captions.words[captions.offsets[row] : captions.offsets[row + 1]]
        lcs_lengths = np.empty(len(words) + 1, np.int64)  # one row of the dynamic programming table
        precision = 0.0
        recall = 0.0
        for reference in range(item_offsets[item], item_offsets[item + 1]):
            start = references.offsets[reference]
            end = references.offsets[reference + 1]
            for column in range(len(lcs_lengths)):
                lcs_lengths[column] = 0
            for position in range(start, end):
                diagonal = 0
                for column in range(len(words)):
                    above = lcs_lengths[column + 1]
                    if words[column] == references.words[position]:
                        lcs_lengths[column + 1] = diagonal + 1
                    else:
                        lcs_lengths[column + 1] = max(above, lcs_lengths[column])
                    diagonal = above
            precision = max(precision, lcs_lengths[-1] / len(words))
            recall = max(recall, lcs_lengths[-1] / (end - start))
        if precision:
            scores[row] = (1 + BETA**2) * precision * recall / (recall + BETA**2 * precision)
    return scores
