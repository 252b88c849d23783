"""The documented metric plug-in: as a metric, as a reward and under `select`."""

import sys

import pytest
from commands import run_command
from plugins import write_example_plugin
from pydantic import ValidationError
from runs import SCST

import capmake
from capmake.artifacts.run_directory import TRAINING_MODULE, RunDirectory
from capmake.config.runs import RunConfig
from capmake.data.splits import load_split
from capmake.metrics.contract import check_metric
from capmake.registry import METRICS
from capmake.stages.run_identity import list_run_components
from capmake.utils import fingerprint
from capmake.utils.plugins import load_plugins


def clear_fingerprint_caches():
    for value in vars(fingerprint).values():
        if hasattr(value, "cache_clear"):
            value.cache_clear()


@pytest.fixture
def plugin_path(tmp_path, monkeypatch):
    """Write the plug-in, and unregister it after the test."""
    METRICS.list_names()
    monkeypatch.setattr(METRICS, "_components", dict(METRICS._components))
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield write_example_plugin("word_recall.py", tmp_path)
    sys.modules.pop("word_recall", None)
    clear_fingerprint_caches()


def test_plugin_satisfies_contract_and_scores_in_cli_and_api(plugin_path, tmp_path):
    (tmp_path / "references.txt").write_text("1 a brown dog runs\n2 one cat\n")
    (tmp_path / "system.txt").write_text("1 a dog sleeps\n2 one cat\n")
    paths = [tmp_path / "references.txt", tmp_path / "system.txt"]
    arguments = ["score", *paths, "--metrics", "word_recall", "--tokeniser", "words"]
    assert "unknown metric 'word_recall'" in run_command(*arguments, status=1).stderr
    assert "word_recall  0.7500  (95%: 0.5000 to 1.0000)" in run_command(*arguments, "--plugin", plugin_path).stdout
    assert capmake.score(*paths, ["word_recall"], tokeniser="words") == {"word_recall": 0.75}
    check_metric("word_recall")


def test_editing_plugin_retrains_only_runs_that_have_it_as_reward(plugin_path, study_with_features, tmp_path):
    study = study_with_features
    load_plugins([plugin_path])
    original_xe = study.train(tmp_path, epochs=3)
    xe = study.train(tmp_path, epochs=3, select="word_recall")
    assert xe.folder == original_xe.folder
    references = dict(enumerate(load_split(study.index, study.captions, "val").references))
    captions = dict(enumerate(RunDirectory(xe.folder).read_captions(3)))
    expected = capmake.score(references, captions, ["word_recall"], tokeniser="words")["word_recall"]
    assert xe.get_metrics(3)["word_recall"] == pytest.approx(expected)

    settings = SCST | {"reward": "word_recall", "start_epoch": 3, "epochs": 1}
    scst = study.train(tmp_path, **settings)
    assert 0 < scst.history[-1]["train_reward"] <= 1
    assert study.train(tmp_path, **settings).folder == scst.folder

    plugin_path.write_text(plugin_path.read_text().replace("return scores", "return scores / 2"))
    del sys.modules["word_recall"]
    load_plugins([plugin_path])
    clear_fingerprint_caches()
    rescored_xe = study.train(tmp_path, epochs=3, select="word_recall")
    assert rescored_xe.folder == xe.folder
    assert rescored_xe.get_metrics(3)["word_recall"] == pytest.approx(expected / 2)
    assert study.train(tmp_path, **settings).folder != scst.folder


def test_training_fingerprint_has_epoch_metrics_and_no_java_metric():
    modules = fingerprint.find_import_closure(TRAINING_MODULE, list_run_components(RunConfig()))
    assert {"capmake.metrics.bleu", "capmake.metrics.cider", "capmake.metrics.rouge"} <= modules
    assert not {"capmake.metrics.meteor", "capmake.metrics.spice"} & modules


@pytest.mark.parametrize(
    ("name", "message"),
    [("meteor", "requires Java"), ("recall", "choose from bleu_1.*word_recall"), ("distinct", "already a column")],
)
def test_invalid_select_metric_is_refused(plugin_path, name, message):
    load_plugins([plugin_path])
    METRICS.register("distinct", "word_recall:WordRecall")
    with pytest.raises(ValidationError, match=message):
        RunConfig(select=name)
