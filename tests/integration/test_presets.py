"""The presets and the demo: their planned jobs, and whole runs with small models and data."""

import json

import numpy as np
import pandas as pd
import pytest
import yaml
from media_files import COLORS, write_media
from model_files import write_bottom_up
from studies import SMALL_MODELS
from workflows import list_planned_jobs, run_snakemake

import capmake
from capmake.config.metric_names import DEFAULT_METRICS
from capmake.errors import CapmakeError
from capmake.metrics.caption_statistics import CaptionStatistics
from capmake.utils.files import read_json


@pytest.fixture
def thesis_data(tmp_path):
    """Write four items in each of the layouts that the thesis preset expects, and return their directory."""
    data = tmp_path / "data"
    seeds = iter(range(100))
    images = [{"id": 40 + n, "file_name": f"COCO_train2014_{40 + n:012}.jpg"} for n in range(4)]
    annotations = [{"image_id": 40 + n, "caption": f"A {COLORS[n]} wall.\n"} for n in range(4) for _ in range(5)]
    texts = {
        "coco/annotations/captions_train2014.json": json.dumps({"images": images, "annotations": annotations}),
        "tgif/tgif-v1.0.tsv": "".join(f"https://t.example/{n}/t_{n}.gif\ta wall flickers\n" for n in range(4)),
    }
    for n, color in enumerate(COLORS):
        names = [f"coco/train2014/{images[n]['file_name']}", f"tgif/gifs/t_{n}.gif"]
        for name in [*names, f"trecvid2017/videos/{n}.mp4", f"trecvid2018/videos/{n}.mp4"]:
            write_media(data / name, next(seeds), color)
    for year in (2017, 2018):
        texts[f"trecvid{year}/references.txt"] = "".join(f"{n} A {COLORS[n]} wall\n{n} Some paint\n" for n in range(4))
    for name, text in texts.items():
        (data / name).parent.mkdir(exist_ok=True)
        (data / name).write_text(text)
    return data


def run_preset(tmp_path, preset, overrides):
    """Run `preset` with `overrides` on the data in `tmp_path`, and return the results directory."""
    overrides_path = tmp_path / "overrides.yaml"
    overrides_path.write_text(yaml.safe_dump(overrides | {"data": str(tmp_path / "data")}))
    run_snakemake(tmp_path / "study", "--configfile", f"presets/{preset}.yaml", overrides_path)
    return tmp_path / "study/results"


def get_job_names(jobs, rule):
    return {job.removeprefix(f"{rule}/") for job in jobs if job.startswith(f"{rule}/")}


def test_thesis_preset_plans_its_jobs_and_no_demo_jobs(tmp_path, thesis_data):
    jobs = list_planned_jobs(
        tmp_path / "study", "--configfile", "presets/thesis.yaml", "--config", f"data={thesis_data}"
    )
    assert get_job_names(jobs, "features") == {"resnet101", "resnet152", "i3d"}
    assert (len(get_job_names(jobs, "train")), len(get_job_names(jobs, "caption"))) == (2 + 2 + 12 + 9, 9)
    assert "generate" not in jobs


@pytest.mark.slow
def test_thesis_preset_runs_with_small_models(tmp_path, thesis_data, weights):
    files = {"resnet101": "resnet101", "resnet152": "resnet152", "i3d": "i3d_r50"}
    overrides = {
        "encoders": {name: {"weights": str(weights(file)), "size": 32, "stride": 32} for name, file in files.items()},
        "experiments": {
            "xe": {"model": {"embedding": 8, "hidden": 16}, "epochs": 2},
            "scst_cider": {"last_epoch": 3},
            "scst_cider_d": {"last_epoch": 4},
            "scst_video": {"seeds": [0, 1]},
        },
        "sweeps": {
            "clip": {"start_epoch": 2, "last_epoch": 3},
            "initial_epoch": {"epochs": 1, "vary": {"start_epoch": [1, 2]}},
        },
    }
    results = run_preset(tmp_path, "thesis", overrides)

    scores = pd.read_csv(results / "scores.csv")
    assert list(scores.columns) == ["experiment", "split", *DEFAULT_METRICS, *CaptionStatistics._fields]
    assert len(scores.dropna()) == 12
    assert "flickers" not in read_json(results / "vocabulary.json")
    assert 'id="stopping-table"' in (results / "report.html").read_text()
    (model,) = read_json(results / "models/scst_video/model.json")["members"]
    assert model["feature_dims"] == [2048, 2048]
    for sweep in map(read_json, (results / "sweeps").iterdir()):
        assert model["training"]["settings"][sweep["setting"]] == sweep["value"]


