"""Test the allocation of GPUs to local jobs. The device IDs and the driver are fakes, so no GPU is required."""

import os
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest
from fake_gpus import SKIP_CUDA_CHECK
from workflows import SMALL_STUDY, run_snakemake, write_study

from capmake.backends.gpus import VISIBLE_DEVICES, list_visible_gpus
from capmake.execution import gpus
from capmake.utils.files import read_json

EQUAL_MODELS = """GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-aa11-01)
GPU 1: NVIDIA A100-SXM4-40GB (UUID: GPU-bb22-02)"""
MIXED_MODELS = EQUAL_MODELS.replace("NVIDIA A100-SXM4-40GB", "Tesla T4", 1)
MIG_INSTANCES = f"""{EQUAL_MODELS}
  MIG 3g.20gb     Device  0: (UUID: MIG-cc33-03)
  MIG 3g.20gb     Device  1: (UUID: MIG-dd44-04)"""
FAKE_TORCH = """
import os
from types import SimpleNamespace
properties = [SimpleNamespace(uuid={!r}[int(os.environ["CUDA_VISIBLE_DEVICES"])])]
cuda = SimpleNamespace(get_device_properties=properties.__getitem__)
"""
CLAIM_SCRIPT = """
from capmake.execution.gpus import *
with claim_gpus({}):
    print(os.environ[VISIBLE_DEVICES], flush=True)
    input()
"""


def test_gpu_claims_are_exclusive_and_released_on_kill(tmp_path):
    devices = [f"{name}-{os.getpid()}" for name in "abc"]
    with ExitStack() as stack:

        def start_job(gpu_count):
            environment = os.environ | {VISIBLE_DEVICES: ",".join(devices), "TMPDIR": tempfile.mkdtemp(dir=tmp_path)}
            command = [sys.executable, "-c", CLAIM_SCRIPT.format(gpu_count)]
            job = subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            stack.enter_context(job)
            stack.callback(job.kill)
            return job

        first_job = start_job(1)
        assert first_job.stdout.readline() == f"{devices[0]}\n"
        assert start_job(1).stdout.readline() == f"{devices[1]}\n"
        assert start_job(0).stdout.readline() == "\n"
        two_gpu_job = start_job(2)  # blocks, because only one device is unclaimed
        first_job.kill()
        assert two_gpu_job.stdout.readline() == f"{devices[0]},{devices[2]}\n"


@pytest.fixture
def install_fake_driver(tmp_path, monkeypatch):
    """Return a function that installs a fake `nvidia-smi` and, for subprocesses, a fake `torch` module.

    `nvidia-smi` prints `listing` and exits with `status`. `torch.cuda` enumerates `cuda_uuids`.
    """

    def install(listing, cuda_uuids=(), status=0):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listing}'; exit {status}")
        (tmp_path / "nvidia-smi").chmod(0o755)
        (tmp_path / "torch.py").write_text(FAKE_TORCH.format(cuda_uuids))

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv(VISIBLE_DEVICES, "")  # restored after claim_gpus sets it
    for name in [VISIBLE_DEVICES, "CUDA_DEVICE_ORDER", *gpus.JOB_ID_VARIABLES]:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(gpus, "LOCK_DIRECTORY", tmp_path / "locks")
    monkeypatch.setattr(gpus, "time", SimpleNamespace(sleep=raise_blocking_error))
    return install


def raise_blocking_error(seconds):
    raise BlockingIOError


def can_claim_concurrently(first_entries, second_entries):
    os.environ[VISIBLE_DEVICES] = first_entries
    with gpus.claim_gpus(1):
        assert os.environ[VISIBLE_DEVICES] == first_entries
        os.environ[VISIBLE_DEVICES] = second_entries
        with suppress(BlockingIOError), gpus.claim_gpus(1):
            return True
    return False


@pytest.mark.parametrize(("status", "expected"), [(0, ["GPU-aa11-01", "GPU-bb22-02"]), (6, []), (9, []), (18, ["0"])])
def test_visible_gpus_without_variable_come_from_driver(install_fake_driver, status, expected):
    install_fake_driver(EQUAL_MODELS, status=status)
    assert list_visible_gpus() == expected


def test_visible_gpus_end_at_invalid_entry(monkeypatch):
    monkeypatch.setenv(VISIBLE_DEVICES, "0, 2,-1,1")
    assert list_visible_gpus() == ["0", "2"]


