"""Metric rewards, against values computed from the metrics' definitions."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from capmake.data.splits import Split
from capmake.metrics import ngrams
from capmake.text.vocabulary import END_WORD, UNKNOWN_WORD
from capmake.training import rewards
from capmake.training.rewards import MetricReward

DOG_ROW = 5
CAT_ROW = 2
VALIDATION_ROW = 9
CAPTIONS = st.lists(st.sampled_from("abcd"), min_size=1, max_size=6).map(" ".join)
REFERENCES = st.lists(st.lists(CAPTIONS, min_size=1, max_size=3), min_size=4, max_size=9)


def compute_reward(caption, item_row, weights=None, count_end_token=True, val_reference="a cow eats some grass"):
    train_references = [["a rare dog runs in a park"], ["one cat sleeps <unk> here"]]
    train = Split(pd.DataFrame(index=[DOG_ROW, CAT_ROW]), train_references)
    val = Split(pd.DataFrame(index=[VALIDATION_ROW]), [[val_reference]])
    reward = MetricReward(weights or {"cider_d": 1}, train, val, count_end_token)
    return reward(np.array([item_row]), [caption.split()]).item()


def test_end_token_affects_reward_unless_disabled():
    truncated = "a rare dog runs in a park"
    finished = f"{truncated} {END_WORD}"
    assert compute_reward(truncated, DOG_ROW) < compute_reward(finished, DOG_ROW) == pytest.approx(10)
    assert compute_reward(finished, DOG_ROW, {"bleu_4": 1}) == pytest.approx(1)
    for caption in (truncated, finished):
        assert compute_reward(caption, DOG_ROW, count_end_token=False) == pytest.approx(10)


def test_unknown_word_matches_no_reference():
    assert compute_reward(UNKNOWN_WORD, CAT_ROW) == compute_reward(UNKNOWN_WORD, DOG_ROW) == 0


def test_document_frequencies_exclude_validation_references():
    caption = "a rare dog runs"
    assert compute_reward(caption, DOG_ROW) == compute_reward(caption, DOG_ROW, val_reference="a rare dog") != 0
    assert compute_reward(f"a cow eats some grass {END_WORD}", VALIDATION_ROW) == pytest.approx(10)


def test_mixed_reward_is_weighted_sum_of_metrics():
    caption = "one cat sleeps"
    rouge_l = compute_reward(caption, CAT_ROW, {"rouge_l": 1}, count_end_token=False)
    assert rouge_l == pytest.approx(2.44 * 0.6 / (0.6 + 1.44))
    weights = {"cider_d": 1, "bleu_2": 0.5, "rouge_l": 3}
    expected = 0
    for metric, weight in weights.items():
        expected += weight * compute_reward(caption, CAT_ROW, {metric: 1})
    assert compute_reward(caption, CAT_ROW, weights) == pytest.approx(expected)


@given(REFERENCES, st.lists(CAPTIONS, min_size=5, max_size=5))
def test_per_batch_preparation_matches_corpus_preparation(references, captions):
    corpus = Split(pd.DataFrame(index=range(len(references), 0, -1)), references)
    train = corpus.select_items(corpus.row_indices > 1)
    val = corpus.select_items(corpus.row_indices == 1)
    weights = {"cider_d": 1, "cider": 2, "bleu_2": 3, "rouge_l": 4}
    item_rows = np.array([3, 3, 1, 4, 2])
    words = [[*caption.split(), END_WORD] for caption in captions]
    expected = MetricReward(weights, train, val, count_end_token=True)(item_rows, words)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rewards, "MAX_PREPARED_REFERENCES", 0)
        patch.setattr(ngrams, "ITEMS_PER_PART", 2)
        assert MetricReward(weights, train, val, count_end_token=True)(item_rows, words) == pytest.approx(expected)
