"""Greedy decoding, sampling and beam search, against exhaustive search and loops over the reference equations."""

import functools
import operator
from collections import Counter

import numpy as np
import pytest
import torch
from equations import (
    MAX_WORDS,
    MODEL_NAMES,
    VOCABULARY,
    compute_reference_log_probabilities,
    compute_reference_score,
    create_items,
    create_model,
    encode_items,
    list_all_captions,
    remove_padding,
)

from capmake.backends.context import forward_context
from capmake.config.decoding import DecodingConfig
from capmake.decoding.search import Search
from capmake.decoding.stepwise import sample_sequences
from capmake.errors import CapmakeError
from capmake.models.ensemble import EnsembleDecoder
from capmake.text.vocabulary import END_ID, UNKNOWN_ID

ALL_CONSTRAINTS = ["repeats", "unknown", "bad_endings"]
BAD_ENDING_ID = VOCABULARY.words.index("a")


def generate_candidates(model, items, max_words=MAX_WORDS, **settings):
    decoding = DecodingConfig(**{"forbid": [], "precision": "fp32"} | settings)
    return list(Search(model, VOCABULARY, max_words, decoding, ["a", "absent"]).generate_candidates(items))


def generate_n_best(*arguments, **settings):
    captions = []
    for candidates in generate_candidates(*arguments, **settings):
        captions.append([candidate.caption for candidate in candidates])
    return captions


def generate_captions(*arguments, **settings):
    return [captions[0] for captions in generate_n_best(*arguments, **settings)]


def format_caption(caption):
    return " ".join(VOCABULARY.words[token_id] for token_id in caption if token_id != END_ID)


def is_allowed(caption, forbid):
    violations = {
        "repeats": any(map(operator.eq, caption, caption[1:])),
        "unknown": UNKNOWN_ID in caption,
        "bad_endings": caption[-2:] in ((BAD_ENDING_ID, END_ID), (END_ID,)),
    }
    return not any(violations[name] for name in forbid)


def rank_by_score(scores):
    return sorted(scores, key=scores.get, reverse=True)


@functools.cache
@torch.no_grad()
def score_all_captions(model_name, item_index):
    model = create_model(model_name)
    item = create_items(3)[item_index]
    return {caption: compute_reference_score(model, item, caption).item() for caption in list_all_captions()}


def run_exhaustive_search(model_name, item_index, n_best, length_penalty, forbid):
    """Return the best captions' text and scores, best first."""
    scores = {}
    for caption, score in score_all_captions(model_name, item_index).items():
        if is_allowed(caption, forbid):
            scores[caption] = score / len(caption) ** length_penalty
    results = {}
    for caption in rank_by_score(scores)[:n_best]:
        text = format_caption(caption)
        if "bad_endings" in forbid:
            text = text.rstrip("a ")
        results.setdefault(text, scores[caption])
    if "bad_endings" in forbid and "" in results:  # a caption that trimming emptied ranks last
        results[""] = results.pop("")
    return results


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("model_name", MODEL_NAMES)
@pytest.mark.parametrize("length_penalty", [0, 1.5])
@pytest.mark.parametrize("forbid", [[], ["repeats"], ["unknown"], ["bad_endings"], ALL_CONSTRAINTS], ids=str)
def test_wide_beam_matches_exhaustive_search(model_name, length_penalty, forbid):
    settings = {"n_best": 5, "length_penalty": length_penalty, "forbid": forbid}
    results = generate_candidates(create_model(model_name), create_items(3), search="beam", beam=40, **settings)
    for item_index, candidates in enumerate(results):
        expected = run_exhaustive_search(model_name, item_index, **settings)
        captions, scores = zip(*candidates, strict=True)
        assert list(captions) == list(expected)
        assert list(scores) == pytest.approx(list(expected.values()), abs=1e-4)


@torch.no_grad()
def extend_hypotheses(model, item, hypotheses):
    """Return the score of every one-token extension of `hypotheses`, which maps token tuples to scores."""
    extensions = {}
    for tokens, score in hypotheses.items():
        log_probabilities = compute_reference_log_probabilities(model, item, (*tokens, END_ID))[-1]
        for token_id, log_probability in enumerate(log_probabilities.tolist()):
            extensions[(*tokens, token_id)] = score + log_probability
    return extensions


