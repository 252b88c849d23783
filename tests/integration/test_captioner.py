"""Model directories, their ensembles, and `capmake.load`."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from studies import SMALL_MODELS, Study

import capmake
from capmake.artifacts.model_directory import ModelDirectory
from capmake.config.decoding import DecodingConfig
from capmake.config.ensembles import EnsembleConfig
from capmake.config.metric_names import EPOCH_METRICS
from capmake.data.splits import load_split
from capmake.errors import CapmakeError
from capmake.stages.caption import caption_splits
from capmake.stages.export import export_ensemble
from capmake.stages.weight_sweep import sweep_weights
from capmake.text.vocabulary import UNKNOWN_ID, WordTokenizer
from capmake.utils.files import read_json


@pytest.fixture(scope="module")
def exported(study_with_features, tmp_path_factory):
    """Return a trained model's directory, its run record, and the caption stage's captions by split."""
    output_directory = tmp_path_factory.mktemp("exported")
    record = study_with_features.train(output_directory, epochs=40)
    study_with_features.export(output_directory).rename(output_directory / "model")
    output_paths = [output_directory / "val.json", output_directory / "test.json"]
    caption_splits(
        output_directory / "model",
        study_with_features.index,
        study_with_features.captions,
        study_with_features.features,
        output_paths,
        output_directory / "hardware.json",
    )
    shutil.rmtree(output_directory / "runs")
    captions = {}
    for path in output_paths:
        captions[path.stem] = {row["image_id"]: row["caption"] for row in read_json(path)}
    return output_directory / "model", record, captions


def test_validation_scores_match_exported_model_captions(study_with_features, exported):
    _, record, captions = exported
    val = load_split(study_with_features.index, study_with_features.captions, "val")
    scores = capmake.score(dict(zip(val.image_ids, val.references, strict=True)), captions["val"], EPOCH_METRICS)
    assert scores == pytest.approx({metric: record.best_metrics[metric] for metric in scores})
    assert scores["cider_d"] == pytest.approx(max(row["cider_d"] for row in record.history))


def test_copied_model_captions_media_like_caption_stage(study_with_features, exported, tmp_path):
    model_directory, _, captions = exported
    captioner = capmake.load(shutil.copytree(model_directory, tmp_path / "copy"))
    assert len(set(captions["test"].values())) > 1
    paths = [study_with_features.media / name for name in captions["test"]]
    assert captioner.caption(paths) == list(captions["test"].values())
    assert {path.suffix for path in model_directory.rglob("*") if path.is_file()} == {".json", ".safetensors"}


def test_exported_model_is_independent_of_study_files(tmp_path, weights):
    study = Study(tmp_path).write_dataset(16).check_media().build_text_files()
    file = shutil.copy(weights("resnet18"), tmp_path / "resnet.safetensors")
    study.extract("resnet18", file)
    study.train(tmp_path, epochs=30)
    study.export(tmp_path).rename(tmp_path / "model")
    paths = sorted(study.media.iterdir())
    before = capmake.load(tmp_path / "model").caption(paths)
    study.build_text_files(threshold=9).extract("resnet18", file, size=64)
    assert capmake.load(tmp_path / "model").caption(paths) == before
    file.unlink()
    assert capmake.load((tmp_path / "model").rename(tmp_path / "moved")).caption(paths) == before
    shutil.copy(weights("resnet50"), next((tmp_path / "moved").rename(tmp_path / "model").rglob(file.name)))
    with pytest.raises(CapmakeError, match=r"resnet\.safetensors is corrupt"):
        capmake.load(tmp_path / "model").caption(paths)


def test_load_rejects_other_directory_and_newer_format(exported, tmp_path):
    with pytest.raises(CapmakeError, match="not a model directory"):
        capmake.load(tmp_path)
    description = shutil.copytree(exported[0], tmp_path / "newer") / "model.json"
    description.write_text(json.dumps(read_json(description) | {"format": 99}))
    with pytest.raises(CapmakeError, match="format version 99"):
        capmake.load(tmp_path / "newer")


@pytest.fixture(scope="module")
def members(study_with_features, tmp_path_factory):
    """Export an attention LSTM on both encoders, and a Transformer on the second expected."""
    output_directory = tmp_path_factory.mktemp("members")
    videos = Study(study_with_features.directory)
    videos.features = study_with_features.features[1:]
    study_with_features.train(output_directory, "attention", model=SMALL_MODELS["attention_lstm"], epochs=15)
    videos.train(output_directory, "transformer", model=SMALL_MODELS["transformer"], epochs=3, max_words=9)
    return [videos.export(output_directory, "transformer"), study_with_features.export(output_directory, "attention")]


@pytest.fixture(scope="module")
def files(study_with_features):
    return list(load_split(study_with_features.index, study_with_features.captions, "test").items["path"])


def test_exported_ensemble_captions_media_like_caption_stage(study_with_features, members, files, tmp_path):
    ensemble = EnsembleConfig(members=[], weights=[1, 3])
    model_directory = tmp_path / "ensemble"
    export_ensemble(
        members, ensemble, DecodingConfig(search="beam", beam=4, n_best=3, precision="fp32"), [], model_directory
    )
    caption_splits(
        model_directory,
        study_with_features.index,
        study_with_features.captions,
        study_with_features.features,
        [tmp_path / "test.json"],
        tmp_path / "used.json",
    )
    assert read_json(tmp_path / "used.json")["precision"] == "fp32"
    rows = read_json(tmp_path / "test.json")
    description = read_json(model_directory / "model.json")
    assert [(member["name"], member["weight"]) for member in description["members"]] == [
        ("transformer", 0.25),
        ("attention", 0.75),
    ]
    assert (len(description["encoders"]), description["max_words"]) == (2, 20)
    for row, candidates in zip(rows, capmake.load(model_directory).candidates(files), strict=True):
        assert row["caption"] == candidates[0].caption
        assert row["n_best"] == [
            {"caption": text, "score": pytest.approx(score, abs=1e-3)} for text, score in candidates
        ]
        assert len(candidates) == 3
    expected = capmake.load(*members, weights=[1, 3]).caption(files, precision="fp32")
    assert capmake.load(model_directory).caption(files, search="greedy", forbid=[]) == expected


def test_ensemble_with_duplicate_or_zero_weight_member_equals_single_model(members, files):
    expected = capmake.load(members[1]).caption(files, search="beam")
    assert capmake.load(members[1], members[1]).caption(files, search="beam") == expected
    assert capmake.load(*members, weights=[0, 1]).caption(files, search="beam") == expected
    assert capmake.load(*members, weights=[1, 0]).caption(files, search="beam") != expected


def test_ensemble_rejects_different_vocabularies_and_invalid_weights(members, tmp_path):
    model = ModelDirectory.read(members[0])
    other = tmp_path / "other"
    *words, first, second = model.member_files[0].vocabulary.to_dict()[UNKNOWN_ID + 1 :]
    replace(
        model, member_files=[model.member_files[0]._replace(vocabulary=WordTokenizer([*words, second, first]))]
    ).write(other)
    with pytest.raises(CapmakeError, match="have different vocabularies"):
        capmake.load(members[0], other).build_caption_generator()
    for weights in ([1], [0, 0], [2, -1]):
        with pytest.raises(CapmakeError, match="weights"):
            capmake.load(*members, weights=weights)


def test_weight_sweep_scores_trials_on_validation_and_export_uses_best(study_with_features, members, tmp_path):
    trials = [EnsembleConfig(members=[], weights=weights) for weights in ([1, 0], [0, 1])]
    decoding = DecodingConfig(search="beam")
    inputs = [members, study_with_features.index, study_with_features.captions, study_with_features.features]
    sweep_weights("mix", trials, decoding, *inputs, tmp_path / "mix.json")
    val = load_split(study_with_features.index, study_with_features.captions, "val")
    references = dict(enumerate(val.references))
    scores = []
    for member in members:
        captions = capmake.load(member).caption(list(val.items["path"]), **decoding.to_dict())
        scores.append(capmake.score(references, dict(enumerate(captions)), ["cider_d"])["cider_d"])
    assert [trial["score"] for trial in read_json(tmp_path / "mix.json")["arms"]] == pytest.approx(scores)
    assert scores[1] > scores[0]
    export_ensemble(members, trials[0], decoding, [tmp_path / "mix.json"], tmp_path / "best")
    assert [member["weight"] for member in read_json(tmp_path / "best/model.json")["members"]] == [0, 1]


def test_caption_features_rejects_invalid_shapes_and_settings(members):
    captioner = capmake.load(members[0])
    assert len(captioner.caption_features([[np.ones((3, 2048))]])) == 1
    for item in (np.ones((3, 2048)), [np.ones((3, 7))], [np.ones((0, 2048))]):
        with pytest.raises(CapmakeError, match=r"array for each dim in \[2048\]"):
            captioner.caption_features([item])
    with pytest.raises(CapmakeError, match="`top_p` needs `search: sample`"):
        captioner.caption_features([], top_p=0.5)
