"""Searches and objectives give the same words and losses under a tokenizer with other special ids."""

import copy

import numpy as np
import pytest
import torch
from equations import ARCHITECTURES, MAX_WORDS, VOCABULARY, create_items, create_model

from capmake.config.decoding import DecodingConfig
from capmake.decoding.constraints import Constraints
from capmake.decoding.search import Search
from capmake.inference.attention_maps import compute_word_weights
from capmake.models.features import collate_features
from capmake.text.tokenizer import END_WORD, PADDING, SpecialIds, Tokenizer
from capmake.training.batches import Batch
from capmake.training.objectives import CrossEntropy, PolicyGradient

CPU = torch.device("cpu")
WORDS = ["b", "a", END_WORD, "<UNK>", "<START>"]
VOCABULARY_IDS = [3, 2, 0, 1, 0]  # of `WORDS`


class PermutedTokenizer(Tokenizer):
    """Has words at the ids 0 and 1, and a separate start token."""

    special_ids = SpecialIds(start=4, end=2, unknown=3)

    def __len__(self):
        return len(WORDS)

    def get_max_steps(self, max_words):
        return max_words

    def get_spellings(self):
        return [f" {word}".encode() for word in WORDS]

    def encode_words(self, words):
        return list(map(WORDS.index, words))

    def decode(self, ids, keep_end=False):
        skipped_ids = {PADDING} if keep_end else {PADDING, self.special_ids.end}
        return [[WORDS[token_id] for token_id in row if token_id not in skipped_ids] for row in ids]

    def to_dict(self):
        return WORDS


def create_equivalent_models(architecture):
    """Return a model with the word vocabulary, and the same function with `PermutedTokenizer`."""
    model = create_model(architecture, seed=1)
    permuted = copy.deepcopy(model)
    permuted.special_ids = PermutedTokenizer.special_ids
    for name, parameter in permuted.named_parameters():
        if name.startswith(("embed.", "output.")):
            parameter.data = parameter.data[VOCABULARY_IDS]
        if name.startswith("embed."):
            parameter.data[permuted.special_ids.end] = 0  # so that it cannot serve as the start token
    permuted.output.bias.data[permuted.special_ids.start] = -1e4
    return [(model, VOCABULARY), (permuted, PermutedTokenizer())]


def test_encode_appends_end_token_only_below_word_limit():
    ids = PermutedTokenizer().encode(["", "a b", "a b a", "b b b a"], 3)
    assert ids.tolist() == [[2, PADDING, PADDING], [1, 0, 2], [1, 0, 1], [0, 0, 0]]


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("search", ["greedy", "beam"])
@pytest.mark.parametrize("forbid", [[], ["repeats", "unknown", "bad_endings"]], ids=str)
def test_search_is_independent_of_special_ids(architecture, search, forbid):
    settings = DecodingConfig(search=search, forbid=forbid, precision="fp32")
    results = []
    for model, tokenizer in create_equivalent_models(architecture):
        candidates = Search(model, tokenizer, 5, settings, ["a"]).generate_candidates(create_items(8))
        results.append({index: best for index, (best,) in enumerate(candidates)})
    expected, actual = results
    for index, (caption, score) in expected.items():
        assert actual[index] == (caption, pytest.approx(score, abs=1e-4))


def create_batch(tokenizer):
    captions = torch.from_numpy(tokenizer.encode(["a b", "", "b <UNK> a", "b"], MAX_WORDS)).long()
    return Batch(np.arange(4), collate_features(create_items(4), CPU), captions, torch.arange(4))


def compute_rewards(_, captions):
    return np.array([words.count("b") + 0.3 * words.count(END_WORD) + 0.1 * len(words) for words in captions])


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_objectives_are_independent_of_special_ids(architecture):
    results = []
    for model, tokenizer in create_equivalent_models(architecture):
        model.output.bias.data[tokenizer.special_ids.end] += 2
        batch = create_batch(tokenizer)
        prediction_counts = torch.zeros(len(tokenizer), dtype=torch.long)
        CrossEntropy(prediction_counts=prediction_counts)(model, batch)
        metrics = PolicyGradient("scst", compute_rewards, tokenizer, MAX_WORDS)(model, batch).metrics
        word_counts = prediction_counts[tokenizer.encode_words(["a", "b", END_WORD])].tolist()
        results.append([CrossEntropy()(model, batch).loss.item(), metrics["greedy_reward"], *word_counts])
    assert results[1] == pytest.approx(results[0], abs=1e-5)


def test_attention_maps_are_independent_of_special_ids():
    features = collate_features(create_items(3)[2:], CPU)
    results = []
    for model, tokenizer in create_equivalent_models("transformer"):
        results.append(dict(compute_word_weights(model, features, tokenizer, "b a")))
    assert list(results[0]) == ["b", "a"]
    torch.testing.assert_close(*results)


def test_unknown_constraint_forbids_nothing_without_unknown_token():
    tokenizer = PermutedTokenizer()
    tokenizer.special_ids = SpecialIds(start=4, end=2, unknown=None)
    scores = Constraints(["unknown"], [], tokenizer, CPU).mask_scores(torch.zeros(1, 5), torch.tensor([[0]]))
    assert not scores.any()
