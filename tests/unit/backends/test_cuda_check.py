"""A visible GPU that PyTorch cannot use is an error. The failures are PyTorch's own or carry its messages."""

import os
import subprocess
import sys

import pytest
import torch

from capmake.backends import cuda_check, gpus
from capmake.backends.device import get_default_device
from capmake.errors import CapmakeError
from capmake.execution import jobs

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040). Please update your GPU driver."
OLD_CARD = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture(autouse=True)
def clear_cached_check(monkeypatch):
    monkeypatch.setattr(gpus, "version", lambda _: "2.16.0")
    cuda_check.check_cuda.cache_clear()
    yield
    cuda_check.check_cuda.cache_clear()


def install_failing_gpu(monkeypatch, message, available):
    def raise_error(*_, **__):
        raise RuntimeError(message)

    monkeypatch.setenv(gpus.VISIBLE_DEVICES, "0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: available)
    monkeypatch.setattr(torch, "ones", raise_error)


def test_old_driver_is_an_error_that_names_the_cpu_option(monkeypatch):
    install_failing_gpu(monkeypatch, OLD_DRIVER, available=False)
    with pytest.raises(CapmakeError, match=r"(?s)cannot use this machine's GPU: .* too old.*--resources gpu=0"):
        get_default_device()


def test_old_card_is_an_error_that_names_its_architecture(monkeypatch):
    install_failing_gpu(monkeypatch, OLD_CARD, available=True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (6, 1))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "GTX 1080")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90"])
    with pytest.raises(CapmakeError, match="GTX 1080 is sm_61, and this build supports sm_75, sm_90"):
        get_default_device()


def test_failing_driver_is_an_error_unless_devices_are_hidden(monkeypatch, tmp_path):
    install_failing_gpu(monkeypatch, "No CUDA GPUs are available", available=False)
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Driver/library version mismatch'; exit 18")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv(gpus.VISIBLE_DEVICES)
    with pytest.raises(CapmakeError, match=r"(?s)status 18: Driver/library version mismatch.*--resources gpu=0"):
        get_default_device()
    monkeypatch.setenv(gpus.VISIBLE_DEVICES, "")
    assert get_default_device().type == "cpu"


def test_empty_visible_devices_chooses_the_cpu(monkeypatch):
    install_failing_gpu(monkeypatch, OLD_DRIVER, available=False)
    monkeypatch.setenv(gpus.VISIBLE_DEVICES, "")
    assert get_default_device().type == "cpu"


def test_cpu_only_build_chooses_the_cpu(monkeypatch):
    install_failing_gpu(monkeypatch, OLD_DRIVER, available=False)
    monkeypatch.setattr(gpus, "version", lambda _: "2.16.0+cpu")
    assert get_default_device().type == "cpu"


def test_job_that_holds_a_gpu_refuses_cpu_only_build(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv(gpus.VISIBLE_DEVICES, f"test-{os.getpid()}")
    monkeypatch.setattr(gpus, "version", lambda _: "2.16.0+cpu")
    job = jobs.Job(rule="train", call="os:getpid", arguments={}, context={}, log=tmp_path / "job.log", gpus=1)
    with pytest.raises(SystemExit):
        jobs.run_job(job)
    assert "CPU-only build" in caplog.text


@pytest.mark.skipif(torch.version.cuda is None, reason="needs the CUDA build of PyTorch")
def test_device_unknown_to_the_driver_is_an_error():
    script = "from capmake.backends.device import get_default_device; get_default_device()"
    environment = os.environ | {gpus.VISIBLE_DEVICES: "99"}
    process = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert "CapmakeError: PyTorch" in process.stderr
    assert "cannot use this machine's GPU" in process.stderr
