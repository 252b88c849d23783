"""The documented GRU plug-in, from its config to captions."""

import runpy

import pytest
from plugins import write_example_plugin
from runs import SCST

import capmake
from capmake.config.runs import RunConfig, make_run
from capmake.data.splits import load_split
from capmake.errors import CapmakeError
from capmake.models.contract import check_decoder
from capmake.registry import DECODERS

MODEL = {"architecture": "gru", "hidden": 32}


@pytest.fixture(autouse=True)
def gru_plugin(tmp_path, monkeypatch):
    DECODERS.list_names()
    monkeypatch.setattr(DECODERS, "_components", dict(DECODERS._components))
    monkeypatch.syspath_prepend(tmp_path)
    runpy.run_path(write_example_plugin("gru_decoder.py", tmp_path), run_name="gru_decoder")


def test_example_keeps_decoder_contract():
    check_decoder(MODEL)


def test_settings_survive_json_round_trip():
    run = RunConfig(model=MODEL)
    assert run.model_dump()["model"] == MODEL
    assert RunConfig.model_validate_json(run.model_dump_json()) == run


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (MODEL | {"layers": 2}, "xe.model: unknown key 'layers'; choose from architecture, hidden"),
        (MODEL | {"hidden": "wide"}, "xe.model.hidden: Input should be a valid integer"),
        ({"architecture": "rnn"}, "xe.model: unknown architecture 'rnn'; choose from lstm, .*gru, or load the plug-in"),
    ],
)
def test_invalid_settings_are_named(model, message):
    with pytest.raises(CapmakeError, match=message):
        make_run("xe", {"model": model}, None)


def test_example_trains_exports_and_needs_its_plugin_to_load(study_with_features, tmp_path):
    study = study_with_features
    xe = study.train(tmp_path, model=MODEL, epochs=10)
    assert xe.history[-1]["val_loss"] < 0.7 * xe.history[0]["val_loss"]
    scst = study.train(tmp_path, **SCST, model=MODEL, epochs=1)
    assert scst.history[-1]["train_reward"] > 0
    model_directory = study.export(tmp_path, "scst")
    paths = list(load_split(study.index, study.captions, "val").items["path"])[:2]
    for caption in capmake.load(model_directory).caption(paths, search="beam"):
        assert "wall" in caption.split()

    del DECODERS._components["gru"]
    with pytest.raises(CapmakeError, match=r"model\.json: unknown architecture 'gru'.*plug-in"):
        capmake.load(model_directory)
