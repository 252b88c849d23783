"""Test a small study end to end through Snakemake, and the jobs that each kind of change reruns."""

import os
import re
import shutil
import time
from contextlib import contextmanager
from itertools import product
from typing import NamedTuple

import pandas as pd
import pytest
from media_files import write_media
from paths import PROJECT
from studies import Study
from workflows import SMALL_STUDY, list_planned_jobs, run_snakemake, write_study

import capmake
from capmake.utils.files import read_json

CONFIG = """
title: Walls
datasets: {walls: {format: csv, captions: captions.csv, media: media}}
encoders: {small: {architecture: resnet18, weights: WEIGHTS, size: 32}}
features: {image: [small]}
vocabulary: {threshold: 2}
metrics: [bleu_4, cider_d]
experiments:
  xe:
    features: image
    model: {embedding: 16, hidden: 32, layers: 1, dropout: 0}
    batch_size: 4
    rate: 0.01
    epochs: 40
  scst: {like: epoch, select: bleu_4}
  both: {members: [xe, scst], decoding: {search: beam, beam: 2}}
sweeps:
  epoch: {start: xe, objective: scst, epochs: 1, vary: {start_epoch: [1, 40]}}
"""
REPORT = {"report"}
SCORE = {"score", *REPORT}
ENSEMBLE = {"export/both", "caption/both", *SCORE}
SCST = {"train/scst", "export/scst", "caption/scst", "caption_start/scst", *ENSEMBLE}
SWEEP = {"train/epoch-1", "train/epoch-40", "sweep/epoch", *SCST}
TRAINING = {"train/xe", "export/xe", "caption/xe", *SWEEP}
ALL_JOBS = {"manifest", "media", "vocabulary", "frequencies", "features/small", *TRAINING}


class StudyWorkflow(NamedTuple):
    study: Study
    project: os.PathLike  # a copy, so that tests can edit the code

    def run(self, *arguments, **options):
        return run_snakemake(self.study.directory, *arguments, project=self.project, **options)

    def list_planned_jobs(self):
        return list_planned_jobs(self.study.directory, project=self.project)


@pytest.fixture(scope="module")
def workflow(tmp_path_factory, weights):
    project = tmp_path_factory.mktemp("project")
    for directory in ("src", "workflow", "profiles", "envs"):
        shutil.copytree(PROJECT / directory, project / directory)
    shutil.copy(PROJECT / "Snakefile", project)
    study = write_study(tmp_path_factory.mktemp("a study's folder"), CONFIG, weights)
    workflow = StudyWorkflow(study, project)
    workflow.run()
    return workflow


@contextmanager
def edit_temporarily(path, old="", new=""):
    """Replace the first `old` with `new` in `path`, and restore the file's content and timestamps on exit.

    With the default arguments the content is unchanged, and the caller modifies the file.
    """
    content = path.read_bytes()
    stat = path.stat()
    assert old.encode() in content
    path.write_bytes(content.replace(old.encode(), new.encode(), 1))
    try:
        yield
    finally:
        path.write_bytes(content)
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


def test_result_files_match_python_api(workflow):
    results = workflow.study.results
    scores = pd.read_csv(results / "scores.csv").set_index(["experiment", "split"])
    assert list(scores.index) == list(product(("xe", "scst", "both"), ("val", "test")))
    captions = {row["image_id"]: row["caption"] for row in read_json(results / "captions/xe/test.json")}
    references = pd.read_csv(workflow.study.table).groupby("file")["caption"].agg(list).to_dict()
    assert list(captions) == ["3.png", "7.mp4", "11.gif", "15.png"]
    api_scores = capmake.score(references, captions, ["bleu_4", "cider_d"])
    assert api_scores == pytest.approx(dict(scores.loc["xe", "test"][:2]))
    assert scores.at[("xe", "test"), "distinct"] == len(set(captions.values())) / 4
    paths = [workflow.study.media / name for name in captions]
    assert capmake.load(results / "models/xe").caption(paths) == list(captions.values())


def test_best_sweep_trial_is_reused_without_retraining(workflow):
    results = workflow.study.results
    assert read_json(results / "sweeps/epoch.json")["value"] == 40
    assert read_json(results / "training/scst.json")["settings"]["start_epoch"] == 40
    assert len(list((results / "runs").iterdir())) == 3


def test_report_omits_sections_without_data(workflow):
    page = (workflow.study.results / "report.html").read_text()
    expected_ids = ["scores", "curves", "sweeps", "distributions", "gains", "gaming", "memory", "samples", "provenance"]
    assert re.findall('<h2 id="(.*?)">', page) == expected_ids
    assert "is generated" not in page


def test_second_invocation_runs_no_job(workflow):
    assert "Nothing to be done" in workflow.run()


