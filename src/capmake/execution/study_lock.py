"""Detect a running workflow in the working directory. Unlike Snakemake's lock, this one ends with its process."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

STATE_DIRECTORY = Path(".snakemake")
LOCK_PATH = STATE_DIRECTORY / "running"


def lock_study() -> None:
    """Hold a shared lock until this process exits. If no other process holds it, delete Snakemake's stale locks."""
    STATE_DIRECTORY.mkdir(exist_ok=True)
    with suppress(OSError):  # some cluster file systems have no locks, and there `--unlock` is still needed
        descriptor = os.open(LOCK_PATH, os.O_RDWR | os.O_CREAT, 0o666)
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for stale_lock in STATE_DIRECTORY.glob("locks/*.lock"):
                stale_lock.unlink()
        fcntl.flock(descriptor, fcntl.LOCK_SH)


def is_running() -> bool:
    """Return whether a process holds the lock of `lock_study`."""
    try:
        with LOCK_PATH.open("r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
