"""GPT-2 as a decoder and as a source of word vectors, against transformers' implementation."""

import json

import numpy as np
import pytest
import torch
from model_files import write_gpt2
from safetensors.torch import load_file
from subwords import create_subword_study
from tokenizers import Tokenizer
from transformers import GPT2LMHeadModel

import capmake
from capmake.config.models import LanguageModelConfig, TransformerConfig
from capmake.data.splits import load_split
from capmake.errors import CapmakeError
from capmake.models import build_decoder
from capmake.models.features import collate_features
from capmake.stages.word_vectors import extract_word_vectors
from capmake.text.subwords import load_tokenizer
from capmake.text.tokenizer import END_WORD, PADDING
from capmake.utils.weights import AUTO, find_file, find_weights


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    return write_gpt2(tmp_path_factory.mktemp("gpt2"))


@pytest.fixture(scope="module")
def subword_study(study_with_features, gpt2, tmp_path_factory):
    return create_subword_study(study_with_features, gpt2, tmp_path_factory.mktemp("subwords"))


@torch.no_grad()
@pytest.mark.parametrize("hub_name", [None, pytest.param("distilbert/distilgpt2", marks=pytest.mark.slow)])
def test_untrained_decoder_matches_language_model(study_with_features, gpt2, tmp_path, hub_name):
    weights = hub_name or gpt2
    text = "this wall is a yellow wall"
    vocabulary = load_tokenizer(create_subword_study(study_with_features, weights, tmp_path).vocabulary)
    source = vocabulary.source
    model = build_decoder(LanguageModelConfig(shape=source.shape), [3], len(vocabulary)).eval()
    model.load_pretrained(load_file(find_weights(weights, AUTO)), source.end, list(source.pieces))
    captions = torch.from_numpy(vocabulary.encode([text], 20)).long()
    assert vocabulary.decode(captions.numpy(), keep_end=True) == [[*text.split(), END_WORD]]

    gpt2_ids = Tokenizer.from_file(str(find_file(weights, "tokenizer.json"))).encode(f" {text}").ids
    gpt2_logits = GPT2LMHeadModel.from_pretrained(weights).eval()(torch.tensor([[source.end, *gpt2_ids]])).logits[0]
    expected = gpt2_logits[:, [source.end, *source.pieces]].log_softmax(1)
    encoding = model.encode_features(collate_features([[np.ones((2, 3))]], torch.device("cpu")))
    logits = model.compute_logits(encoding, captions, torch.tensor([0]))
    known_mask = torch.arange(len(vocabulary)) != vocabulary.special_ids.unknown
    torch.testing.assert_close(logits[:, known_mask].log_softmax(1), expected, atol=2e-3, rtol=1e-3)
    cache = model.create_cache(encoding, max_rows=1, max_steps=len(logits))
    for position, token_id in enumerate([vocabulary.special_ids.start, *vocabulary.encode_words(text.split())]):
        step_logits = model.decode_step(cache, torch.tensor([token_id]), torch.tensor([position]))
        torch.testing.assert_close(step_logits[0], logits[position], atol=2e-3, rtol=1e-3)


def test_length_limit_counts_words_not_subwords(subword_study):
    vocabulary = load_tokenizer(subword_study.vocabulary)
    ids = vocabulary.encode(["a red wall", "a red wall is red", "red"], 3)
    assert vocabulary.decode(ids, keep_end=True) == [["a", "red", "wall"], ["a", "red", "wall"], ["red", END_WORD]]
    assert (ids[0] != PADDING).sum() > 3


def test_frozen_language_model_trains_only_new_layers(subword_study, gpt2, tmp_path):
    record = subword_study.train(tmp_path, model={"architecture": "language_model", "weights": gpt2}, epochs=2)
    before = load_file(record.get_verified_weights_path(1))
    after = load_file(record.get_verified_weights_path(2))
    changed_keys = {key for key in before if not torch.equal(before[key], after[key])}
    assert {"layers.0.cross_attention.query.weight", "tokens.projections.0.weight"} < changed_keys
    assert not {"layers.0.attention.query.weight", "embed.weight", "output.weight"} & changed_keys


def sample_captions(captioner, path, sample_count, seed):
    (candidates,) = captioner.candidates(
        [path], search="consensus", samples=sample_count, n_best=sample_count, seed=seed
    )
    return {candidate.caption for candidate in candidates}


def test_language_model_trains_and_joins_word_model_by_consensus(study_with_features, subword_study, gpt2, tmp_path):
    study = subword_study
    model = {"architecture": "language_model", "weights": gpt2, "freeze": False}
    assert study.train(tmp_path, "gpt", model=model, epochs=20, rate=5e-3).best_metrics["bleu_1"] > 0.6
    tuned = study.train(tmp_path, "tuned", model=model, start="gpt", objective="scst", epochs=1, rate=1e-4)
    assert tuned.history[-1]["train_reward"] > 0
    subword_directory = study.export(tmp_path, "tuned")
    paths = list(load_split(study.index, study.captions, "val").items["path"])
    subword_captioner = capmake.load(subword_directory)
    assert all("wall" in caption.split() for caption in subword_captioner.caption(paths, search="beam"))

    study_with_features.train(tmp_path, epochs=10)
    word_directory = study_with_features.export(tmp_path)
    expected = sample_captions(subword_captioner, paths[0], 8, seed=0)
    expected |= sample_captions(capmake.load(word_directory), paths[0], 8, seed=1)
    ensemble = capmake.load(subword_directory, word_directory)
    assert sample_captions(ensemble, paths[0], 16, seed=0) == expected
    with pytest.raises(CapmakeError, match="consensus"):
        ensemble.caption(paths)


def test_word_vectors_preserve_distances_of_mean_subword_embeddings(gpt2, study_with_features, tmp_path):
    extract_word_vectors(gpt2, study_with_features.vocabulary, tmp_path / "vectors.safetensors")
    words = load_tokenizer(study_with_features.vocabulary).words
    tokenizer = Tokenizer.from_file(f"{gpt2}/tokenizer.json")
    embeddings = GPT2LMHeadModel.from_pretrained(gpt2).transformer.wte.weight
    expected = torch.pdist(torch.stack([embeddings[tokenizer.encode(f" {word}").ids].mean(0) for word in words]))
    model = build_decoder(TransformerConfig(hidden=40, layers=1, encoder_layers=0), [3], len(words))
    model.load_word_vectors(load_file(tmp_path / "vectors.safetensors")["vectors"])
    actual = torch.pdist(model.embed.weight)
    torch.testing.assert_close(actual / actual.mean(), expected / expected.mean(), atol=1e-4, rtol=1e-4)


def test_select_subwords_rejects_other_architecture(study_with_features, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama"}))
    with pytest.raises(CapmakeError, match="not built like GPT-2: its `model_type` is llama"):
        create_subword_study(study_with_features, str(tmp_path), tmp_path)
