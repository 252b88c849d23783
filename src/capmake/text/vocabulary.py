"""The tokenizer with one token per word, and the selection of its words from the training captions."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from capmake.config.datasets import VocabularyConfig
from capmake.errors import CapmakeError
from capmake.text.tokenizer import END_WORD, PADDING, Caption, SpecialIds, Tokenizer

log = logging.getLogger(__name__)

UNKNOWN_WORD = "<UNK>"  # normalized text cannot contain it

# The layout of the stored vocabularies. Code that works with any tokenizer reads `Tokenizer.special_ids` instead.
END_ID = START_ID = 0
UNKNOWN_ID = 1
FIRST_WORD_ID = 2


class WordTokenizer(Tokenizer):
    special_ids = SpecialIds(START_ID, END_ID, UNKNOWN_ID)

    def __init__(self, words: Iterable[str]) -> None:
        self.words = [END_WORD, UNKNOWN_WORD, *words]
        self._word_array = np.array(self.words, object)
        self._ids_by_word = {word: token_id for token_id, word in enumerate(self.words)}

    def __len__(self) -> int:
        return len(self.words)

    def get_max_steps(self, max_words: int) -> int:
        return max_words

    def get_spellings(self) -> list[bytes]:
        return [f" {word}".encode() for word in self.words]

    def encode_words(self, words: Sequence[str]) -> list[int]:
        return [self._ids_by_word.get(word, UNKNOWN_ID) for word in words]

    def decode(self, ids: np.ndarray, keep_end: bool = False) -> list[Caption]:
        word_mask = ids != PADDING
        if not keep_end:
            word_mask &= ids != END_ID
        lengths = word_mask.sum(1).tolist()
        return [row[:length] for row, length in zip(self._word_array[ids].tolist(), lengths, strict=True)]

    def to_dict(self) -> Any:
        return self.words


def select_vocabulary(
    item_datasets: list[str], references: list[list[str]], settings: VocabularyConfig
) -> WordTokenizer:
    """Select the words that occur at least `settings.threshold` times, most frequent first.

    `item_datasets` and `references` give each training item's dataset name and captions.
    """
    selected_datasets = set(settings.datasets or item_datasets)
    empty_datasets = selected_datasets - set(item_datasets)
    if empty_datasets:
        name = min(empty_datasets)
        raise CapmakeError(f"vocabulary.datasets: {name} has no training items, from which words are selected")
    counts: Counter[str] = Counter()
    for dataset, captions in zip(item_datasets, references, strict=True):
        if dataset in selected_datasets:
            counts.update(" ".join(captions).split())
    words = sorted(word for word, count in counts.items() if count >= settings.threshold)
    if not words:
        raise CapmakeError(f"vocabulary.threshold: no word occurs {settings.threshold} times in the training captions")
    words.sort(key=counts.__getitem__, reverse=True)  # stable, so ties stay in alphabetical order
    coverage = sum(map(counts.__getitem__, words)) / counts.total()
    log.info("%d of %d words kept, which cover %.1f%% of the text", len(words), len(counts), 100 * coverage)
    return WordTokenizer(words)
