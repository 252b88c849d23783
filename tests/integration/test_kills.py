"""Test that a workflow resumes to identical outputs after SIGKILL at seeded random times in every stage."""

import os
import random
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest
from workflows import SMALL_STUDY, build_command, run_snakemake, write_study

from capmake.utils.files import read_json

CONFIG = f"""{SMALL_STUDY.replace("epochs: 3", "epochs: 12")}
  scst: {{start: xe, objective: scst, epochs: 6, stopping: false}}
checkpoints: {{minutes: 0.0005}}
"""
JOBS = ["manifest", "media", "weights/small", "features/small", "vocabulary", "frequencies", "train/xe", "train/scst"]
JOBS += ["export/xe", "export/scst", "caption/xe", "caption/scst", "score", "report"]
KILL_COUNTS = dict.fromkeys(JOBS, 2) | {"train/xe": 8, "train/scst": 6}


def read_outputs(results):
    paths = [
        *results.glob("models/*/weights-0.safetensors"),
        *results.glob("captions/*/*.json"),
        results / "scores.csv",
    ]
    outputs = {path.relative_to(results): path.read_bytes() for path in paths}
    for path in results.glob("training/*.json"):
        history = read_json(path)["history"]
        outputs[path.name] = [(row["epoch"], row.get("train_loss"), row["val_loss"]) for row in history]
    return outputs


def get_mtime(path):
    with suppress(FileNotFoundError):
        return path.stat().st_mtime
    return 0


def find_started_job(log_directory, remaining_kills, start_time):
    """Return the first job with `remaining_kills` whose log was modified after `start_time`, or None."""
    for job, kill_count in remaining_kills.items():
        if kill_count and get_mtime(log_directory / f"{job}.log") > start_time:
            return job
    return None


def wait_for_checkpoint(workflow, results_directory):
    """Block until a training run saves a checkpoint or the `workflow` process exits."""
    start_time = time.time()
    while workflow.poll() is None:
        checkpoint_paths = results_directory.glob("runs/*/state.pt")
        if max(map(get_mtime, checkpoint_paths), default=0) >= start_time:
            return
        time.sleep(0.002)


def kill_process_tree(pid):
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)


def start_and_kill_workflow(study, remaining_kills, job_seconds, rng):
    """Start the workflow and kill it during the first job with `remaining_kills`.

    Return the name of that job, or None if the workflow exited first.
    """
    start_time = time.time()
    command = build_command(study.directory, "--cores", "1")
    workflow = subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True)
    while True:
        job = find_started_job(study.results / "logs", remaining_kills, start_time)
        if job is not None:
            break
        if workflow.poll() is not None:
            assert workflow.returncode == 0
            return None
        time.sleep(0.002)
    if job.startswith("train/"):
        # Imports dominate a short training job, so the random delay starts at the next checkpoint.
        wait_for_checkpoint(workflow, study.results)
    time.sleep(rng.uniform(0, job_seconds[job]))
    kill_process_tree(workflow.pid)
    if workflow.wait() == -signal.SIGKILL:
        return job
    return None


@pytest.mark.slow
def test_killed_study_matches_uninterrupted_study(tmp_path, weights):
    baseline = write_study(tmp_path / "baseline", CONFIG, weights)
    killed_study = write_study(tmp_path / "killed_study", CONFIG, weights)
    run_snakemake(baseline.directory, "--cores", "1")
    job_seconds = {job: read_json(baseline.results / f"logs/{job}.usage.json")["seconds"] for job in JOBS}
    for name in ("xe", "scst"):
        last_epoch = read_json(baseline.results / f"training/{name}.json")["history"][-1]
        job_seconds[f"train/{name}"] = last_epoch["seconds"]
    remaining_kills = dict(KILL_COUNTS)
    rng = random.Random(0)
    killed_jobs = []
    while True:
        job = start_and_kill_workflow(killed_study, remaining_kills, job_seconds, rng)
        if job is None:
            break
        remaining_kills[job] -= 1
        killed_jobs.append(job)
    print("Killed:", killed_jobs)
    assert len(killed_jobs) >= 30
    assert set(killed_jobs) == set(JOBS)
    assert read_outputs(killed_study.results) == read_outputs(baseline.results)
    assert "Resuming" in (killed_study.results / "logs/train/scst.log").read_text()
