"""Early stopping and epoch selection in real runs."""

import pytest
from studies import SMALL_MODELS

import capmake
from capmake.artifacts.run_record import RunRecord
from capmake.config.decoding import BAD_ENDINGS, DecodingConfig
from capmake.config.runs import RunConfig
from capmake.config.training import CheckpointConfig
from capmake.data.splits import load_split
from capmake.features.store import StoredFeatures, read_items
from capmake.stages.train import run_experiment


def test_stopped_run_resumes_when_stopping_is_disabled(study_with_features, tmp_path):
    study_with_features.train(tmp_path, epochs=20)
    diverging_settings = {"name": "scst", "start": "xe", "objective": "reinforce", "rate": 0.5, "epochs": 6}
    stopped_record = study_with_features.train(tmp_path, **diverging_settings)
    assert stopped_record.verdict.reason.startswith("Validation metrics degraded")
    assert len(list(stopped_record.folder.glob("epoch-*"))) == len(stopped_record.history) < 7
    assert stopped_record.best_epoch not in stopped_record.verdict.faults
    assert (
        study_with_features.export(tmp_path, "scst") / "weights-0.safetensors"
    ).read_bytes() == stopped_record.get_verified_weights_path(stopped_record.best_epoch).read_bytes()
    resumed_record = study_with_features.train(tmp_path, **diverging_settings, stopping=False)
    assert (resumed_record.folder, len(resumed_record.history), resumed_record.verdict.stop) == (
        stopped_record.folder,
        7,
        stopped_record.verdict.stop,
    )
    assert study_with_features.train(tmp_path, **diverging_settings) == stopped_record


@pytest.mark.parametrize("search", [{"search": "beam", "length_penalty": 3}, {"search": "consensus", "samples": 4}])
def test_exported_model_has_best_validation_score_of_kept_epochs(study_with_features, tmp_path, search):
    run = RunConfig(model=SMALL_MODELS["lstm"], batch_size=8, epochs=5, rate=0.02, select="bleu_1")
    decoding = DecodingConfig(**search)
    inputs = [
        study_with_features.index,
        study_with_features.captions,
        study_with_features.vocabulary,
        study_with_features.features,
        [],
        BAD_ENDINGS,
    ]
    options = {
        "checkpoints": CheckpointConfig(keep="all"),
        "decoding": decoding,
        "frequencies": study_with_features.frequencies,
    }
    run_experiment("xe", run, *inputs, tmp_path / "runs", False, tmp_path / "xe.json", **options)
    search_scores = RunRecord.read(tmp_path / "xe.json").search_scores
    assert list(search_scores) == [1, 2, 3, 4, 5]
    assert len(set(search_scores.values())) > 1

    captioner = capmake.load(study_with_features.export(tmp_path, **decoding.to_dict()))
    val = load_split(study_with_features.index, study_with_features.captions, "val")
    captions = captioner.caption_features(
        read_items([StoredFeatures(path) for path in study_with_features.features], val.row_indices)
    )
    score = capmake.score(dict(enumerate(val.references)), dict(enumerate(captions)), ["bleu_1"])
    assert score["bleu_1"] == pytest.approx(max(search_scores.values()))
