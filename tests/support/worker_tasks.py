"""Define functions that tests run in the decoding processes. Those import this module, so it imports no torch."""

import logging
import os

from decoder_faults import FAULTY_FILE_NAME, replace_worker_pool

from capmake import media


def get_process_id(path):
    return os.getpid()


def warn_and_fail(path):
    logging.getLogger("capmake.media.video").warning("%s lost %d packets", path, 2)
    raise media.UnreadableError(path, "truncated")


def raise_memory_error():
    raise MemoryError


def inject_probe_fault(monkeypatch, fault):
    """Make each decoding process call `fault` before it probes FAULTY_FILE_NAME."""
    replace_worker_pool(monkeypatch, _wrap_probe, fault)


def _wrap_probe(fault):
    probe = media.probe

    def probe_with_fault(path):
        if path.name == FAULTY_FILE_NAME:
            fault()
        return probe(path)

    media.probe = probe_with_fault
