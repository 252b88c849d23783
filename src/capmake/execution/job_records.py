"""Decide from a job's record whether its outputs are current.

Snakemake compares modification times, and keeps everything else in `.snakemake`, which a copy of the study may lack.
It then treats an output as current if a setting returns to an earlier value, an input is replaced by an older file, or
the output is dated in the future.

So each job has a stamp file among its inputs, which lists its other inputs and its code fingerprint. A finished job
records its stamp and its inputs' modification times. Planning forces every job whose record differs.
"""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from capmake.utils.files import compute_digest, read_json, write_json

LOG_DIRECTORY = Path("results/logs")
RECORD_DIRECTORY = Path("results/records")
STAMP_DIRECTORY = Path("results/settings")
STAMP_MTIME = 1_000_000_000  # in 2001, so that writing a stamp does not itself make the outputs out of date
DIRECTORY_MTIME_FILE = ".snakemake_timestamp"  # Snakemake reads a directory's modification time from this file


def write_stamp(log_path: Path, input_paths: list[str], code_fingerprint: str) -> Path:
    """Write the stamp of the job that logs to `log_path`, unless it exists, and return its path."""
    job_name = log_path.relative_to(LOG_DIRECTORY).with_suffix("")
    stamp = {"job": str(job_name), "inputs": input_paths, "code": code_fingerprint}
    stamp_path = STAMP_DIRECTORY / f"{compute_digest(stamp)}.stamp"
    if _get_modification_time(stamp_path) != STAMP_MTIME:
        write_json(stamp_path, stamp)
        os.utime(stamp_path, (STAMP_MTIME, STAMP_MTIME))
    return stamp_path


def has_matching_record(stamp_path: Path) -> bool:
    """Return whether the job last succeeded with this stamp and the inputs' current modification times."""
    stamp = read_json(stamp_path)
    try:
        record = read_json(_get_record_path(stamp))
    except (FileNotFoundError, ValueError):  # the job runs again and replaces the record
        return False
    return bool(record == _build_record(stamp))


def reset_future_mtimes(input_paths: list[str]) -> None:
    """Set each modification time that is in the future, as after unzipping in another time zone, to the present.

    Snakemake fails a job whose new outputs are older than one of its inputs.
    """
    for input_path in map(Path, input_paths):
        for path in (input_path, input_path / DIRECTORY_MTIME_FILE):
            if _is_dated_in_future(path):
                os.utime(path)


@contextmanager
def record_job(stamp_path: Path) -> Iterator[None]:
    """Delete the job's record, and write the new one if the block succeeds."""
    stamp = read_json(stamp_path)
    record = _build_record(stamp)
    _get_record_path(stamp).unlink(missing_ok=True)
    yield
    write_json(_get_record_path(stamp), record)


def _is_dated_in_future(path: Path) -> bool:
    modification_time = _get_modification_time(path)
    if modification_time is None or modification_time <= time.time():
        return False
    with tempfile.TemporaryFile(dir=STAMP_DIRECTORY) as probe:  # a file server's clock may be ahead of this machine's
        return modification_time > os.fstat(probe.fileno()).st_mtime


def _get_record_path(stamp: dict[str, Any]) -> Path:
    return RECORD_DIRECTORY / f"{stamp['job']}.json"


def _build_record(stamp: dict[str, Any]) -> dict[str, Any]:
    modification_times = {path: _get_modification_time(Path(path)) for path in stamp["inputs"]}
    return {"code": stamp["code"], "inputs": modification_times, "stamp": compute_digest(stamp)}


def _get_modification_time(path: Path) -> int | None:
    """Return whole seconds, which `tar` and every file system preserve, or None if `path` does not exist."""
    try:
        return int(path.stat().st_mtime)
    except (FileNotFoundError, NotADirectoryError):
        return None
