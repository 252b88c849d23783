"""The report of a small study with hostile text, as files and in headless Chromium."""

import re
import shutil
import struct
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import yaml
from playwright.sync_api import sync_playwright
from studies import SMALL_MODELS, Study, write_csv
from tensorboardX.proto.event_pb2 import Event
from workflows import run_snakemake

import capmake
from capmake.artifacts.model_directory import ModelDirectory
from capmake.registry import METRICS
from capmake.stages.report import write_report
from capmake.utils.files import read_json, write_json

HOSTILE = "<img src=x onerror=alert(1)>"
MARKUP = "</script><b>&amp;"


@pytest.fixture(scope="module")
def config(weights):
    xe = {"features": "image", "model": SMALL_MODELS["transformer"], "batch_size": 4, "rate": 0.01, "epochs": 12}
    return {
        "title": HOSTILE,
        "datasets": {"walls": {"format": "csv", "captions": "captions.csv", "media": "media"}},
        "encoders": {
            "small": {
                "architecture": "resnet18",
                "weights": str(weights("resnet18")),
                "size": 64,
                "tokens": "grid",
                "grid": 2,
            }
        },
        "features": {"image": "small"},
        "vocabulary": {"threshold": 1},
        "metrics": ["bleu_4", "cider_d"],
        "published": {"=Theirs_1": {"scores": {"cider_d": 0.5}, "source": MARKUP}},
        "experiments": {
            "xe": xe | {"drop_worst": 0.2},
            "scst": {"start": "xe", "objective": "scst", "start_epoch": 2, "rate": 0.1, "epochs": 2, "stopping": False},
        },
    }


