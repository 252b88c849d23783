"""Time each workload in a separate process, so that workloads share no imports, caches or memory."""

import multiprocessing
import os
import pkgutil
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from capmake.execution.usage import get_peak_megabytes

MIN_REPEATS, MIN_SECONDS = 5, 3

Work = Callable[[], object]


class WorkloadConfig(NamedTuple):
    peers: Path
    scratch: Path  # the working directory of all workloads of a row
    msrvtt: Path | None = None
    precision: str = "fp32"  # for a peer, bf16 means autocast
    items: int | None = None  # None selects the row's default, also for the next two
    regions: int | None = None
    words: int | None = None

    def enable_autocast(self) -> AbstractContextManager:
        import torch

        from capmake.backends.device import get_default_device

        return torch.autocast(get_default_device().type, torch.bfloat16, enabled=self.precision == "bf16")


class Measurement(NamedTuple):
    seconds: float  # the median, after one warm-up call
    peak_mb: int  # of the process or its largest child, with its imports and inputs
    peak_gpu_mb: int | None


def measure_workload(workload: str, row: str, setting: WorkloadConfig) -> Measurement:
    """Measure `workload`, a `module:function` that takes `row` and `setting` and returns the callable to time."""
    return run_in_subprocess(_measure_in_process, workload, row, setting)


def run_in_subprocess[T](function: Callable[..., T], *arguments: object) -> T:
    """Return `function(*arguments)`, computed in a new interpreter."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def detect_hardware(precision: str) -> dict[str, str]:
    """Return the default device's name, and what `precision` resolves to on it."""
    from capmake.backends.device import get_default_device, get_device_name, has_bf16, resolve_precision

    device = get_default_device()
    if precision == "bf16" and not has_bf16(device):
        sys.exit("--precision bf16 requires native support, and this device only emulates bf16.")
    return {"device": get_device_name(device), "precision": resolve_precision(precision, device)}


def _measure_in_process(workload: str, row: str, setting: WorkloadConfig) -> Measurement:
    prepare_work = pkgutil.resolve_name(f"benchmarks.{workload}")
    sys.dont_write_bytecode = True  # leave the peers' checkouts unmodified
    os.chdir(setting.scratch)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # the peers print to stdout
    work = prepare_work(row, setting)
    _time_call(work)  # warm-up
    durations: list[float] = []
    while len(durations) < MIN_REPEATS or sum(durations) < MIN_SECONDS:
        durations.append(_time_call(work))
    peak_gpu_mb = None
    if _is_cuda_initialized():
        peak_gpu_mb = sys.modules["torch"].cuda.max_memory_allocated() >> 20
    return Measurement(statistics.median(durations), round(get_peak_megabytes()), peak_gpu_mb)


def _time_call(work: Work) -> float:
    start_time = time.perf_counter()
    work()
    if _is_cuda_initialized():
        sys.modules["torch"].cuda.synchronize()
    return time.perf_counter() - start_time


def _is_cuda_initialized() -> bool:
    """Check without importing torch, which would add to the peak memory of workloads that do not use it."""
    return "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized()
