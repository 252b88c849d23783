"""The tokenizer with a GPT-2's subwords, and the vocabulary file, which holds either words or subwords.

Only the subwords of the training captions are kept. That is a few thousand of GPT-2's 50,257, whose logits would
otherwise take half of a step's time.
"""

import math
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, TypeAdapter

from capmake.errors import CapmakeError, summarize_exception
from capmake.text.tokenizer import END_WORD, Caption, Tokenizer
from capmake.text.vocabulary import END_ID, FIRST_WORD_ID, UNKNOWN_ID, WordTokenizer
from capmake.utils.files import write_json
from capmake.utils.hub import join_revision
from capmake.utils.revisions import split_pinned_name
from capmake.utils.weights import AUTO, find_file, find_verified_weights, get_local_path


class SubwordSource(BaseModel):
    weights: str  # an absolute path, or `repository@commit`; earlier files have no commit
    sha256: str
    shape: dict[str, int]
    end: int  # GPT-2's id of its end token
    pieces: dict[int, str]  # by GPT-2's id; bytes as Latin-1, since a subword may be part of a UTF-8 character
    ids_per_word: int  # the token budget of a caption, per word


VOCABULARY_FILE: TypeAdapter[list[str] | SubwordSource] = TypeAdapter(list[str] | SubwordSource)


class SubwordTokenizer(WordTokenizer):
    """Has the id layout of `Vocabulary`, with the subwords of `source` as its entries."""

    def __init__(self, source: SubwordSource) -> None:
        super().__init__(source.pieces.values())
        self.source = source
        self._spellings = super().get_spellings()[:FIRST_WORD_ID]
        self._ids_by_gpt2_id = {}
        for gpt2_id, subword in source.pieces.items():
            self._spellings.append(subword.encode("latin-1"))
            self._ids_by_gpt2_id[gpt2_id] = self._ids_by_word[subword]

    def get_max_steps(self, max_words: int) -> int:
        return min(max_words * self.source.ids_per_word, self.source.shape["positions"])

    def get_spellings(self) -> list[bytes]:
        return self._spellings

    def encode_words(self, words: Sequence[str]) -> list[int]:
        token_ids = []
        for word in words:
            for gpt2_id in encode_gpt2_word(self._tokenizer_source, word):
                token_ids.append(self._ids_by_gpt2_id.get(gpt2_id, UNKNOWN_ID))
        return token_ids

    def decode(self, ids: np.ndarray, keep_end: bool = False) -> list[Caption]:
        max_words = math.ceil(ids.shape[1] / self.source.ids_per_word)
        spellings = self._spellings
        captions = []
        for row in ids.tolist():
            text = b"".join(spellings[token_id] for token_id in row if token_id > END_ID)
            words = text.decode(errors="replace").split()
            if keep_end and END_ID in row:
                words.append(END_WORD)
            captions.append(words[:max_words])
        return captions

    def to_dict(self) -> Any:
        """Return the values that identify the vocabulary in a run's identity. They exclude the Hub revision."""
        repository, _ = split_pinned_name(self.source.weights)
        return self.source.model_dump(mode="json") | {"weights": repository}

    @cached_property
    def _tokenizer_source(self) -> str:
        """Return `source.weights`, or the snapshot with the recorded checksum if it is a Hub name without a commit."""
        weights = self.source.weights
        if get_local_path(weights) or split_pinned_name(weights)[1]:
            return weights
        return join_revision(weights, find_verified_weights(weights, AUTO, self.source.sha256).parent.name)


def load_tokenizer(path: Path) -> WordTokenizer:
    """Read a vocabulary of words or of subwords."""
    try:
        values = VOCABULARY_FILE.validate_json(path.read_bytes())
        if isinstance(values, SubwordSource):
            return SubwordTokenizer(values)
        return WordTokenizer(values[FIRST_WORD_ID:])
    except OSError as error:
        raise CapmakeError(f"{path} cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise CapmakeError(f"{path} is corrupt: {summarize_exception(error)}") from None


def save_tokenizer(vocabulary: Tokenizer, path: Path) -> None:
    """Write a vocabulary for `load_tokenizer`, with the Hub revision if it has one."""
    if isinstance(vocabulary, SubwordTokenizer):
        write_json(path, vocabulary.source.model_dump(mode="json"))
    else:
        write_json(path, vocabulary.to_dict())


@cache
def encode_gpt2_word(weights: str, word: str) -> list[int]:
    """Return GPT-2's ids of `word`. It never merges across a space, so a caption's ids are those of its words."""
    return load_gpt2_tokenizer(weights).encode(f" {word}", add_special_tokens=False).ids


@cache
def load_gpt2_tokenizer(weights: str) -> Any:
    """Load the `tokenizer.json` of the Hub repository or directory `weights`."""
    import tokenizers

    return tokenizers.Tokenizer.from_file(str(find_file(weights, "tokenizer.json")))
