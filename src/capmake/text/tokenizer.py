"""The contract between captions, which are sequences of words, and a decoder's token ids.

A token may be a word or a part of one. Rewards, constraints and length limits are defined on words either way.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

PADDING = -1  # fills the rows of an id array after the caption; no tokenizer has this id
END_WORD = "<END>"  # the end token as a word, for rewards; normalized text cannot contain it

Caption = list[str]


class SpecialIds(NamedTuple):
    start: int  # the decoder's first input; it may equal `end`, which is never an input
    end: int
    unknown: int | None  # None if the tokenizer can encode any text


class Tokenizer(ABC):
    """Converts between words and token ids in the range [0, len(self))."""

    special_ids: SpecialIds

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of token ids, including the special ones."""

    @abstractmethod
    def get_max_steps(self, max_words: int) -> int:
        """Return the maximum token count of a caption of `max_words` words."""

    @abstractmethod
    def get_spellings(self) -> list[bytes]:
        """Return each token's UTF-8 bytes, by id. A token that starts a word has a leading space."""

    @abstractmethod
    def encode_words(self, words: Sequence[str]) -> list[int]:
        """Return the token ids of `words`, without the start and end tokens."""

    @abstractmethod
    def decode(self, ids: np.ndarray, keep_end: bool = False) -> list[Caption]:
        """Convert [captions, get_max_steps(max_words)] `ids` to captions of at most `max_words` words.

        Only padding follows a row's end token. With `keep_end`, that token becomes `END_WORD`.
        """

    @abstractmethod
    def to_dict(self) -> Any:
        """Return the JSON value that identifies this tokenizer in a run's identity."""

    def encode(self, captions: Sequence[str], max_words: int) -> np.ndarray:
        """Convert `captions` to [captions, max_steps] token ids, followed by padding.

        A caption of `max_words` words or more is truncated and has no end token, as in decoding.
        """
        max_steps = self.get_max_steps(max_words)
        end_id = self.special_ids.end
        ids = np.full((len(captions), max_steps), PADDING, np.int32)
        for row, caption in zip(ids, captions, strict=True):
            words = caption.split()[:max_words]
            token_ids = self.encode_words(words)
            if len(words) < max_words:
                token_ids = [*token_ids, end_id]
            row[: len(token_ids)] = token_ids[:max_steps]
        return ids
