"""Corrupt files in a model directory are detected and named, in the current format and in format 3."""

import hashlib
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from paths import PROJECT

import capmake
from capmake.artifacts import integrity
from capmake.artifacts.model_directory import ModelDirectory, combine_models
from capmake.errors import CapmakeError
from capmake.utils.files import read_json

RELEASED_STUDY = PROJECT / "tests/released/cc021ef/study"
RELEASED_MODEL = RELEASED_STUDY / "results/models/ensemble"
ENCODER = "encoders/auto-a8dc0986c8e96247/weights"
TENSOR_FILES = ["weights-0.safetensors", "weights-1.safetensors", "frequencies.safetensors"]
ENCODER_FILES = [f"{ENCODER}/{name}" for name in ("model.safetensors", "config.json", "preprocessor_config.json")]
FILES = ["model.json", "vocabulary-0.json", "vocabulary-1.json", "stills.safetensors", *TENSOR_FILES, *ENCODER_FILES]
IMAGES = [RELEASED_STUDY / "media/0.jpg"]
CORRUPTIONS = {
    "zeroed tail": lambda content: content[:-16] + bytes(16),
    "truncated": lambda content: content[: len(content) // 2],
    "empty": lambda _: b"",
    "other JSON": lambda _: b"[1]",
}


@pytest.fixture
def current_model(tmp_path):
    ModelDirectory.read(RELEASED_MODEL).write(tmp_path / "current")
    return tmp_path / "current"


@pytest.fixture
def released_model(tmp_path):
    return shutil.copytree(RELEASED_MODEL, tmp_path / "released")


def flip_bit(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


def test_write_records_sha256_of_every_other_file(current_model):
    expected = {name: hashlib.sha256((current_model / name).read_bytes()).hexdigest() for name in FILES[1:]}
    assert sum(path.is_file() for path in current_model.rglob("*")) == len(FILES)
    assert read_json(current_model / "model.json")["checksums"] == expected
    assert capmake.load(current_model).candidates(IMAGES) == capmake.load(RELEASED_MODEL).candidates(IMAGES)


@pytest.mark.parametrize("name", FILES[1:])
def test_load_and_combine_name_file_with_flipped_bit_or_deleted(current_model, name):
    flip_bit(current_model / name, -3)
    with pytest.raises(CapmakeError, match=re.escape(f"{current_model / name} is corrupt")):
        capmake.load(current_model)
    with pytest.raises(CapmakeError, match=re.escape(f"{current_model / name} is corrupt")):
        combine_models([RELEASED_MODEL, current_model], [1, 1])
    (current_model / name).unlink()
    with pytest.raises(CapmakeError, match=re.escape(name)):
        capmake.load(current_model)


def test_read_names_description_after_any_flipped_bit_that_changes_a_value(current_model):
    path = current_model / "model.json"
    original = path.read_bytes()
    for offset in [original.index(b'"format": 4') + 10, *range(0, len(original), 23)]:
        flip_bit(path, offset)
        try:
            ModelDirectory.read(current_model)
        except CapmakeError as error:
            assert str(path) in str(error)
        else:  # the 17th digit of a float may not change its value
            assert read_json(path) == json.loads(original)
        path.write_bytes(original)


def test_reformatted_description_loads(current_model):
    path = current_model / "model.json"
    path.write_text(json.dumps(read_json(path), indent=4, sort_keys=True), newline="\r\n")
    assert len(capmake.load(current_model).members) == 2


def test_read_hashes_only_small_files(current_model, monkeypatch):
    hashed_names = []
    compute_file_digest = integrity.compute_file_digest

    def record_digest(path):
        hashed_names.append(path.name)
        return compute_file_digest(path)

    monkeypatch.setattr(integrity, "compute_file_digest", record_digest)
    ModelDirectory.read(current_model)
    assert hashed_names == ["stills.safetensors", "vocabulary-0.json", "vocabulary-1.json"]


def test_write_accepts_replaced_weights_and_refuses_corrupt_source(current_model, tmp_path):
    model = ModelDirectory.read(current_model)
    checkpoint = shutil.copy(model.member_files[0].weights, tmp_path / "checkpoint.safetensors")
    flip_bit(checkpoint, -3)
    replace(model, member_files=[model.member_files[0]._replace(weights=checkpoint), model.member_files[1]]).write(
        tmp_path / "replaced"
    )
    assert (
        capmake.load(tmp_path / "replaced").model_directory.member_files[0].weights.read_bytes()
        == checkpoint.read_bytes()
    )
    flip_bit(model.member_files[1].weights, -3)
    with pytest.raises(CapmakeError, match=r"weights-1\.safetensors is corrupt"):
        model.write(tmp_path / "copy")
    assert not (tmp_path / "copy").exists()


@pytest.mark.parametrize("name", FILES)
def test_format_3_names_corrupt_file(released_model, name):
    path = released_model / name
    original = path.read_bytes()
    for corrupt in CORRUPTIONS.values():
        path.write_bytes(corrupt(original))
        with pytest.raises(CapmakeError, match=re.escape(str(path))):
            capmake.load(released_model).caption(IMAGES)


def test_format_3_names_description_with_altered_recipe(released_model):
    path = released_model / "model.json"
    path.write_text(path.read_text().replace('"grid": 2', '"grid": 3'))
    with pytest.raises(CapmakeError, match=r"model\.json is corrupt.*recipes"):
        capmake.load(released_model)


def generate_relu_features(seed, zero_fraction):
    rng = np.random.default_rng(seed)
    features = rng.exponential(size=(1, 2048)).astype(np.float32)
    features[rng.random(features.shape) < zero_fraction] = 0
    return features


@pytest.mark.parametrize(
    ("zero_fraction", "start", "stop"), [(0, 8192, None), (0.2, 8192, None), (0.9, 4096, None), (0.5, 4096, 4608)]
)
def test_format_3_names_stills_with_zeroed_block(released_model, zero_fraction, start, stop):
    path = released_model / "stills.safetensors"
    content = bytearray(safetensors.numpy.save({"i3d_r50-0123456789abcdef": generate_relu_features(0, zero_fraction)}))
    path.write_bytes(content)
    assert ModelDirectory.read(released_model).image_features
    content[start:stop] = bytes(len(content[start:stop]))
    path.write_bytes(content)
    with pytest.raises(CapmakeError, match=re.escape(f"{path} is corrupt")):
        ModelDirectory.read(released_model)


@pytest.mark.parametrize("zero_fraction", [0, 0.01, 0.5, 0.9, 0.99])
def test_verify_zero_runs_accepts_sparse_relu_features(tmp_path, zero_fraction):
    for seed in range(200):
        integrity.verify_zero_runs(tmp_path, generate_relu_features(seed, zero_fraction))
