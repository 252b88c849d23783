"""Test profiles/cluster with fake scheduler commands in their documented output formats, and Slurm's GPU options."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import snakemake_executor_plugin_slurm as batch_executor
import snakemake_executor_plugin_slurm_jobstep as step_executor
import yaml
from paths import PROJECT
from snakemake.iocontainers import ResourceList
from workflows import SMALL_STUDY, run_snakemake, write_study

from capmake.errors import CapmakeError
from capmake.execution import slurm
from capmake.running import schedulers


@pytest.fixture
def install_fake_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")

    def install(name, script):
        (tmp_path / "bin" / name).write_text(f'#!/bin/bash\necho {name} "$@" >> "{tmp_path}/calls"\n{script}')
        (tmp_path / "bin" / name).chmod(0o755)

    return install


@pytest.mark.parametrize(
    ("scheduler", "program", "output", "expected_job_id", "expected_options"),
    [
        ("pbs", "qsub", "17.server", "17.server", ["walltime=25:05:00", "select=1:ncpus=8:mem=12000mb:ngpus=2"]),
        ("sge", "qsub", "17", "17", ["h_rt=25:05:00,mem_free=1500M,gpu=2", "-pe smp 8"]),
        ("lsf", "bsub", "Job <17> is submitted to queue <x>.", "17", ["-n 8 -W 25:05", "mem=12000MB", "-gpu num=2"]),
    ],
)
def test_submit_job_requests_resources(
    install_fake_command, tmp_path, scheduler, program, output, expected_job_id, expected_options
):
    install_fake_command(program, f"echo '{output}'")
    gpu_request = schedulers.JobRequest("train", 8, 12000, 1505, 2)
    job_id = schedulers.submit_job(scheduler, gpu_request, ["-q", "long", "job.sh"])
    assert job_id == expected_job_id
    gpu_call = (tmp_path / "calls").read_text()
    for option in expected_options:
        assert option in gpu_call
    assert gpu_call.endswith("-q long job.sh\n")

    cpu_request = schedulers.JobRequest("score", 1, 1000, 5, 0)
    schedulers.submit_job(scheduler, cpu_request, ["job.sh"])
    cpu_call = (tmp_path / "calls").read_text().splitlines()[1]
    assert "gpu" not in cpu_call.replace(str(tmp_path), "")


@pytest.mark.parametrize(
    ("scheduler", "outputs", "status"),
    [
        ("pbs", {"qstat": "job_state = Q"}, "running"),
        ("pbs", {"qstat": "job_state = F\n    Exit_status = 0"}, "success"),
        ("pbs", {"qstat": "job_state = F\n    Exit_status = -29"}, "failed"),
        ("pbs", {"qstat": "job_state = F"}, "failed"),
        ("sge", {"qstat": "job_number: 17", "qacct": "failed  0\nexit_status  1"}, "running"),
        ("sge", {"qstat": "error reason    1: can't chdir"}, "failed"),
        ("sge", {"qacct": "failed       0\nexit_status  0"}, "success"),
        ("sge", {"qacct": "failed       37  : qmaster enforced h_rt\nexit_status  0"}, "failed"),
        ("lsf", {"bjobs": "PEND"}, "running"),
        ("lsf", {"bjobs": "DONE"}, "success"),
        ("lsf", {"bjobs": "EXIT"}, "failed"),
        *[(scheduler, {}, "running") for scheduler in schedulers.SCHEDULERS],
    ],
)
def test_status_is_running_until_scheduler_reports_exit(install_fake_command, scheduler, outputs, status):
    for program in ("qstat", "qacct", "qdel", "bjobs"):
        if program in outputs:
            install_fake_command(program, f'echo "{outputs[program]}"')
        else:
            install_fake_command(program, "exit 1")
    assert schedulers.get_status(scheduler, "17") == status


def test_profile_cancel_script_calls_scheduler(install_fake_command, tmp_path, monkeypatch):
    install_fake_command("bkill", "")
    monkeypatch.setenv("CAPMAKE_SCHEDULER", "lsf")
    monkeypatch.setenv("CAPMAKE_PYTHON", sys.executable)
    profile = PROJECT / "profiles/cluster"
    program = yaml.safe_load((profile / "config.yaml").read_text())["cluster-generic-cancel-cmd"]
    subprocess.run([profile / program, "17", "18"], check=True)
    assert (tmp_path / "calls").read_text() == "bkill 17 18\n"


def test_profile_retry_doubles_resources(install_fake_command, tmp_path, weights, monkeypatch):
    monkeypatch.setenv("CAPMAKE_SCHEDULER", "pbs")
    marker_path = tmp_path / "ran"
    # The first submission fails without running the job. The fake job ID is the job's exit status.
    script = f'if [ -e {marker_path} ]; then (cd /; "${{@: -1}}" >&2); echo $?; else touch {marker_path}; echo 1; fi'
    install_fake_command("qsub", script)
    install_fake_command("qstat", 'echo "job_state = F Exit_status = $3"')
    study = write_study(tmp_path / "study", SMALL_STUDY, weights)
    options = ["--profile", "profiles/cluster", "--seconds-between-status-checks", "1"]
    run_snakemake(study.directory, *options, target="results/manifest/items.parquet")
    calls = (tmp_path / "calls").read_text().splitlines()
    first_submission, second_submission = (call for call in calls if call.startswith("qsub"))
    assert "walltime=1:00:00 -l select=1:ncpus=1:mem=8000mb " in first_submission
    assert "walltime=2:00:00 -l select=1:ncpus=1:mem=16000mb " in second_submission


@pytest.mark.parametrize(
    ("option", "resources", "expected_batch_option", "expected_step_option"),
    [
        ("gres", {}, "", ""),
        ("gres", {"gpu": 0, "gpu_model": "a100"}, "", ""),
        ("gres", {"gpu": 4}, " --gres=gpu:4", ""),
        ("gres", {"gpu": 2, "gpu_model": "a100"}, " --gres=gpu:a100:2", ""),
        ("gres", {"gpu": 1, "gres": "tmpspace:10G"}, " --gres=tmpspace:10G,gpu:1", ""),
        ("gres", {"gpu": 1, "gres": "gpu:v100:1"}, " --gres=gpu:v100:1", ""),
        ("gpus", {"gpu": 4}, " --gpus=4", "--gpus=4"),
    ],
)
def test_slurm_gpu_options_follow_resources(
    monkeypatch, option, resources, expected_batch_option, expected_step_option
):
    monkeypatch.setattr(batch_executor, "set_gres_string", batch_executor.set_gres_string)  # restored on teardown
    monkeypatch.setattr(step_executor, "get_gpu_setting", step_executor.get_gpu_setting)
    monkeypatch.setenv(slurm.OPTION_VARIABLE, option)
    slurm.configure_gpu_option()
    job = SimpleNamespace(resources=ResourceList(fromdict=resources))
    assert batch_executor.set_gres_string(job) == expected_batch_option
    assert step_executor.get_gpu_setting(job) == expected_step_option


def test_unknown_slurm_gpu_option_is_rejected(monkeypatch):
    monkeypatch.setenv(slurm.OPTION_VARIABLE, "gpu")
    with pytest.raises(CapmakeError, match=r"CAPMAKE_SLURM_GPU_OPTION.*gres, gpus"):
        slurm.configure_gpu_option()


def test_unknown_action_is_refused_and_cancels_nothing():
    with pytest.raises(SystemExit, match="unknown action 'stats'"):
        schedulers.main("stats", "7")
