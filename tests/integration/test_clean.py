"""Test `capmake clean` and the study lock, which a running workflow holds."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest
from commands import run_command
from workflows import SMALL_STUDY, run_snakemake, write_study

from capmake.artifacts.run_directory import RunDirectory


@pytest.fixture
def run_paths(study_with_features, tmp_path, monkeypatch):
    """Return the directories of a replaced run, the current run, a run removed from the config and a killed run."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.yaml").write_text(SMALL_STUDY + "  killed: {like: xe}")
    results = tmp_path / "results"
    runs = [("xe", 0.1), ("xe", 0.2), ("gone", 0.3), ("killed", 0.4)]
    paths = [study_with_features.train(results, name, epochs=1, rate=rate).folder for name, rate in runs]
    (results / "training").mkdir()
    for name in ("xe.json", "gone.json"):
        (results / name).rename(results / "training" / name)
    return paths


@contextmanager
def hold_study_lock():
    """Hold the study lock in a subprocess, which is killed on exit from the context."""
    script = "from capmake.execution.study_lock import lock_study; lock_study(); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield
        process.kill()


def get_listed_mask(run_paths, listing):
    """Return, for each of `run_paths`, whether its name occurs in `listing`."""
    return [path.name in listing for path in run_paths]


def test_clean_lists_unused_runs_and_deletes_only_with_flag(run_paths, tmp_path):
    stale_path = tmp_path / "results/.old.part"
    recent_path = tmp_path / "results/.new.part"
    for temporary_path in (stale_path, recent_path):
        temporary_path.write_text("half")
    os.utime(stale_path, (0, 0))
    assert get_listed_mask(run_paths, run_command("clean").output) == [True, False, False, False]

    (tmp_path / "config.yaml").write_text(SMALL_STUDY)  # every configured experiment now has a completed run
    listing = run_command("clean").output
    assert get_listed_mask(run_paths, listing) == [True, False, True, True]
    byte_count = sum(path.stat().st_size for path in run_paths[0].iterdir())
    assert f"{byte_count / 1e6:.1f} MB  results/runs" in listing
    assert all(path.exists() for path in [*run_paths, stale_path])

    assert "Deleted" in run_command("clean", "--delete").output
    assert [path.exists() for path in run_paths] == [False, True, False, False]
    assert not stale_path.exists()
    assert recent_path.exists()
    assert [path.name for path in tmp_path.glob("results/training/*")] == ["xe.json"]
    assert "no old runs" in run_command("clean").output


def test_clean_keeps_runs_of_second_config_file(run_paths, tmp_path, weights):
    write_study(tmp_path, SMALL_STUDY, weights)
    (tmp_path / "more.yaml").write_text("experiments: {gone: {like: xe}}")
    config_paths = [tmp_path / "config.yaml", tmp_path / "more.yaml"]
    run_snakemake(tmp_path, "--configfile", *config_paths, target="results/encoders/small.json")
    assert get_listed_mask(run_paths, run_command("clean").output) == [True, False, False, True]


def test_clean_fails_while_workflow_or_job_runs(run_paths):
    with hold_study_lock():
        assert "A workflow is running" in run_command("clean", "--delete", status=1).output
    with RunDirectory(run_paths[0]).acquire_lock():
        assert "A job is training" in run_command("clean", "--delete", status=1).output
    assert all(path.exists() for path in run_paths)


def test_snakemake_lock_is_deleted_only_after_workflow_exits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lock = tmp_path / ".snakemake/locks/0.output.lock"
    with hold_study_lock():
        lock.parent.mkdir()
        lock.touch()
        with hold_study_lock():
            assert lock.exists()
    with hold_study_lock():
        assert not lock.exists()
