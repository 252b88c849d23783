"""The documentation's example encoder, from its registration to captions."""

import importlib.util
import sys

import numpy as np
import pytest
from media_files import write_media
from PIL import Image
from plugins import write_example_plugin
from tiny_encoders import create_recipe, encode_file

import capmake
from capmake.errors import CapmakeError
from capmake.features.components import compute_plugin_fingerprint
from capmake.features.contract import check_encoder
from capmake.features.store import StoredFeatures
from capmake.registry import ENCODERS

NAME = "color_histogram"


@pytest.fixture
def import_plugin(tmp_path, monkeypatch):
    """Return a function that imports the example with one replacement. Decoding workers cannot import it."""
    monkeypatch.setattr(ENCODERS, "_components", dict(ENCODERS._components))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # a cached file could hide an edit within the same second

    def import_example(old="", new=""):
        path = write_example_plugin(f"{NAME}.py", tmp_path)
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
        spec = importlib.util.spec_from_file_location(NAME, path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, NAME, module)
        spec.loader.exec_module(module)

    return import_example


def test_example_meets_contract(import_plugin):
    import_plugin()
    check_encoder(NAME, size=64)


def test_example_computes_histogram_of_each_grid_cell(import_plugin, tmp_path):
    import_plugin()
    image = Image.new("RGB", (56, 56), "red")
    image.paste("blue", (0, 28, 56, 56))
    image.save(tmp_path / "image.png")
    features = encode_file(tmp_path / "image.png", "", NAME, size=56, tokens="grid", grid=2)
    np.testing.assert_allclose(features, np.eye(64)[[48, 48, 3, 3]], atol=1e-5)
    video_path = write_media(tmp_path / "video.mp4", 0)
    assert encode_file(video_path, "", NAME, size=56, tokens="time", frames="whole", count=3).shape == (3, 64)


def test_code_edit_extracts_again_and_comment_edit_does_not(import_plugin, study):
    study.check_media()
    import_plugin()
    original = StoredFeatures(study.extract(NAME, ""))
    import_plugin("# per channel", "# for each channel")
    assert StoredFeatures(study.extract(NAME, "")).get_location(0) == original.get_location(0)
    import_plugin("LEVELS = 4", "LEVELS = 2")
    assert (original.dim, StoredFeatures(study.extract(NAME, "")).dim) == (64, 8)


def test_model_directory_captions_only_with_same_plugin(import_plugin, study, tmp_path):
    import_plugin()
    study.check_media().build_text_files().extract(NAME, "")
    del ENCODERS._components[NAME]  # training and export read only the store
    study.train(tmp_path / "output", epochs=8, rate=0.05)
    model_directory = study.export(tmp_path / "output")
    assert "ColorHistogram" not in (model_directory / "model.json").read_text()
    images = [study.media / "0.png"]

    with pytest.raises(CapmakeError, match=f"The encoder '{NAME}' is not registered"):
        capmake.load(model_directory).caption(images)
    import_plugin("LEVELS = 4", "LEVELS = 2")
    with pytest.raises(CapmakeError, match=f"The code of the encoder '{NAME}' in {NAME} has changed"):
        capmake.load(model_directory).caption(images)
    import_plugin()
    (caption,) = capmake.load(model_directory).caption(images)
    assert "wall" in caption


def test_plugin_weights_are_required_and_enter_key(import_plugin, tmp_path):
    import_plugin("ColorHistogram)", 'ColorHistogram, requires=["weights"])')
    with pytest.raises(ValueError, match="`weights` is required"):
        create_recipe("", NAME)
    weights_path = tmp_path / "weights.pt"
    weights_path.write_bytes(b"first")
    recipe = create_recipe(weights_path, NAME)
    assert recipe.find_weights_file() == weights_path
    weights_path.write_bytes(b"second")
    assert create_recipe(weights_path, NAME).key != recipe.key


def test_output_with_wrong_shape_is_refused(import_plugin, tmp_path):
    import_plugin("maps.mean((2, 3))", "maps.mean((1, 2, 3))")
    with pytest.raises(CapmakeError, match=r"vectors of shape \[1, 1\]"):
        encode_file(write_media(tmp_path / "image.png", 0), "", NAME, size=32)


def test_edit_of_module_that_plugin_imports_changes_its_fingerprint(import_plugin, tmp_path, monkeypatch):
    (tmp_path / "histogram_levels.py").write_text("LEVELS = 4")
    monkeypatch.syspath_prepend(tmp_path)
    import_plugin("LEVELS = 4", "from histogram_levels import LEVELS")
    original = compute_plugin_fingerprint(NAME)
    (tmp_path / "histogram_levels.py").write_text("LEVELS = 2")
    assert compute_plugin_fingerprint(NAME) != original
