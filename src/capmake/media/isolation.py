"""Decode in worker processes, so that a decoder crash or hang is reported as an unreadable file.

All calls and threads of a process share one pool, which lives until the process exits.
"""

import logging
import multiprocessing.util
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, wait
from contextlib import suppress
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

from loky.backend.context import get_context
from pebble import ProcessExpired, ProcessPool

from capmake.errors import CapmakeError
from capmake.media import UnreadableError

Source = tuple[Any, ...]  # a path, and further arguments

BASE_TIMEOUT_SECONDS = 120
TIMEOUT_SECONDS_PER_MEGABYTE = 1
STARTUP_TIMEOUT_SECONDS = 120
POLL_SECONDS = 1
PREFETCH_PER_WORKER = 4  # files; decoded clips are large
# Workers are new interpreters on every system. `fork` can deadlock in a process with threads, and the standard `spawn`
# and `forkserver` run the caller's main module again.
SPAWN_CONTEXT = get_context("loky")


class WorkerKilledError(CapmakeError):
    """A worker ran out of memory or was killed. That depends on the machine, so it must not change a study's data."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.path = path

    def __str__(self) -> str:
        return f"Decoding {self.path} ran out of memory or was killed. Give the job more memory."


class Task(NamedTuple):
    source: Source
    pool: ProcessPool
    future: Future[tuple[Any, list[logging.LogRecord]]]


class SharedPool:
    """Start a pool on first use, and replace it if it is broken or has too few workers."""

    _stop_pool_at_exit: multiprocessing.util.Finalize

    def __init__(self) -> None:
        self.reset_state()

    def reset_state(self) -> None:
        """Drop the pool without stopping it. A forked child has neither its threads nor its workers."""
        self._lock = threading.Lock()
        self._pool: ProcessPool | None = None
        self._worker_count = 0

    def submit_task(self, read: Callable[..., Any], source: Source, directory: Path, worker_count: int) -> Task:
        """Schedule `read(*source)`, with `directory` as its working directory."""
        timeout = _compute_timeout(directory / source[0])
        with self._lock:
            pool = self._get_pool(worker_count)
            future = pool.schedule(_run_in_worker, [read, source, directory], timeout=timeout)
            return Task(source, pool, future)

    def _get_pool(self, worker_count: int) -> ProcessPool:
        if self._pool is not None:
            if self._pool.active and self._worker_count >= worker_count:
                return self._pool
            self._pool.close()  # other callers' tasks finish first
            self._stop_pool_at_exit.cancel()
            self._pool.join()
            self._pool = None
        pool = ProcessPool(worker_count, context=SPAWN_CONTEXT)
        # Unlike an `atexit` handler, this also runs before a `multiprocessing` child waits for its own children.
        self._stop_pool_at_exit = multiprocessing.util.Finalize(self, _stop_pool, [pool], exitpriority=20)
        startup_future = pool.schedule(int)  # a task's timeout starts only in a worker
        if not wait([startup_future], STARTUP_TIMEOUT_SECONDS).done:
            self._stop_pool_at_exit()
            raise CapmakeError(f"The decoding processes did not start within {STARTUP_TIMEOUT_SECONDS} s")
        self._pool, self._worker_count = pool, worker_count
        return pool


_shared_pool = SharedPool()
os.register_at_fork(after_in_child=_shared_pool.reset_state)


def map_isolated[R](read: Callable[..., R], sources: Iterable[Source], workers: int) -> Iterator[R | UnreadableError]:
    """Yield `read(path, ...)` or its UnreadableError for each source in order, and log the warnings that it logged.

    Raise WorkerKilledError at a source whose worker ran out of memory or was killed.
    """
    if multiprocessing.current_process().daemon:  # such as a `multiprocessing.Pool` worker; it cannot have children
        for source in sources:
            yield _read_source(read, source)
        return

    directory = Path.cwd()
    pending: deque[Task] = deque()

    def finish_task(task: Task) -> R | UnreadableError:
        # Retry once: the machine may have been suspended, or an idle worker may have been killed.
        if isinstance(_wait_for_exception(task), TimeoutError | BrokenExecutor):
            task = _shared_pool.submit_task(read, task.source, directory, workers)
        result: R | UnreadableError = _get_result(task)
        return result

    for source in sources:
        pending.append(_shared_pool.submit_task(read, source, directory, workers))
        if len(pending) > PREFETCH_PER_WORKER * workers:
            yield finish_task(pending.popleft())
    while pending:
        yield finish_task(pending.popleft())


def _stop_pool(pool: ProcessPool) -> None:
    pool.stop()
    pool.join()


def _compute_timeout(path: Path) -> float:
    with suppress(OSError):  # reading reports it
        return BASE_TIMEOUT_SECONDS + TIMEOUT_SECONDS_PER_MEGABYTE * path.stat().st_size / 1e6
    return BASE_TIMEOUT_SECONDS


def _run_in_worker(read: Callable[..., Any], source: Source, directory: Path) -> tuple[Any, list[logging.LogRecord]]:
    """Return the result of `read`, and the records that it logged."""
    os.chdir(directory)
    records: SimpleQueue[logging.LogRecord] = SimpleQueue()
    logging.root.handlers = [QueueHandler(records)]  # it makes the records picklable
    logging.captureWarnings(True)
    result = _read_source(read, source)
    return result, [records.get() for _ in range(records.qsize())]


def _read_source[R](read: Callable[..., R], source: Source) -> R | UnreadableError:
    try:
        return read(*source)
    except UnreadableError as error:
        return error


def _wait_for_exception(task: Task) -> BaseException | None:
    """Wait until `task` ends. A pool that breaks does not resolve the futures of tasks that are still queued."""
    while not wait([task.future], POLL_SECONDS).done:
        if not task.pool.active and not task.future.done():
            return BrokenExecutor("The pool of decoding processes has stopped")
    return task.future.exception()


def _get_result(task: Task) -> Any:
    path = Path(task.source[0])
    error = _wait_for_exception(task)
    if isinstance(error, TimeoutError):
        return UnreadableError(path, f"the decoder hung, and was stopped after {_compute_timeout(path):.0f} s")
    if isinstance(error, MemoryError):
        raise WorkerKilledError(path)
    if isinstance(error, ProcessExpired):
        if error.exitcode in (-signal.SIGKILL, signal.SIGTERM):  # pebble's SIGTERM handler exits with that status
            raise WorkerKilledError(path)
        if error.exitcode >= 0:  # no signal: the worker's Python code failed, as when a module cannot be imported
            raise RuntimeError(
                f"A decoding process exited with status {error.exitcode} while reading {path}"
            ) from error
        return UnreadableError(path, f"the decoder crashed ({signal.strsignal(-error.exitcode)})")
    if error is not None:
        raise error

    result, records = task.future.result()
    for record in records:
        logger = logging.getLogger(record.name)
        if logger.isEnabledFor(record.levelno):
            logger.handle(record)
    return result
