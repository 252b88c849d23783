"""Select PyTorch's device and precision."""

import ctypes
import platform

import torch

from capmake.backends.cuda_check import check_cuda
from capmake.config.section import Precision, RequestedPrecision

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def get_default_device() -> torch.device:
    """Return the current CUDA device or the CPU. The index is explicit, since a new thread defaults to device 0."""
    if check_cuda():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def get_device_name(device: torch.device) -> str:
    """Return the GPU's model, or the CPU's model and thread count."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{torch.cpu.get_capabilities().get('cpu_name', platform.machine())} × {torch.get_num_threads()}"


def has_bf16(device: torch.device) -> bool:
    """Return whether `device` has native bf16. Emulated bf16 is several times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))  # CPUs with AMX have this too


def resolve_precision(requested: RequestedPrecision, device: torch.device) -> Precision:
    """Return `requested`, or for "auto" the fastest precision on `device`."""
    if requested != "auto":
        return requested
    if has_bf16(device):
        return "bf16"
    return "fp32"


def keep_freed_memory() -> None:
    """Stop glibc from unmapping freed tensors, since the resulting page faults take a tenth of a training step.

    The setting is process-wide, so only jobs call this, and the public API does not.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