@pytest.mark.parametrize(
    ("listing", "cuda_uuids", "order", "entry", "same_device", "other_device"),
    [
        (EQUAL_MODELS, [], "FASTEST_FIRST", "1", "GPU-bb22-02", "GPU-aa11-01"),
        (EQUAL_MODELS, [], "FASTEST_FIRST", "GPU-bb", "1", "0"),
        (MIXED_MODELS, [], "PCI_BUS_ID", "0", "GPU-aa11-01", "GPU-bb22-02"),
        (MIXED_MODELS, ["bb22-02", "aa11-01"], None, "0", "GPU-bb22-02", "GPU-aa11-01"),
        (MIG_INSTANCES, [], None, "MIG-cc33-03", "MIG-cc", "MIG-dd44-04"),
        (MIG_INSTANCES, [], None, "MIG-dd44-04", "GPU-bb22-02", "GPU-aa11-01"),
        (MIG_INSTANCES, [], None, "MIG-GPU-bb22-02/1/0", "MIG-cc33-03", "GPU-aa11-01"),
        (MIG_INSTANCES, ["cc33-03"], "PCI_BUS_ID", "0", "MIG-cc33-03", "GPU-aa11-01"),
    ],
    ids=["index", "abbreviation", "PCI order", "fastest first", "MIG", "MIG parent", "MIG path", "MIG index"],
)
def test_gpu_lock_excludes_aliases_of_same_device(
    install_fake_driver, monkeypatch, listing, cuda_uuids, order, entry, same_device, other_device
):
    install_fake_driver(listing, cuda_uuids)
    if order:
        monkeypatch.setenv("CUDA_DEVICE_ORDER", order)
    assert not can_claim_concurrently(entry, same_device)
    assert can_claim_concurrently(entry, other_device)


@pytest.mark.parametrize(("second_job_id", "expected"), [("7", False), ("8", True)])
def test_gpu_lock_in_scheduler_allocation_is_keyed_by_job_id(install_fake_driver, monkeypatch, second_job_id, expected):
    monkeypatch.setenv(VISIBLE_DEVICES, "0")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    is_claimed = False
    with gpus.claim_gpus(1):
        monkeypatch.setenv("SLURM_JOB_ID", second_job_id)
        with suppress(BlockingIOError), gpus.claim_gpus(1):
            is_claimed = True
    assert is_claimed == expected


def test_claim_of_whole_allocation_excludes_claim_of_one_device(install_fake_driver, monkeypatch):
    monkeypatch.setenv(VISIBLE_DEVICES, "0,1")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    with gpus.claim_gpus(2), pytest.raises(BlockingIOError), gpus.claim_gpus(1):
        pass


def test_claim_of_zero_gpus_ignores_driver_failure(install_fake_driver):
    install_fake_driver("Failed to initialize NVML: Driver/library version mismatch", status=18)
    with gpus.claim_gpus(0):
        assert list_visible_gpus() == []


def test_claim_counts_device_with_two_names_once(install_fake_driver, monkeypatch):
    install_fake_driver(EQUAL_MODELS)
    monkeypatch.setenv(VISIBLE_DEVICES, "0,GPU-aa")
    with gpus.claim_gpus(2) as claimed_count:
        assert claimed_count == 1
        assert os.environ[VISIBLE_DEVICES] == "0"


@pytest.mark.parametrize(("devices", "expected_count"), [("", "0"), ("8", "1"), ("7,8,9", "2")])
def test_gpu_request_is_limited_to_visible_devices(tmp_path, weights, monkeypatch, devices, expected_count):
    study = write_study(tmp_path, SMALL_STUDY.replace("epochs: 3", "devices: 2"), weights)
    monkeypatch.setenv(VISIBLE_DEVICES, devices)
    output = run_snakemake(study.directory, "-n")
    request_match = re.search(r"rule train:.*?gpu=(\d)", output, re.S)
    assert request_match[1] == expected_count


@pytest.mark.slow
def test_workflow_allocates_distinct_gpus_to_concurrent_runs(tmp_path, weights, monkeypatch):
    config = SMALL_STUDY + "  twin: {like: xe, rate: 0.02}\n  scst: {start: xe, objective: scst, epochs: 1, devices: 2}"
    study = write_study(tmp_path, config, weights)
    monkeypatch.setenv(VISIBLE_DEVICES, "98,99")
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(SKIP_CUDA_CHECK)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    run_snakemake(study.directory, "--cores", "2", target="results/vocabulary.json")
    run_snakemake(study.directory, "--cores", "2")
    logs = "".join((study.results / f"logs/train/{name}.log").read_text() for name in ("xe", "twin"))
    assert sorted(re.findall("GPUs: (.*)", logs)) == ["98", "99"]
    assert read_json(study.results / "training/scst.json")["history"][-1]["device"].endswith("2 processes")