@pytest.fixture(scope="module")
def results(tmp_path_factory, config):
    study = Study(tmp_path_factory.mktemp("reported")).write_dataset(48, ["png", "mp4", "png"])
    (study.media / "3.png").rename(study.media / f"{HOSTILE}.png")
    shutil.copy(study.media / "2.png", study.media / "0.png")
    rows = []
    for filename, *columns in study.rows:
        if filename == "3.png":
            filename = f"{HOSTILE}.png"
        rows.append((filename, *columns))
    write_csv(study.table, rows)
    (study.directory / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    run_snakemake(study.directory)
    return study.results


@pytest.fixture(scope="module")
def chromium():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_report(chromium):
    """Return a function that opens a report at phone width. Any request, dialog or error fails the test."""
    page = chromium.new_page(viewport={"width": 375, "height": 700})
    events = []

    def record_external_request(request):
        if not request.url.endswith("/report.html"):
            events.append(request.url)

    page.on("request", record_external_request)
    for kind in ("console", "pageerror", "dialog"):
        page.on(kind, lambda event: events.append(event))

    def open_page(results):
        page.goto((results / "report.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        return page

    yield open_page
    page.close()
    assert events == []


@pytest.fixture
def results_copy(results, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(results, tmp_path / "results", ignore=shutil.ignore_patterns("runs", "store"))


def replicate_xe_rows(table, experiment_names):
    rows = table.query("experiment == 'xe'")
    return pd.concat(rows.assign(experiment=name) for name in experiment_names)


def read_table(results, name):
    return pd.read_csv(results / f"tables/{name}.csv").set_index("Experiment")


def test_tables_match_scoring_api(results):
    files = [results / f"{name}.json" for name in ("starts/scst", "captions/scst/test", "captions/xe/test")]
    comparison = capmake.compare(results.parent / "captions.csv", files, ["cider_d"])
    start, scst, xe = comparison.systems
    test = read_table(results, "test")
    assert list(test["CIDEr-D"][:2]) == pytest.approx([xe.scores["cider_d"], scst.scores["cider_d"]])
    assert list(test.loc["xe", ["CIDEr-D low", "CIDEr-D high"]]) == pytest.approx(xe.intervals["cider_d"], rel=0.1)
    assert read_table(results, "against_start").at["scst", "CIDEr-D"] == pytest.approx(comparison.differences[0].lead)
    differences = scst.items["cider_d"] - start.items["cider_d"]
    assert list(read_table(results, "wins")["CIDEr-D"]) == pytest.approx(
        [(differences > 1e-3).mean(), (differences < -1e-3).mean()]
    )
    references = pd.read_csv(results.parent / "captions.csv").query("split == 'test'").groupby("file")["caption"]
    reference_lists = references.agg(list)
    first_references = reference_lists.str[0].to_dict()
    other_references = reference_lists.str[1:].to_dict()
    human_scores = capmake.score(other_references, first_references, "cider_d")
    assert test.at["Human", "CIDEr-D"] == pytest.approx(human_scores["cider_d"])
    *precisions, penalty = read_table(results, "bleu_parts").loc["xe"]
    assert np.prod(precisions) ** 0.25 * penalty == pytest.approx(test.at["xe", "BLEU-4"], abs=1e-3)


def test_start_captions_use_start_epoch_not_exported_epoch(results, tmp_path):
    model_directory = tmp_path / "model"
    model = ModelDirectory.read(results / "models/xe")
    (weights,) = (results.parent / read_json(results / "training/xe.json")["folder"]).glob("epoch-002.*")
    replace(model, member_files=[model.member_files[0]._replace(weights=weights)]).write(model_directory)
    rows = read_json(results / "starts/scst.json")
    assert rows != read_json(results / "captions/xe/test.json")
    files = [results.parent / "media" / row["image_id"] for row in rows]
    assert capmake.load(model_directory).caption(files) == [row["caption"] for row in rows]
    assert read_table(results, "against_start").at["scst", "Start"] == "xe at epoch 2"


def test_deleted_figure_is_rebuilt_as_target(results):
    figure = results / "figures/curve_cider_d.svg"
    content = figure.read_text()
    figure.unlink()
    run_snakemake(results.parent, target="results/figures/curve_cider_d.svg")
    assert figure.read_text() == content


def test_tensorboard_has_every_epoch(results):
    data = next((results / "tensorboard/xe").iterdir()).read_bytes()
    points = {}
    while data:  # a record is its length, a checksum, the event, and a checksum
        (size,) = struct.unpack("<Q", data[:8])
        event = Event.FromString(data[12 : 12 + size])
        data = data[16 + size :]
        points.update((event.step, value.simple_value) for value in event.summary.value if value.tag == "val_loss")
    history = read_json(results / "training/xe.json")["history"]
    assert points == pytest.approx({row["epoch"]: row["val_loss"] for row in history})


def test_findings_name_best_model_and_warnings(open_report, results_copy, config):
    scores = pd.read_csv(results_copy / "scores.csv").assign(repeating=0.0, bad_endings=0.0, distinct=1.0)
    best = scores.set_index("experiment").query("split == 'val'")["cider_d"].idxmax()
    scores.loc[scores["experiment"] == "scst", ["repeating", "distinct"]] = 0.5, 0.05
    scores.to_csv(results_copy / "scores.csv", index=False)
    write_report(config, results_copy / "report.html", results_copy / "exhibits.zip")
    text = open_report(results_copy).inner_text("#findings")
    score = read_table(results_copy, "test")["CIDEr-D"][best]
    assert f"“{best}” has the best validation score. On 12 test items it scores CIDEr-D {score:.3f}" in text
    assert "Many captions repeat a phrase in scst (50%), compared with 0%" in text
    assert "Few captions are distinct in scst (5%), compared with" in text
    assert "Excluded 1 file from training for duplicating a validation or test file: 0.png" in text
    assert "end badly" not in text


def test_findings_report_validation_gaming_and_exported_start(open_report, results_copy, config):
    scores = pd.read_csv(results_copy / "scores.csv").assign(repeating=0.0, bad_endings=0.0, distinct=1.0)
    scores.to_csv(results_copy / "scores.csv", index=False)
    record = read_json(results_copy / "training/scst.json")

    def render_findings(verdict, enabled):
        history = [row | {"repeating": 0.9, "cider_d": index} for index, row in enumerate(record["history"])]
        history[0]["repeating"] = 0.0
        record["settings"]["stopping"]["enabled"] = enabled
        write_json(results_copy / "training/scst.json", record | {"history": history, "verdict": verdict})
        write_report(config, results_copy / "report.html", results_copy / "exhibits.zip")
        return open_report(results_copy).inner_text("#findings")

    assert "Many greedy validation captions repeat a phrase in scst (90%)" in render_findings({}, False)
    text = render_findings({"faults": {3: "odd", 4: "only 3 words are in use"}, "stop": 4}, True)
    assert "scst at epoch 4 (only 3 words are in use)" in text
    assert "which were exported, in scst." in text
    assert "No evidence of" not in text
    assert "Many" not in text
    assert read_table(results_copy, "test").at["scst", "Trained by"].endswith("kept its start")


def test_table_sorts_by_keyboard(open_report, results):
    page = open_report(results)
    expected = list(read_table(results, "test")["CIDEr-D"].sort_values().index)
    page.locator("#test-table").get_by_role("button", name="CIDEr-D").focus()
    for order in (expected[::-1], expected):
        page.keyboard.press("Enter")
        assert page.locator("#test-table tbody th").all_inner_texts() == order


def test_sample_browser_searches_sorts_and_shows_attention(open_report, results):
    page = open_report(results)
    scores = pd.read_parquet(results / "item_scores.parquet").query("split == 'test'")
    by_id = scores.pivot(index="id", columns="experiment", values="cider_d").round(3)
    keys = {"best": -by_id["xe"], "worst": by_id["xe"], "disagreement": by_id.min(axis=1) - by_id.max(axis=1)}
    for order, key in keys.items():
        page.select_option("[name=order]", order)
        assert list(key[page.locator(".sample figcaption").all_inner_texts()]) == pytest.approx(sorted(key)[:8])
    page.click("#more")
    assert page.locator(".sample").count() == 12
    page.fill("[name=query]", "NUMBER 11")
    assert page.locator(".sample figcaption").all_inner_texts() == ["11.png"]
    assert page.locator(".sample canvas").is_hidden()
    page.locator(".sample .word").first.focus()
    assert page.locator(".sample canvas").is_visible()


def test_markup_in_user_text_is_escaped(open_report, results_copy, config):
    scores = pd.read_parquet(results_copy / "item_scores.parquet")
    scores.assign(caption=MARKUP + HOSTILE).to_parquet(results_copy / "item_scores.parquet")
    write_json(results_copy / "looks/xe.json", {"tokens": "grid", "crop": False, "items": {0: [(HOSTILE, "0909")]}})
    write_json(results_copy / "looks/scst.json", {"tokens": "grid", "crop": False, "items": {}})
    write_report(config, results_copy / "report.html", results_copy / "exhibits.zip")
    page = open_report(results_copy)
    page.fill("[name=query]", "onerror=alert(1)>.png")
    assert page.locator(".sample :is(figcaption, .caption)").all_inner_texts() == [
        f"{HOSTILE}.png",
        HOSTILE,
        MARKUP + HOSTILE,
    ]
    assert page.title() == page.inner_text("h1") == HOSTILE
    assert f"Published: =Theirs_1\t{MARKUP}" in page.inner_text("#test-table")


@pytest.mark.parametrize("count", [1, pytest.param(40, marks=pytest.mark.slow)])
def test_charts_have_distinct_colors_for_any_experiment_count(open_report, results_copy, config, count):
    names = [f"model_{index}" for index in range(count)]
    comparisons = read_json(results_copy / "comparisons.json")
    for name in names:
        shutil.copytree(results_copy / "models/xe", results_copy / "models" / name)
        for file in ("training/{}.json", "decoded/{}.json", "looks/{}.json", "dropped/{}.parquet"):
            shutil.copy(results_copy / file.format("xe"), results_copy / file.format(name))
    scores_path = results_copy / "scores.csv"
    replicate_xe_rows(pd.read_csv(scores_path), names).to_csv(scores_path, index=False)
    item_scores_path = results_copy / "item_scores.parquet"
    replicate_xe_rows(pd.read_parquet(item_scores_path), names).to_parquet(item_scores_path, index=False)
    for key in ("scores", "bleu_parts"):
        comparisons[key] = dict.fromkeys(names, comparisons[key]["xe"])
    write_json(
        results_copy / "comparisons.json", comparisons | {"best": names[0], "against_start": [], "against_best": []}
    )
    (results_copy / "tables/user.csv").write_text("kept")
    experiments = dict.fromkeys(names, config["experiments"]["xe"])
    write_report(config | {"experiments": experiments}, results_copy / "report.html", results_copy / "exhibits.zip")
    assert open_report(results_copy).locator("#validation-table tbody tr").count() == count
    color_count = 0
    for path in results_copy.glob("figures/curve_cider_d*.svg"):
        colors = re.findall(r"stroke: (#\w+); stroke-width: 1.6", path.read_text())
        color_count += len(set(colors))
    assert color_count == count
    assert [(results_copy / f"tables/{name}.csv").exists() for name in ("wins", "user")] == [False, True]


def test_plugin_metric_label_and_negative_scores_are_shown(results_copy, config, monkeypatch):
    label = "Gain $_$"
    METRICS.list_names()
    monkeypatch.setattr(METRICS, "_components", dict(METRICS._components))
    METRICS.register("gain", METRICS.get_component("bleu_4").target, label=label)
    for name in ("scores.csv", "comparisons.json"):
        path = results_copy / name
        path.write_text(path.read_text().replace("bleu_4", "gain"))
    write_json(results_copy / "comparisons.json", read_json(results_copy / "comparisons.json") | {"headline": "gain"})
    pd.read_parquet(results_copy / "item_scores.parquet").assign(gain=-2.0).to_parquet(
        results_copy / "item_scores.parquet"
    )
    write_report(config | {"metrics": ["gain", "cider_d"]}, results_copy / "report.html", results_copy / "exhibits.zip")
    assert read_table(results_copy, "validation").columns[0] == label
    assert f"it scores {label}" in (results_copy / "report.html").read_text()
    assert "\N{MINUS SIGN}2.0" in (results_copy / "figures/items_gain.svg").read_text()
