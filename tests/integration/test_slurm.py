"""Test the Slurm profile on a single-node Slurm cluster in an isolated network namespace.

As a script, this file starts the workflow and cancels its training job once.
"""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from fake_gpus import SKIP_CUDA_CHECK
from paths import PROJECT
from slurm import build_isolated_command
from workflows import SMALL_STUDY, run_snakemake, write_study

from capmake.utils.files import read_json

EPOCH_COUNT = 40
RUN_COMMAND = [sys.executable, "-m", "capmake", "run", "--profile", "slurm", "--slurm-status-command", "squeue"]
RUN_COMMAND += ["--slurm-init-seconds-before-status-checks", "1", "--seconds-between-status-checks", "1"]
RUN_COMMAND += ["--slurm-no-account", "--slurm-keep-successful-logs"]
RECORD_VISIBLE_DEVICES = """
import os
if "SLURM_STEP_ID" in os.environ:
    with open("results/visible_devices.txt", "a") as file:
        print(os.getenv("CUDA_VISIBLE_DEVICES"), file=file)
"""

pytestmark = [
    pytest.mark.slurm,
    pytest.mark.skipif(
        os.geteuid() != 0 or not shutil.which("slurmctld", path="/usr/sbin"),
        reason="needs root, and Debian's slurm-wlm, munge and iproute2",
    ),
]


@pytest.fixture(autouse=True)
def skip_cuda_check(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(SKIP_CUDA_CHECK + RECORD_VISIBLE_DEVICES)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


def run_workflow_and_cancel_training():
    """Run the workflow, cancel its Slurm jobs after epoch 2, and return the workflow's exit status."""
    workflow = subprocess.Popen(RUN_COMMAND)
    while workflow.poll() is None and not list(Path().glob("results/runs/*/captions-002.json")):
        time.sleep(0.02)
    subprocess.run(["scancel", "--partition", "main"], check=True)
    return workflow.wait()


def test_canceled_training_job_is_resubmitted_and_resumes(tmp_path_factory, weights, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(PROJECT / "tests/support"), prepend=os.pathsep)  # this file runs as a program
    config = SMALL_STUDY.replace("epochs: 3", f"epochs: {EPOCH_COUNT}")
    study = write_study(tmp_path_factory.mktemp("study"), config, weights)
    cluster = tmp_path_factory.mktemp("slurm")
    command = build_isolated_command(cluster, sys.executable, __file__)
    process = subprocess.run(command, cwd=study.directory, capture_output=True, text=True, timeout=1200)
    assert process.returncode == 0, process.stdout + process.stderr[-6000:]

    log_directory = study.results / "logs/cluster"
    submitted_rules = sorted(path.relative_to(log_directory).parts[0] for path in log_directory.glob("**/*.log"))
    expected_rules = ["caption", "features", "frequencies", "manifest", "media", "score", "train", "train"]
    assert submitted_rules == [f"rule_{rule}" for rule in expected_rules]

    training_log_paths = sorted(log_directory.glob("rule_train/*/*"), key=lambda path: int(path.stem))
    canceled_log, resumed_log = (path.read_text() for path in training_log_paths)
    assert "CANCELLED" in canceled_log
    assert "xe received SIGTERM or SIGINT, and is saved" in canceled_log
    resume_match = re.search(r"^Resuming xe after step \d+ of epoch (\d+)", resumed_log, re.M)
    assert 2 <= int(resume_match[1]) < EPOCH_COUNT
    memory_requests = re.findall(r"Tres=\S*mem=(\w+)\S*", (cluster / "jobs.txt").read_text())
    assert {"12000M", "24000M"} <= set(memory_requests)
    history = read_json(study.results / "training/xe.json")["history"]
    assert [row["epoch"] for row in history] == [*range(1, EPOCH_COUNT + 1)]
    assert "Nothing to be done" in run_snakemake(study.directory)


def test_zero_gpu_resource_requests_no_gpu(tmp_path_factory, weights):
    study = write_study(tmp_path_factory.mktemp("study"), SMALL_STUDY, weights)
    cluster = tmp_path_factory.mktemp("slurm")
    run_snakemake(study.directory, target="results/media/index.parquet")
    command = build_isolated_command(
        cluster, *RUN_COMMAND, "results/features/small.h5", "--retries", "0", "--resources", "gpu=0"
    )
    process = subprocess.run(command, cwd=study.directory, capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stderr[-6000:]
    (log_path,) = study.results.glob("logs/cluster/rule_features/*/*.log")
    log = log_path.read_text()
    assert "gpu=0" in log
    assert "gpu=1" not in log


def test_gres_only_site_rejects_gpus_option(tmp_path_factory):
    command = build_isolated_command(
        tmp_path_factory.mktemp("slurm"), "sbatch", "--test-only", "--gpus=1", "--wrap", "true"
    )
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert process.returncode != 0
    assert "Request GPUs with --gres" in process.stderr


def test_training_on_gres_only_site_gets_requested_devices(tmp_path_factory, weights):
    config = SMALL_STUDY.replace("epochs: 3", "epochs: 1, devices: 2")
    study = write_study(tmp_path_factory.mktemp("study"), config, weights)
    run_snakemake(study.directory, target="results/features/small.h5")
    command = build_isolated_command(
        tmp_path_factory.mktemp("slurm"), *RUN_COMMAND, "results/training/xe.json", "--retries", "0"
    )
    process = subprocess.run(command, cwd=study.directory, capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stderr[-6000:]
    assert read_json(study.results / "training/xe.json")["history"][-1]["device"].endswith("2 processes")
    assert (study.results / "visible_devices.txt").read_text().splitlines()[-1] == "0,1"


if __name__ == "__main__":
    sys.exit(run_workflow_and_cancel_training())
