"""List the GPUs of this machine without importing PyTorch, which reads `CUDA_VISIBLE_DEVICES` only once."""

import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from typing import NamedTuple

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
NO_DEVICE_VALUES = ("", "-1", "NoDevFiles")
NO_GPU_EXIT_CODES = (6, 9, 12)  # of `nvidia-smi`: no device, no driver loaded, no NVML library
GPU_LINE = re.compile(r"GPU \d+: (?P<model>.*) \(UUID: (?P<uuid>GPU-\S+)\)")
MIG_LINE = re.compile(r"\s+MIG .*\(UUID: (?P<uuid>MIG-\S+)\)")
PRINT_CUDA_UUID = "import torch; print(torch.cuda.get_device_properties(0).uuid)"


class Gpu(NamedTuple):
    model: str
    uuid: str
    mig_uuids: list[str]


def list_visible_gpus() -> list[str]:
    """Return the entries of `CUDA_VISIBLE_DEVICES` or, if it is unset, the UUIDs that the driver reports.

    A failing driver counts as one GPU, so that the CUDA check reports it and no job falls back to the CPU.
    """
    if VISIBLE_DEVICES not in os.environ:
        uuids = [gpu.uuid for gpu in query_gpus()]
        if not uuids and query_driver_error():
            return ["0"]
        return uuids
    entries = []
    for entry in os.environ[VISIBLE_DEVICES].replace(" ", "").split(","):
        if entry in NO_DEVICE_VALUES:  # CUDA ignores all entries after an invalid one
            break
        entries.append(entry)
    return entries


def query_gpus() -> list[Gpu]:
    """Return the GPUs that `nvidia-smi` lists, in PCI bus order, or none if there is no working driver."""
    query = _run_nvidia_smi()
    if query is None or query.returncode:
        return []
    gpus = []
    for line in query.stdout.splitlines():
        gpu_match = GPU_LINE.match(line)
        mig_match = MIG_LINE.match(line)
        if gpu_match:
            gpus.append(Gpu(gpu_match["model"], gpu_match["uuid"], []))
        elif mig_match and gpus:
            gpus[-1].mig_uuids.append(mig_match["uuid"])
    return gpus


def query_driver_error() -> str | None:
    """Return the error of an installed driver that fails, or None if it works or there is no driver or no device."""
    query = _run_nvidia_smi()
    if query is None or query.returncode in (0, *NO_GPU_EXIT_CODES):
        return None
    output = " ".join(f"{query.stdout} {query.stderr}".split())
    return f"nvidia-smi exits with status {query.returncode}: {output}"


def _run_nvidia_smi() -> subprocess.CompletedProcess[str] | None:
    if not shutil.which("nvidia-smi"):
        return None
    return subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True)


def resolve_uuids(entry: str, gpus: list[Gpu]) -> set[str]:
    """Return the full UUIDs of the devices that an `entry` of `CUDA_VISIBLE_DEVICES` may use.

    A GPU in MIG mode resolves to all its instances. An entry that matches none of `gpus` resolves to itself.
    """
    if entry.isdecimal():
        entry = _resolve_index(entry, gpus)
    if entry.startswith("MIG-GPU-"):  # MIG-<GPU UUID>/<GPU instance>/<compute instance>, which `nvidia-smi -L` omits
        entry = entry.removeprefix("MIG-").partition("/")[0]
    uuids: set[str] = set()
    for gpu in gpus:
        if _matches_uuid(entry, gpu.uuid):
            uuids.update(gpu.mig_uuids or [gpu.uuid])
        uuids.update(uuid for uuid in gpu.mig_uuids if _matches_uuid(entry, uuid))
    return uuids or {entry}


def _matches_uuid(entry: str, uuid: str) -> bool:
    """Return whether `entry` is `uuid` or an abbreviation of it."""
    return uuid.lower().startswith(entry.lower())


def _resolve_index(index: str, gpus: list[Gpu]) -> str:
    """Return the UUID of the device that CUDA enumerates at `index`, or `index` if there is none."""
    has_mig = any(gpu.mig_uuids for gpu in gpus)
    has_mixed_models = len({gpu.model for gpu in gpus}) > 1
    # CUDA's default order is fastest first, with ties in PCI bus order.
    if has_mig or (has_mixed_models and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"):
        return _query_cuda_uuid(index, gpus)
    if int(index) < len(gpus):
        return gpus[int(index)].uuid
    return index


def _query_cuda_uuid(index: str, gpus: list[Gpu]) -> str:
    """Resolve `index` with the CUDA runtime, in a subprocess so that this process does not initialize CUDA."""
    environment = os.environ | {VISIBLE_DEVICES: index}
    query = subprocess.run([sys.executable, "-c", PRINT_CUDA_UUID], env=environment, capture_output=True, text=True)
    unprefixed_uuid = query.stdout.strip()
    for gpu in gpus:
        for uuid in [gpu.uuid, *gpu.mig_uuids]:
            if uuid.partition("-")[2] == unprefixed_uuid:
                return uuid
    return index  # the job's CUDA check reports an unusable device


def is_torch_cpu_only() -> bool:
    """Return whether the user installed PyTorch's CPU-only build, and so chose the CPU."""
    return version("torch").endswith("+cpu")