@pytest.mark.parametrize(
    ("old", "new", "expected_jobs"),
    [
        ("Walls", "Doors", REPORT),
        ("[bleu_4, cider_d]", "[cider]", SCORE),
        ("beam: 2", "beam: 3", ENSEMBLE),
        ("select: bleu_4", "select: bleu_4, decoding: {search: beam}", SCST),
        ("select: bleu_4", "rate: 0.001", SCST),
        ("objective: scst", "objective: scst, reward: cider", SWEEP),
        ("hidden: 32", "hidden: 33", TRAINING),
        ("threshold: 2", "threshold: 3", {"vocabulary", *TRAINING}),
        ("size: 32", "size: 33", {"weights/small", "features/small", *TRAINING}),
        ("metrics:", "# a comment\nmetrics:", set()),
    ],
)
def test_changed_setting_reruns_dependent_jobs(workflow, old, new, expected_jobs):
    with edit_temporarily(workflow.study.directory / "config.yaml", old, new):
        assert workflow.list_planned_jobs() == expected_jobs


@pytest.mark.parametrize(
    ("file", "expected_jobs"),
    [
        ("report/templates/report.css", REPORT),
        ("metrics/significance.py", SCORE),
        ("models/transformer.py", set()),
        ("utils/state_dict.py", {"weights/small", "features/small", *TRAINING}),
        ("models/lstm.py", TRAINING),
        ("features/networks.py", {"weights/small", "features/small", *TRAINING}),
        ("data/readers/formats.py", ALL_JOBS),
    ],
)
def test_changed_code_reruns_dependent_jobs(workflow, file, expected_jobs):
    path = workflow.project / "src/capmake" / file
    with edit_temporarily(path):
        path.write_text(path.read_text() + "\npass\n")
        assert workflow.list_planned_jobs() == expected_jobs


def test_added_source_comment_reruns_no_job(workflow):
    with edit_temporarily(workflow.project / "src/capmake/models/lstm.py", "\n", "\n# A comment\n"):
        assert workflow.list_planned_jobs() == set()


def test_input_replaced_by_older_file_reruns_consumer(workflow):
    path = workflow.study.results / "scores.csv"
    with edit_temporarily(path):
        os.utime(path, (1e9, 1e9))
        assert "report" in workflow.list_planned_jobs()


def test_changes_are_detected_without_snakemake_metadata(workflow):
    metadata_directory = workflow.study.directory / ".snakemake"
    backup_path = metadata_directory.rename(workflow.study.directory / "aside")
    try:
        assert workflow.list_planned_jobs() == set()
        with edit_temporarily(workflow.study.directory / "config.yaml", "select: bleu_4", "rate: 0.002"):
            assert workflow.list_planned_jobs() == SCST
        with edit_temporarily(workflow.study.media / "0.png"):
            write_media(workflow.study.media / "0.png", 1000)
            assert workflow.list_planned_jobs() == ALL_JOBS
    finally:
        shutil.rmtree(metadata_directory)
        backup_path.rename(metadata_directory)


def test_invalid_config_or_missing_dataset_fails_before_any_job(workflow, tmp_path):
    (tmp_path / "which").symlink_to(shutil.which("which"))  # the Slurm plugin runs `which` on import
    with edit_temporarily(workflow.study.directory / "config.yaml", "epochs: 40", "epoch: 40"):
        assert "experiments.xe: unknown key 'epoch'" in workflow.run(succeeds=False)
    with (
        edit_temporarily(workflow.study.directory / "config.yaml", "[bleu_4, cider_d]", "[spice]"),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("PATH", str(tmp_path))
        assert "SPICE needs" in workflow.run("-n", succeeds=False)
    assert "nowhere/media. Point `data`" in workflow.run("--config", "data=nowhere", succeeds=False)


def test_changed_test_caption_recomputes_no_features_or_weights(workflow):
    def get_stored_mtimes():
        mtimes = {}
        for directory in (workflow.study.store / "features", workflow.study.results / "runs"):
            for path in directory.glob("*/*"):
                if path.name != "lock":
                    mtimes[path] = path.stat().st_mtime_ns
        return mtimes

    original_mtimes = get_stored_mtimes()
    original_scores = (workflow.study.results / "scores.csv").read_text()
    with edit_temporarily(workflow.study.table, "3.png,A red wall.", "3.png,Quite another thing"):
        workflow.run(target="results/scores.csv")
    assert (workflow.study.results / "scores.csv").read_text() != original_scores
    assert get_stored_mtimes() == original_mtimes


def test_copied_study_retrains_when_a_setting_returns_to_an_earlier_value(tmp_path, weights):
    original = write_study(tmp_path / "original", SMALL_STUDY, weights).directory
    config = (original / "config.yaml").read_text()
    list_planned_jobs(original)  # writes the settings file for hidden: 32, which is then older than every output
    (original / "config.yaml").write_text(config.replace("hidden: 32", "hidden: 16"))
    run_snakemake(original, target="results/models/xe")

    copy = shutil.copytree(original, tmp_path / "copy", ignore=shutil.ignore_patterns(".snakemake"))
    shutil.rmtree(original / ".snakemake")
    (original / "config.yaml").write_text(config)
    assert "train/xe" in list_planned_jobs(original)  # the original directory, whose paths are unchanged, also retrains
    future_time = time.time() + 5 * 3600  # simulates an archive extracted in another time zone
    for path in (copy / "results").rglob("*"):
        os.utime(path, (future_time, future_time))
    (copy / "config.yaml").write_text(config)
    run_snakemake(copy, target="results/models/xe")
    assert read_json(copy / "results/models/xe/model.json")["members"][0]["model"]["hidden"] == 32
    assert "Nothing to be done" in run_snakemake(copy, target="results/models/xe")
