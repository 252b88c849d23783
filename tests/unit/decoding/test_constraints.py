"""Constraints on subword ids, against the words that the ids spell."""

import torch
from hypothesis import given
from hypothesis import strategies as st
from subwords import TOY_SUBWORDS

from capmake.decoding.constraints import Constraints

SUBWORD_IDS = range(2, len(TOY_SUBWORDS))


def spell_words(token_ids):
    spellings = TOY_SUBWORDS.get_spellings()
    return b"".join(spellings[token_id] for token_id in token_ids).split()


@given(st.lists(st.sampled_from(SUBWORD_IDS), max_size=6))
def test_constraints_apply_to_words_under_any_segmentation(earlier_ids):
    constraints = Constraints(["repeats", "bad_endings"], ["ab", "é"], TOY_SUBWORDS, torch.device("cpu"))
    scores = constraints.mask_scores(torch.zeros(1, len(TOY_SUBWORDS)), torch.tensor([earlier_ids], dtype=torch.long))
    is_forbidden = scores[0].isinf().tolist()
    is_bad_ending = spell_words(earlier_ids)[-1:] in ([], [b"ab"], ["é".encode()])
    assert is_forbidden[TOY_SUBWORDS.special_ids.end] == is_bad_ending
    for token_id in SUBWORD_IDS:
        words = spell_words([*earlier_ids, token_id])
        assert is_forbidden[token_id] == (words[-2:-1] == words[-1:])
