"""Allocate GPUs to jobs. Nothing here imports PyTorch, which reads `CUDA_VISIBLE_DEVICES` only once."""

import itertools
import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from capmake.backends.gpus import VISIBLE_DEVICES, list_visible_gpus, query_gpus, resolve_uuids
from capmake.utils.files import compute_digest

log = logging.getLogger(__name__)

# Not in TMPDIR, which PBS and Grid Engine create for each job.
LOCK_DIRECTORY = Path(f"/tmp/capmake-gpus-{os.getuid()}")
JOB_ID_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID")
POLL_INTERVAL_SECONDS = 1


@contextmanager
def claim_gpus(count: int) -> Iterator[int]:
    """Restrict `CUDA_VISIBLE_DEVICES` to at most `count` GPUs that no other job of this user holds.

    Block until they are free, and yield their count.
    """
    entries = list_visible_gpus()
    if not entries:
        yield 0
        return
    lock_scopes = _list_lock_scopes(len(entries), count)
    devices = _resolve_devices(entries) if count else {}
    count = min(count, len(devices))
    for attempt in itertools.count():
        with ExitStack() as locks:  # the kernel releases them if the process is killed
            claimed_entries = _lock_free_devices(devices, count, lock_scopes, locks)
            if len(claimed_entries) == count:
                os.environ[VISIBLE_DEVICES] = ",".join(claimed_entries)
                log.info("GPUs: %s", ", ".join(claimed_entries) or "none")
                yield count
                return
        if attempt == 0:
            log.warning("Waiting for another job to release a GPU")
        time.sleep(POLL_INTERVAL_SECONDS)  # with no lock held, so that two jobs cannot deadlock


def _list_lock_scopes(visible_count: int, requested_count: int) -> list[str]:
    """Return the prefixes of a device's lock keys: "" for the whole machine, and the ID of the scheduler's allocation.

    Where a scheduler exposes only the requested devices, it separates the allocations itself, and may number the
    devices of each from 0. The processes inside one allocation must still exclude each other.
    """
    for variable in JOB_ID_VARIABLES:
        if variable not in os.environ:
            continue
        allocation_scope = f"{os.environ[variable]}/"
        if visible_count <= requested_count:
            return [allocation_scope]
        return [allocation_scope, ""]
    return [""]


def _resolve_devices(entries: list[str]) -> dict[str, set[str]]:
    """Map each entry to its UUIDs, omitting entries that repeat a device."""
    gpus = query_gpus()
    devices: dict[str, set[str]] = {}
    for entry in entries:
        uuids = resolve_uuids(entry, gpus)
        if all(uuids.isdisjoint(earlier_uuids) for earlier_uuids in devices.values()):
            devices[entry] = uuids
    return devices


def _lock_free_devices(devices: dict[str, set[str]], count: int, lock_scopes: list[str], locks: ExitStack) -> list[str]:
    """Lock up to `count` of `devices` without blocking, add the locks to `locks`, and return the locked entries."""
    claimed_entries: list[str] = []
    for entry, uuids in devices.items():
        if len(claimed_entries) == count:
            break
        with suppress(Timeout), ExitStack() as device_locks:
            for scope, uuid in itertools.product(lock_scopes, sorted(uuids)):
                device_locks.enter_context(FileLock(LOCK_DIRECTORY / compute_digest(scope + uuid), blocking=False))
            locks.enter_context(device_locks.pop_all())
            claimed_entries.append(entry)
    return claimed_entries
