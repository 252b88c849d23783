"""What commit cc021ef stored opens in this version, and its presets expand to the same plans."""

import shutil

import numpy as np
import pytest
from paths import PROJECT
from workflows import run_snakemake

import capmake
from capmake import media
from capmake.config.loader import read_config
from capmake.features.encoder import FeatureEncoder
from capmake.features.recipe import RECIPES
from capmake.features.store import StoredFeatures, list_shard_locations, read_features
from capmake.utils.files import compute_file_digest, read_json

FIXTURES = PROJECT / "tests/released/cc021ef"
STUDY = FIXTURES / "study"
MODEL_NAMES = ["lstm", "attention_lstm", "transformer", "language_model", "ensemble"]
PLAN_NAMES = ["config", "challenge", "coco", "flickr8k", "flickr8k-study", "msrvtt", "msrvtt-study", "thesis"]


def assert_contains(actual, expected, location):
    """Assert equality, except that `actual` may have settings that were added after the release."""
    if not isinstance(expected, dict):
        assert actual == expected, location
        return
    for key, value in expected.items():
        assert_contains(actual[key], value, f"{location}.{key}")


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_model_directory_gives_released_captions_and_scores(model_name):
    captioner = capmake.load(STUDY / "results/models" / model_name)
    for case in read_json(FIXTURES / "captions.json")[model_name]:
        expected = case["candidates"]
        paths = [STUDY / "media" / name for name in expected]
        actual = [candidates[0] for candidates in captioner.candidates(paths, **case["search"])]
        assert [candidate.caption for candidate in actual] == [row["caption"] for row in expected.values()]
        expected_scores = [row["score"] for row in expected.values()]
        assert [candidate.score for candidate in actual] == pytest.approx(expected_scores, abs=0.02)


def test_recipes_keep_released_keys():
    recipes = read_json(FIXTURES / "recipe_keys.json")
    assert [RECIPES.validate_python(recipe).key for recipe in recipes.values()] == list(recipes)


def test_feature_store_and_index_hold_what_the_encoder_computes(monkeypatch):
    monkeypatch.chdir(STUDY)  # the index names its shards by relative path
    index = StoredFeatures(STUDY / "results/features/tiny.h5")
    locations = list_shard_locations(STUDY / "results/store/features" / index.recipe.key)
    paths = sorted((STUDY / "media").iterdir())
    stored = np.stack([read_features(locations[compute_file_digest(path)]) for path in paths])
    encoder = FeatureEncoder(index.recipe.model_copy(update={"weights": str(STUDY / "encoder")}))
    computed = np.stack(list(encoder.encode([(path, media.probe(path)) for path in paths])))
    np.testing.assert_allclose(computed, stored, atol=0.02)
    assert {index[row].tobytes() for row in range(len(paths))} == {features.tobytes() for features in stored}


def test_interrupted_runs_resume_from_stored_features(tmp_path):
    shutil.copytree(STUDY, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("models", "tiny.h5"))
    config = (tmp_path / "config.yaml").read_text().partition("  attention_lstm:")[0]
    (tmp_path / "config.yaml").write_text(config.replace("epochs: 30", "epochs: 3") + "reuse_runs: true\n")
    shards = set(tmp_path.glob("results/store/features/*/*.h5"))
    output = run_snakemake(tmp_path, "--until", "train")
    assert set(tmp_path.glob("results/store/features/*/*.h5")) == shards
    for name, expected_history in read_json(FIXTURES / "uninterrupted_histories.json").items():
        assert f"Resuming {name} after step 2 of epoch 2" in output
        history = read_json(tmp_path / f"results/training/{name}.json")["history"]
        for key in ("train_loss", "val_loss"):
            assert [row[key] for row in history] == pytest.approx([row[key] for row in expected_history], rel=1e-3)


@pytest.mark.parametrize("name", PLAN_NAMES)
def test_preset_expands_to_released_plan(name):
    config, plan = read_config(PROJECT / ("config.yaml" if name == "config" else f"presets/{name}.yaml"))
    expected = read_json(FIXTURES / f"plans/{name}.json")
    assert (plan.experiments, plan.sweeps) == (expected["experiments"], expected["sweeps"])
    for group, sections in {"encoders": config.encoders, "runs": plan.runs, "ensembles": plan.ensembles}.items():
        assert list(sections) == list(expected[group])
        actual = {key: section.model_dump(mode="json") for key, section in sections.items()}
        assert_contains(actual, expected[group], group)
    decodings = {key: decoding.to_dict() for key, decoding in plan.decodings.items()}
    assert_contains(decodings, expected["decodings"], "decodings")
    for key, ensembles in expected["weight_sweeps"].items():
        assert [ensemble.model_dump(mode="json") for ensemble in plan.weight_sweeps[key]] == ensembles