@pytest.mark.slow
def test_challenge_preset_runs_with_small_models(tmp_path, weights):
    files = {"train": "Train_GCC-training.tsv", "val": "Validation_GCC-1.1.0-Validation.tsv"}
    for seed, (split_name, name) in enumerate(files.items()):
        for row in (0, 1, 2, 3, 5, 6):  # the link of row 4 is dead
            write_media(tmp_path / f"data/{split_name}/{row}.jpg", 10 * seed + row, COLORS[row % 4])
        lines = [f'a "{COLORS[row % 4]} wall .\thttps://t.example/{row}/image.jpg\n' for row in range(7)]
        (tmp_path / "data" / name).write_text("".join(lines))
    encoder = {"weights": str(weights("resnet101")), "size": 64, "detector": str(weights("detr")), "detector_size": 64}
    short_schedule = {"epochs": 2, "drop_worst_after": 1}
    experiments = {
        "lstm": short_schedule | {"model": SMALL_MODELS["attention_lstm"]},
        "base": short_schedule | {"model": SMALL_MODELS["transformer"]},
        "huge": short_schedule | {"model": {"hidden": 32, "feedforward": 32}},
        "lstm_rl": {"epochs": 1},
    }
    overrides = {"encoders": {"regions": encoder}, "experiments": experiments, "vocabulary": {"threshold": 1}}
    results = run_preset(tmp_path, "challenge", overrides | {"metrics": ["cider_d"]})

    assert len(pd.read_csv(results / "scores.csv").dropna()) == 2 * 10
    assert len(read_json(results / "sweeps/weights.json")["arms"]) == 5
    assert pd.read_parquet(results / "dropped/lstm.parquet")["dropped"].tolist() == [1, 1, 0, 0, 0, 0]
    assert '<h2 id="dropped">' in (results / "report.html").read_text()
    captions = read_json(results / "captions/ensemble_ce/test.json")
    assert [row["image_id"] for row in captions] == ["1", "3", "5"]
    ensemble = capmake.load(results / "models/ensemble_ce")
    assert len(ensemble.members) == 5
    assert ensemble.caption([tmp_path / f"data/val/{row}.jpg" for row in (1, 3, 5)]) == [
        row["caption"] for row in captions
    ]


@pytest.mark.slow
def test_coco_preset_runs_with_small_models_and_no_images(tmp_path):
    splits = ["train", "restval", "val", "test"]
    images = [
        {"filepath": "val2014", "filename": f"COCO_val2014_{n:012}.jpg", "cocoid": n, "split": splits[n % 4]}
        | {"sentences": [{"raw": f"A {COLORS[n // 4]} wall."}] * 5}
        for n in range(12)
    ]
    features = {n: np.random.default_rng(n).random((10 + n, 2048)) for n in range(12)}
    for shard_index, pattern in enumerate(["train_{}.0", "train_{}.1", "val_{}", "test_{}"]):
        name = pattern.format("resnet101_faster_rcnn_genome.tsv")
        write_bottom_up(
            tmp_path / f"data/trainval/karpathy_{name}", {n: features[n] for n in range(shard_index, 12, 4)}
        )
    (tmp_path / "data/dataset_coco.json").write_text(json.dumps({"images": images}))
    experiments = {name: {"epochs": 1} for name in ("attention_scst", "transformer_scst")}
    experiments |= {"attention": {"epochs": 1, "model": SMALL_MODELS["attention_lstm"]}}
    experiments |= {"transformer": {"epochs": 1, "model": SMALL_MODELS["transformer"]}}
    results = run_preset(tmp_path, "coco", {"experiments": experiments, "metrics": ["cider_d"]})

    assert len(pd.read_csv(results / "scores.csv").dropna()) == 2 * 6
    assert read_json(results / "manifest/summary.json")["coco"]["splits"]["train"] == {"items": 6, "captions": 30}
    captions = {row["image_id"]: row["caption"] for row in read_json(results / "captions/transformer_scst/test.json")}
    model = capmake.load(results / "models/transformer_scst")
    assert dict(zip((3, 7, 11), model.caption_features([features[n]] for n in (3, 7, 11)), strict=True)) == captions
    with pytest.raises(CapmakeError, match="trained on imported features"):
        model.caption([write_media(tmp_path / "a.png", 0)])


@pytest.mark.parametrize(
    ("preset", "extra_experiments"),
    [("flickr8k", {"ensemble_ce", "ensemble_rl"}), ("msrvtt", {"scst_video", "scst_frames"})],
)
def test_study_preset_plans_its_experiments_and_sweeps(tmp_path, shared, preset, extra_experiments):
    arguments = ["--configfile", f"presets/{preset}-study.yaml", "--config", f"data={shared / 'data' / preset}"]
    jobs = list_planned_jobs(tmp_path, *arguments)
    assert get_job_names(jobs, "caption") >= {"xe", "scst_cider", "scst_cider_d", *extra_experiments}
    assert get_job_names(jobs, "sweep") >= {"clip", "decay", "initial_epoch"}


def test_default_config_is_demo(tmp_path):
    assert {"generate", "train/scst_video", "export/ensemble", "report"} < list_planned_jobs(tmp_path)


@pytest.mark.slow
def test_demo_learns_and_second_run_has_no_jobs(tmp_path):
    run_snakemake(tmp_path)
    scores = pd.read_csv(tmp_path / "results/scores.csv").query("split == 'test'").set_index("experiment")
    assert scores["cider_d"].min() > 1.5
    assert "is generated" in (tmp_path / "results/report.html").read_text()
    assert "Nothing to be done" in run_snakemake(tmp_path)
