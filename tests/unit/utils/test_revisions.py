"""Hub models keep their revision when the main branch moves. The Hub and its cache are directories of the test."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub.errors import LocalEntryNotFoundError
from model_files import write_gpt2
from paths import PROJECT

import capmake
from capmake.artifacts.model_directory import ModelDirectory
from capmake.config.encoders import EncoderConfig
from capmake.errors import CapmakeError
from capmake.features.recipe import RECIPES
from capmake.features.recipe_builder import make_recipe
from capmake.stages.subwords import select_subwords
from capmake.stages.weights import write_recipe
from capmake.stages.word_vectors import extract_word_vectors
from capmake.text.subwords import load_tokenizer
from capmake.utils.files import compute_digest, compute_file_digest, read_json, write_json
from capmake.utils.revisions import pin_earlier_outputs, pin_weights, read_pinned_revision
from capmake.utils.weights import AUTO, find_local_file, find_verified_weights

RELEASED_STUDY = PROJECT / "tests/released/cc021ef/study"
NAME = "owner/model"


class FakeHub:
    """One repository, and a cache in the layout of huggingface_hub."""

    def __init__(self, directory):
        self.remote = directory / "remote"
        self.cache = directory / "cache/models--owner--model"
        self.refs = {}
        self.is_online = True
        self.requests = []

    def push(self, source, changed_files=None):
        """Commit a copy of `source` to main, with other content for `changed_files`."""
        commit = hashlib.sha1(str(self.refs).encode()).hexdigest()
        shutil.copytree(source, self.remote / commit)
        for name, content in (changed_files or {}).items():
            (self.remote / commit / name).write_bytes(content)
        self.refs["main"] = commit
        return commit

    def download(self, repository, filename, revision=None):
        self.requests.append((filename, revision))
        revision = revision or "main"
        commit = self.refs.get(revision, revision)
        if not self.is_online or repository != NAME or not (self.remote / commit / filename).is_file():
            raise LocalEntryNotFoundError(filename)
        for directory in ("refs", f"snapshots/{commit}"):
            (self.cache / directory).mkdir(parents=True, exist_ok=True)
        if revision != commit:
            (self.cache / "refs" / revision).write_text(commit)
        return str(shutil.copy(self.remote / commit / filename, self.cache / "snapshots" / commit))

    def move_main(self, source, changed_files):
        """Push a commit and download it, as another program on the machine would."""
        commit = self.push(source, changed_files)
        for path in (self.remote / commit).iterdir():
            self.download(NAME, path.name)
        self.requests.clear()
        return commit


@pytest.fixture
def hub(tmp_path, monkeypatch):
    fake = FakeHub(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(fake.cache.parent))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fake.download)
    return fake


@pytest.fixture
def results(tmp_path):
    return tmp_path / "study/results"


def run_weights_rule(results, **settings):
    """Delete the output and write it again, as Snakemake does."""
    path = results / "encoders/encoder.json"
    path.unlink(missing_ok=True)
    write_recipe(EncoderConfig(**{"weights": NAME} | settings), path)
    return RECIPES.validate_json(path.read_bytes())


def create_edited_processor_files():
    settings = read_json(RELEASED_STUDY / "encoder/preprocessor_config.json") | {"image_mean": [0, 0, 0]}
    return {"preprocessor_config.json": json.dumps(settings).encode()}


def test_recipe_records_commit_outside_key_and_loads_it_offline(hub, results):
    commit = hub.push(RELEASED_STUDY / "encoder")
    recipe = run_weights_rule(results)
    assert (recipe.weights, recipe.revision) == (NAME, commit)
    assert recipe.key == make_recipe(EncoderConfig(weights=str(RELEASED_STUDY / "encoder"))).key
    assert hub.requests == [("model.safetensors", None), ("config.json", commit), ("preprocessor_config.json", commit)]

    hub.move_main(RELEASED_STUDY / "encoder", {"model.safetensors": b"retrained"})
    hub.is_online = False
    assert recipe.find_weights_file() == hub.cache / "snapshots" / commit / "model.safetensors"
    assert run_weights_rule(results) == recipe
    assert not hub.requests


def test_recipe_downloads_its_commit_into_empty_cache(hub, results):
    commit = hub.push(RELEASED_STUDY / "encoder")
    recipe = run_weights_rule(results)
    hub.push(RELEASED_STUDY / "encoder", {"model.safetensors": b"retrained"})
    shutil.rmtree(hub.cache)
    directory = recipe.find_weights_file().parent
    assert directory.name == commit
    assert len(list(directory.iterdir())) == 3


def test_config_revision_overrides_study_pin(hub, results):
    hub.refs["v1"] = first = hub.push(RELEASED_STUDY / "encoder")
    second = hub.push(RELEASED_STUDY / "encoder", {"model.safetensors": b"retrained"})
    recipes = [run_weights_rule(results, weights=name) for name in (NAME, f"{NAME}@{first}", f"{NAME}@v1", NAME)]
    assert [recipe.revision for recipe in recipes] == [second, first, first, second]
    assert recipes[0].key != recipes[1].key == recipes[2].key
    with pytest.raises(CapmakeError, match=f"{NAME}@v2 could not be downloaded"):
        run_weights_rule(results, weights=f"{NAME}@v2")
    with pytest.raises(CapmakeError, match="need a commit, a tag or a branch"):
        run_weights_rule(results, weights=f"{NAME}@")


def test_local_path_with_at_sign_has_no_revision(results, tmp_path):
    directory = shutil.copytree(RELEASED_STUDY / "encoder", tmp_path / "model@v1")
    recipe = run_weights_rule(results, weights=str(directory))
    assert (recipe.revision, recipe.find_weights_file().parent) == (None, directory)


def test_detector_and_named_architecture_keep_commit(hub, results):
    commit = hub.push(RELEASED_STUDY / "encoder")
    settings = {"architecture": "resnet18", "tokens": "regions", "detector": NAME}
    recipe = run_weights_rule(results, **settings)
    hub.move_main(RELEASED_STUDY / "encoder", {"model.safetensors": b"retrained"})
    assert (recipe.revision, recipe.detector_revision, recipe.find_detector_file().parent.name) == (commit,) * 3
    assert run_weights_rule(results, **settings) == recipe


def test_new_study_uses_cached_snapshot_if_main_has_no_weights_offline(hub, results, caplog):
    commit = hub.move_main(RELEASED_STUDY / "encoder", {})
    hub.push(RELEASED_STUDY / "encoder", {"model.safetensors": b"retrained"})
    hub.download(NAME, "config.json")
    hub.is_online = False
    assert find_local_file(NAME, "model.safetensors").parent.name == commit
    assert run_weights_rule(results).revision == commit
    assert f"Using its cached revision {commit}" in caplog.text


def test_released_model_finds_snapshot_by_checksums_offline(hub, tmp_path):
    released = RELEASED_STUDY / "results/models/lstm"
    directory = shutil.copytree(released, tmp_path / "model", ignore=shutil.ignore_patterns("encoders"))
    description = read_json(directory / "model.json")
    description["encoders"][0]["weights"] = NAME
    write_json(directory / "model.json", description)
    commit = hub.move_main(RELEASED_STUDY / "encoder", {})
    hub.move_main(RELEASED_STUDY / "encoder", create_edited_processor_files())
    hub.move_main(RELEASED_STUDY / "encoder", {"model.safetensors": b"retrained"})
    images = [RELEASED_STUDY / "media/0.jpg"]
    assert capmake.load(directory).candidates(images) == capmake.load(released).candidates(images)
    assert not hub.requests

    shutil.rmtree(hub.cache / "snapshots" / commit)
    with pytest.raises(CapmakeError, match=f"is not the file.*main branch of {NAME} has changed"):
        ModelDirectory.read(directory).description.encoders[0].find_weights_file()


@pytest.mark.parametrize("is_cached", [True, False])
def test_released_study_keeps_weights_or_stops(hub, results, is_cached):
    commit = hub.push(RELEASED_STUDY / "encoder")
    recipe = make_recipe(EncoderConfig(weights=NAME))
    write_json(results / "encoders/encoder.json", recipe.model_dump(exclude={"revision", "detector_revision"}))
    latest = hub.move_main(RELEASED_STUDY / "encoder", create_edited_processor_files())
    pin_earlier_outputs(results)
    if is_cached:
        assert run_weights_rule(results) == recipe
        return
    shutil.rmtree(hub.cache / "snapshots" / commit)
    with pytest.raises(CapmakeError, match=f"that this study used was not found.*{NAME}@main"):
        run_weights_rule(results)
    assert run_weights_rule(results, weights=f"{NAME}@main").revision == latest


def test_language_model_and_word_vectors_keep_commit_outside_run_identity(hub, results, study, tmp_path):
    study.check_media().build_text_files()
    gpt2 = Path(write_gpt2(tmp_path / "gpt2"))
    commit = hub.push(gpt2)
    subwords_path, vectors_path = results / "subwords/key.json", results / "word_vectors/key.safetensors"

    def run_rules():
        select_subwords(NAME, study.index, study.captions, subwords_path)
        extract_word_vectors(NAME, study.vocabulary, vectors_path)
        return compute_file_digest(subwords_path), compute_file_digest(vectors_path)

    checksums = run_rules()
    vocabulary = load_tokenizer(subwords_path)
    assert vocabulary.source.weights == f"{NAME}@{commit}"
    assert read_pinned_revision(results, NAME) == commit
    released_values = read_json(subwords_path) | {"weights": NAME}
    assert compute_digest(vocabulary.to_dict()) == compute_digest(released_values)

    retrained = safetensors.numpy.save({"wte.weight": np.ones((264, 32), np.float32)})
    hub.move_main(gpt2, {"model.safetensors": retrained, "tokenizer.json": b"{}"})
    hub.is_online = False
    assert run_rules() == checksums
    assert find_verified_weights(vocabulary.source.weights, AUTO, vocabulary.source.sha256).parent.name == commit

    model = ModelDirectory.read(RELEASED_STUDY / "results/models/language_model")
    model.member_files[0] = model.member_files[0]._replace(vocabulary=vocabulary)
    model.write(tmp_path / "model")
    assert ModelDirectory.read(tmp_path / "model").member_files[0].vocabulary.source.weights == f"{NAME}@{commit}"

    shutil.rmtree(results / "hub_revisions")
    write_json(subwords_path, released_values)
    np.testing.assert_array_equal(load_tokenizer(subwords_path).encode(["a wall"], 5), vocabulary.encode(["a wall"], 5))
    pin_earlier_outputs(results)
    assert run_rules() == checksums


def test_released_word_vectors_keep_snapshot_that_was_cached_when_they_were_written(hub, results, caplog):
    commit = hub.move_main(RELEASED_STUDY / "encoder", {})
    os.utime(hub.cache / "snapshots" / commit / "model.safetensors", (1000, 1000))
    latest = hub.move_main(RELEASED_STUDY / "encoder", {"model.safetensors": b"retrained"})
    for used_at, expected in [(2000, commit), (500, latest)]:
        shutil.rmtree(results, ignore_errors=True)
        vectors_path = results / f"word_vectors/{compute_digest(NAME)}.safetensors"
        write_json(vectors_path, {})
        os.utime(vectors_path, (used_at, used_at))
        pin_earlier_outputs(results, [NAME])
        assert pin_weights(NAME, AUTO, results) == f"{NAME}@{expected}"
        assert ("no longer shows which revision" in caplog.text) == (expected == latest)
