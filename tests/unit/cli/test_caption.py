"""The checks that `capmake caption` makes before it reads media, and its plug-in option."""

import shutil
import sys

import pytest
from commands import run_command
from paths import PROJECT

from capmake.registry import DECODERS, ENCODERS
from capmake.utils import plugins
from capmake.utils.files import read_json, write_json

RELEASED_STUDY = PROJECT / "tests/released/cc021ef/study"
RELEASED_MODEL = RELEASED_STUDY / "results/models/lstm"
IMAGE = RELEASED_STUDY / "media/0.jpg"
PLUGIN_SOURCE = """
from capmake.config.models import LSTMConfig
from capmake.models.lstm import LSTMDecoder
from capmake.registry import DECODERS

class CustomConfig(LSTMConfig):
    architecture: str = "custom"

DECODERS.register("custom", LSTMDecoder, config=CustomConfig)
"""


@pytest.fixture
def model_directory(tmp_path, monkeypatch):
    """Return a copy of a model, and undo any plug-in's registration after the test."""
    DECODERS.list_names()
    monkeypatch.setattr(DECODERS, "_components", dict(DECODERS._components))
    monkeypatch.setattr(plugins, "_loaded_files", {})
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield shutil.copytree(RELEASED_MODEL, tmp_path / "model")
    sys.modules.pop("custom", None)


def set_custom_decoder(model_directory):
    description = read_json(model_directory / "model.json")
    description["members"][0]["model"]["architecture"] = "custom"
    write_json(model_directory / "model.json", description)


@pytest.mark.parametrize(
    "options", ["-o out.xlsx", "-o out.SRT", "-o out.csv.gz", "-o out.xlsx --format csv", "-o out.jsonl --json"]
)
def test_suffix_of_another_format_is_refused_before_model_is_loaded(tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    assert "Use another suffix" in run_command("caption", ".", "a.jpg", *options.split(), status=1).stderr
    assert not list(tmp_path.iterdir())


def test_unregistered_decoder_is_named_and_code_in_model_is_not_run(model_directory, monkeypatch):
    set_custom_decoder(model_directory)
    (model_directory / "custom.py").write_text(PLUGIN_SOURCE)
    monkeypatch.chdir(model_directory)
    error = run_command("caption", ".", IMAGE, status=1).stderr
    assert "unknown architecture 'custom'" in error
    assert "--plugin FILE.py" in error
    assert "custom" not in sys.modules


def test_unregistered_encoder_is_named(monkeypatch):
    ENCODERS.list_names()
    monkeypatch.setattr(ENCODERS, "_components", {})
    name = read_json(RELEASED_MODEL / "model.json")["encoders"][0]["architecture"]
    error = run_command("caption", RELEASED_MODEL, IMAGE, status=1).stderr
    assert f"The encoder {name!r} is not registered. Pass `--plugin FILE.py`" in error


def test_plugin_option_registers_decoder(model_directory, tmp_path):
    set_custom_decoder(model_directory)
    (tmp_path / "custom.py").write_text(PLUGIN_SOURCE)
    result = run_command("caption", model_directory, IMAGE, "--plugin", tmp_path / "custom.py")
    assert result.stdout == run_command("caption", RELEASED_MODEL, IMAGE).stdout
