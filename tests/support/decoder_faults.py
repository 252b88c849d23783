"""Inject faults into the decoding processes. They import this module as they start, so it imports no torch."""

import os
import signal
import time
from functools import partial
from pathlib import Path

import pebble

from capmake import media
from capmake.media import isolation

FAULTY_FILE_NAME = "4.png"


def inject_decoder_fault(monkeypatch, fault, timeout_seconds=60):
    """Make each decoding process call `fault` before it reads FAULTY_FILE_NAME."""
    replace_worker_pool(monkeypatch, _wrap_read_frames, fault)
    monkeypatch.setattr(isolation, "BASE_TIMEOUT_SECONDS", timeout_seconds)


def replace_worker_pool(monkeypatch, initializer, *arguments):
    """Decode in new processes that call `initializer` as they start, until `monkeypatch` is undone."""
    pool_class = partial(pebble.ProcessPool, initializer=initializer, initargs=arguments)
    monkeypatch.setattr(isolation, "ProcessPool", pool_class)
    monkeypatch.setattr(isolation, "_shared_pool", isolation.SharedPool())


def _wrap_read_frames(fault):
    read_frames = media.read_frames

    def read_frames_with_fault(path, *arguments, **options):
        if path.name == FAULTY_FILE_NAME:
            fault()
        return read_frames(path, *arguments, **options)

    media.read_frames = read_frames_with_fault


def raise_segfault():
    signal.signal(signal.SIGSEGV, signal.SIG_DFL)  # without faulthandler's traceback
    signal.raise_signal(signal.SIGSEGV)


def kill_process():
    os.kill(os.getpid(), signal.SIGKILL)


def exit_process():
    os._exit(1)


def raise_type_error():
    raise TypeError("unexpected keyword argument")


def sleep_forever():
    time.sleep(600)


def sleep_once(marker_path: Path):
    if not marker_path.exists():
        marker_path.touch()
        sleep_forever()
