"""Decoding subword ids to words."""

import numpy as np
import pytest
from subwords import TOY_SUBWORDS

from capmake.text.subwords import load_tokenizer, save_tokenizer
from capmake.text.tokenizer import END_WORD, PADDING
from capmake.text.vocabulary import END_ID, WordTokenizer


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ([7, 8, 4, 2, 2, END_ID], ["é", "b", "a"]),  # six ids are the budget of three words
        ([2, 6, 6, END_ID, PADDING, PADDING], ["abb", END_WORD]),
        ([7, END_ID, PADDING, PADDING], ["\N{REPLACEMENT CHARACTER}", END_WORD]),
    ],
)
def test_decode_joins_bytes_and_truncates_to_word_limit(ids, expected):
    assert TOY_SUBWORDS.decode(np.array([ids]), keep_end=True) == [expected]


@pytest.mark.parametrize("vocabulary", [TOY_SUBWORDS, WordTokenizer(["b", "é"])], ids=["subwords", "words"])
def test_vocabulary_file_round_trip_preserves_tokens(vocabulary, tmp_path):
    save_tokenizer(vocabulary, tmp_path / "vocabulary.json")
    loaded = load_tokenizer(tmp_path / "vocabulary.json")
    assert loaded.get_spellings() == vocabulary.get_spellings()
    assert loaded.to_dict() == vocabulary.to_dict()
