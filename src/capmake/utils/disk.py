"""Check output paths and free disk space before a long computation starts."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from capmake.errors import CapmakeError


def check_output_path(output_path: Path, inputs: Iterable[Path]) -> None:
    """Raise CapmakeError if `output_path` is not writable, or would overwrite one of `inputs` or a file inside one."""
    if output_path.exists():
        for input_path in inputs:
            if output_path.resolve().is_relative_to(input_path.resolve()):
                raise CapmakeError(
                    f"{output_path} is one of the inputs, or is inside an input directory. "
                    "Write to another file, or delete it."
                )
    directory = _find_existing_ancestor(output_path.parent)
    if not directory.is_dir() or not os.access(directory, os.W_OK):
        raise CapmakeError(f"{output_path} cannot be written: {directory} is not a writable directory")


def get_free_bytes(path: Path) -> int:
    """Return the free space on the file system of `path`, which need not exist."""
    return shutil.disk_usage(_find_existing_ancestor(path)).free


def check_space(directory: Path, required_bytes: float, purpose: str) -> None:
    """Raise CapmakeError, naming `purpose`, if `directory` has less than `required_bytes` of free space."""
    free_bytes = get_free_bytes(directory)
    if required_bytes > free_bytes:
        raise CapmakeError(
            f"{purpose} needs {required_bytes / 1e9:,.1f} GB in {directory}, which has {free_bytes / 1e9:,.1f} GB free"
        )


def _find_existing_ancestor(path: Path) -> Path:
    """Return `path` if it exists, otherwise its nearest existing parent."""
    return next(filter(Path.exists, [path, *path.absolute().parents]))
