"""Decoding constraints: no word twice in a row, no unknown word, and no end token after a word such as "with".

A word may span several tokens, so words are compared by a polynomial hash of their bytes, which is extended token by
token on the device.
"""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

from capmake.config.decoding import Constraint
from capmake.text.tokenizer import Caption, Tokenizer

HASH_BASE = 0x100000001B3
HASH_MODULUS = 2**64


class Constraints:
    def __init__(
        self, forbid: Collection[Constraint], bad_endings: Collection[str], tokenizer: Tokenizer, device: torch.device
    ) -> None:
        self._forbid = forbid
        self._special_ids = tokenizer.special_ids
        self._bad_endings: set[str] = set()
        if "bad_endings" in forbid:
            self._bad_endings = set(bad_endings)
        starts_word = []
        token_hashes = []
        hash_multipliers = []  # appending a token multiplies a word's hash by this, and adds the token's hash
        if forbid:
            for spelling in tokenizer.get_spellings():
                text = spelling.lstrip(b" ")
                starts_word.append(spelling.startswith(b" "))
                token_hashes.append(_hash_bytes(text))
                hash_multipliers.append(pow(HASH_BASE, len(text), HASH_MODULUS))
        self._has_subwords = not all(starts_word)
        self._starts_word = torch.tensor(starts_word, dtype=torch.bool, device=device)
        self._token_hashes = _create_hash_tensor(token_hashes, device)
        self._hash_multipliers = _create_hash_tensor(hash_multipliers, device)
        ending_hashes = [_hash_bytes(word.encode()) for word in ("", *self._bad_endings)]  # "" forbids empty captions
        self._bad_ending_hashes = _create_hash_tensor(ending_hashes, device)

    def mask_scores(self, scores: Tensor, earlier_tokens: Tensor) -> Tensor:
        """Set [rows, vocabulary] `scores` to -inf, in place, for tokens that may not follow `earlier_tokens`."""
        if not self._forbid:
            return scores
        previous_word, last_word = self._hash_last_two_words(earlier_tokens)
        if "unknown" in self._forbid and self._special_ids.unknown is not None:
            scores[:, self._special_ids.unknown] = -torch.inf
        if "repeats" in self._forbid and earlier_tokens.shape[1]:
            scores.masked_fill_(self._find_repeats(previous_word, last_word), -torch.inf)
        if "bad_endings" in self._forbid:
            is_bad_ending = (last_word[:, None] == self._bad_ending_hashes).any(1)
            scores[:, self._special_ids.end].masked_fill_(is_bad_ending, -torch.inf)
        return scores

    def trim_bad_endings(self, words: Caption) -> Caption:
        """Remove trailing bad endings, which remain only where the length limit truncated the caption."""
        while words and words[-1] in self._bad_endings:
            words = words[:-1]
        return words

    def _find_repeats(self, previous_word: Tensor, last_word: Tensor) -> Tensor:
        """Return the [rows, vocabulary] mask of tokens after which the last two words would be equal."""
        is_repeat = self._token_hashes == last_word[:, None]
        if self._has_subwords:
            extended_word = last_word[:, None] * self._hash_multipliers + self._token_hashes
            is_repeat = is_repeat.where(self._starts_word, extended_word == previous_word[:, None])
        is_repeat[:, self._special_ids.end] = False
        return is_repeat

    def _hash_last_two_words(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Hash the last two words of [rows, length] `tokens`. The last may be incomplete. A missing word is 0."""
        if not self._has_subwords:
            tokens = tokens[:, -1:]  # only subwords need the previous word
        previous_word = last_word = tokens.new_zeros(len(tokens))
        for token_ids in tokens.T:
            starts_word = self._starts_word[token_ids]
            previous_word = last_word.where(starts_word, previous_word)
            prefix = last_word.masked_fill(starts_word, 0)
            last_word = prefix * self._hash_multipliers[token_ids] + self._token_hashes[token_ids]
        return previous_word, last_word


def _hash_bytes(text: bytes) -> int:
    value = 0
    for byte in text:
        value = (value * HASH_BASE + byte) % HASH_MODULUS
    return value


def _create_hash_tensor(hashes: list[int], device: torch.device) -> Tensor:
    """Store unsigned `hashes` as int64, whose arithmetic overflows to the same bits."""
    return torch.from_numpy(np.array(hashes, np.uint64).view(np.int64)).to(device)
