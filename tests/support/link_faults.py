"""Inject faults into the file check. The decoding processes import this module, so its imports are light."""

from pathlib import Path

from decoder_faults import kill_process, raise_segfault

from capmake.media.file_check import check_file


def check_file_or_fail(path, *arguments):
    """Cause the fault that the file's content names, or else check the file."""
    content = Path(path).read_bytes()
    if content == b"segfault":
        raise_segfault()
    if content == b"kill":
        kill_process()
    if content == b"allocate":
        raise MemoryError
    return check_file(path, *arguments)
