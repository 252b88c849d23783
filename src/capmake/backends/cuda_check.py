"""Refuse a visible GPU that PyTorch cannot use, where PyTorch itself would fall back to the CPU."""

import warnings
from functools import cache

import torch

from capmake.backends.gpus import VISIBLE_DEVICES, is_torch_cpu_only, list_visible_gpus, query_driver_error
from capmake.errors import CapmakeError, summarize_exception


@cache
def check_cuda() -> bool:
    """Return whether to compute on CUDA. Raise CapmakeError if a GPU is visible and a kernel fails to run on it."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the error below states the same cause
        if not torch.cuda.is_available() and (is_torch_cpu_only() or not list_visible_gpus()):
            return False
        try:
            torch.ones(1, device="cuda").sum().item()
        except (AssertionError, RuntimeError) as error:  # a build without CUDA raises AssertionError
            raise CapmakeError(_describe_failure(error)) from error
    return True


def _describe_failure(error: Exception) -> str:
    cause = query_driver_error() or summarize_exception(error)
    if "no kernel image" in cause:
        major, minor = torch.cuda.get_device_capability()
        architectures = ", ".join(torch.cuda.get_arch_list())
        cause = f"{torch.cuda.get_device_name()} is sm_{major}{minor}, and this build supports {architectures}"
    return (
        f"PyTorch {torch.__version__} cannot use this machine's GPU: {cause.rstrip('.')}.\n"
        "Update the NVIDIA driver, or install a PyTorch build that supports this driver and card. To compute on the "
        f"CPU, add `--resources gpu=0` to `capmake run` or `snakemake`, or set {VISIBLE_DEVICES}= (empty)."
    )