def run_reference_beam_search(model, item, max_words, beam, length_penalty=0, groups=1, diversity=0):
    """Search one item without tensors or early termination, and return all finished captions, best first."""
    hypotheses_by_group = [{(): 0.0}] * groups
    finished = {}
    for _ in range(max_words):
        use_counts = Counter()
        for group_index, hypotheses in enumerate(hypotheses_by_group):
            scores = extend_hypotheses(model, item, hypotheses)
            penalized = {tokens: score - diversity * use_counts[tokens[-1]] for tokens, score in scores.items()}
            hypotheses_by_group[group_index] = {}
            for tokens in rank_by_score(penalized)[: beam // groups]:
                use_counts[tokens[-1]] += 1
                if tokens[-1] == END_ID or len(tokens) == max_words:
                    finished[tokens] = scores[tokens] / len(tokens) ** length_penalty
                else:
                    hypotheses_by_group[group_index][tokens] = scores[tokens]
    return list(map(format_caption, rank_by_score(finished)))


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("model_name", MODEL_NAMES)
@pytest.mark.parametrize(("beam", "n_best", "length_penalty"), [(2, 1, 0), (3, 2, 0), (3, 1, 1), (5, 5, 0.5)])
def test_narrow_beam_with_pruning_matches_reference_search(model_name, beam, n_best, length_penalty):
    model = create_model(model_name, seed=1)
    items = create_items(6)
    settings = {"beam": beam, "length_penalty": length_penalty}
    expected = [run_reference_beam_search(model, item, 6, **settings)[:n_best] for item in items]
    assert generate_n_best(model, items, 6, search="beam", n_best=n_best, **settings) == expected


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("architecture", ["lstm", "transformer"])
@pytest.mark.parametrize(("groups", "beam", "diversity"), [(3, 3, 0.5), (2, 4, 2), (2, 6, 50)])
def test_diverse_beam_matches_reference_search(architecture, groups, beam, diversity):
    model = create_model(architecture, seed=1)
    items = create_items(5)
    settings = {"beam": beam, "groups": groups, "diversity": diversity}
    expected = [run_reference_beam_search(model, item, 5, **settings)[:2] for item in items]
    assert generate_n_best(model, items, 5, search="beam", n_best=2, **settings) == expected


@pytest.mark.usefixtures("backend")
def test_beam_terminates_when_no_row_can_win():
    model = create_model("attention_lstm")
    model.output.bias.data[END_ID] += 4
    calls = []
    model.output.register_forward_hook(lambda *_: calls.append(None))
    generate_candidates(model, create_items(6), 100, search="beam")
    assert len(calls) < 10


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("model_name", MODEL_NAMES)
@pytest.mark.parametrize("forbid", [[], ALL_CONSTRAINTS], ids=str)
def test_beam_of_one_matches_greedy(model_name, forbid):
    model = create_model(model_name, seed=3)
    items = create_items(30)
    expected = generate_captions(model, items, 6, forbid=forbid)
    assert generate_captions(model, items, 6, forbid=forbid, search="beam", beam=1, length_penalty=1) == expected


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("model_name", MODEL_NAMES)
@pytest.mark.parametrize("forbid", [[], ALL_CONSTRAINTS], ids=str)
@pytest.mark.parametrize("settings", [{"search": "greedy"}, {"search": "beam", "beam": 3}], ids=str)
def test_batched_search_matches_single_item_search(model_name, forbid, settings):
    model = create_model(model_name, seed=3)
    items = create_items(30)
    expected = [generate_captions(model, [item], 6, forbid=forbid, **settings)[0] for item in items]
    assert generate_captions(model, items, 6, forbid=forbid, **settings) == expected


@pytest.mark.parametrize("search", ["greedy", "beam", "sample"])
def test_caption_without_end_token_is_truncated_and_trimmed(search):
    model = create_model("lstm")
    model.output.bias.data[END_ID] = -torch.inf
    model.output.bias.data[BAD_ENDING_ID] += 30
    assert generate_captions(model, create_items(2), 5, search=search) == ["a a a a a"] * 2
    assert generate_captions(model, create_items(2), 5, search=search, forbid=ALL_CONSTRAINTS) == ["a b a b"] * 2


def test_ensemble_of_identical_members_matches_member():
    model = create_model("transformer", seed=3)
    ensemble = EnsembleDecoder([model, model], [1, 2], [[0, 1], [0, 1]])
    items = create_items(30)
    assert generate_captions(ensemble, items, 6, search="beam") == generate_captions(model, items, 6, search="beam")


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_samples_follow_their_items_distribution(model_name):
    sample_count = 10_000
    model = create_model(model_name)
    with torch.no_grad(), forward_context(model, "fp32"):
        samples = sample_sequences(model, encode_items(model, create_items(2)), sample_count, MAX_WORDS)
    for item_index in range(2):
        captions = remove_padding(samples.tokens.chunk(2)[item_index])
        expected_scores = score_all_captions(model_name, item_index)
        probabilities = np.exp(list(expected_scores.values()))
        assert probabilities.sum() == pytest.approx(1, abs=1e-5)
        scores = samples.scores.chunk(2)[item_index]
        np.testing.assert_allclose(scores, list(map(expected_scores.get, captions)), atol=1e-4)
        counts = Counter(captions)
        frequencies = [counts[caption] / sample_count for caption in expected_scores]
        assert frequencies == pytest.approx(probabilities, abs=0.02)


@pytest.mark.parametrize(
    ("settings", "expected_weights"),
    [
        ({}, [1, 4, 2, 3]),
        ({"temperature": 0.5}, [1, 16, 4, 9]),
        ({"top_p": 0.6}, [0, 4, 0, 3]),
        ({"top_p": 0.75}, [0, 4, 2, 3]),
        ({"top_p": 0.75, "temperature": 0.5}, [0, 16, 0, 9]),
        ({"top_p": 0.45, "forbid": ["unknown"]}, [0, 0, 0, 1]),
    ],
)
def test_temperature_and_top_p_give_expected_frequencies(settings, expected_weights):
    model = create_model("lstm")
    model.output.weight.data.zero_()
    model.output.bias.data = torch.tensor([1.0, 4, 2, 3]).log()
    captions = np.ravel(generate_n_best(model, create_items(10), 1, search="sample", n_best=1000, **settings))
    frequencies = np.array([np.mean(captions == format_caption([token_id])) for token_id in range(4)])
    probabilities = np.array(expected_weights) / sum(expected_weights)
    assert frequencies == pytest.approx(probabilities, abs=0.015)
    np.testing.assert_array_equal(frequencies == 0, probabilities == 0)


def test_samples_are_determined_by_seed():
    sample_captions = functools.partial(generate_captions, create_model("lstm"), create_items(30), search="sample")
    assert sample_captions(seed=1) == sample_captions(seed=1) != sample_captions(seed=2)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("search", ["greedy", "beam", "sample"])
def test_search_with_nan_features_raises_error(search):
    items = [*create_items(2), [np.full((1, 4), np.nan), np.ones((1, 3))]]
    with pytest.raises(CapmakeError, match="NaN scores for 1 of 3 items"):
        generate_candidates(create_model("attention_lstm"), items, search=search, forbid=ALL_CONSTRAINTS)
