"""Detect corrupt files in a model directory: by checksum since format 4, and by their content in format 3."""

import os
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import safetensors

from capmake.errors import CapmakeError, summarize_exception
from capmake.utils.files import compute_digest, compute_file_digest

CHECKSUMS_KEY = "checksums"
DESCRIPTION_DIGEST_KEY = "description_digest"
# Decoder weights end with a randomly initialized projection, and frequencies with counts above 1.
ZERO_TAIL = bytes(16)
MIN_ZERO_RUN_PROBABILITY = 1e-9
REMEDY = "Copy the model directory again, or export it again."


def add_checksums(values: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Return `values` with the SHA-256 of each file in `directory`, and with a digest of the result."""
    checksums = {}
    for path in sorted(directory.rglob("*")):
        if path.is_file():
            checksums[path.relative_to(directory).as_posix()] = compute_file_digest(path)
    values = values | {CHECKSUMS_KEY: checksums}
    return values | {DESCRIPTION_DIGEST_KEY: compute_digest(values)}


def read_checksums(values: dict[str, Any], description_path: Path) -> dict[Path, str]:
    """Verify the `values` of `model.json` against their digest, and return the other files' checksums."""
    content = {key: value for key, value in values.items() if key != DESCRIPTION_DIGEST_KEY}
    if values.get(DESCRIPTION_DIGEST_KEY) != compute_digest(content):
        raise CapmakeError(
            f"{description_path} is corrupt or was edited: its values do not match `{DESCRIPTION_DIGEST_KEY}`. {REMEDY}"
        )
    checksums = {}
    for name, sha256 in values[CHECKSUMS_KEY].items():
        relative_path = PurePosixPath(name)
        if relative_path.is_absolute() or ".." in relative_path.parts:
            raise CapmakeError(f"{description_path} is corrupt: it lists {name}, which is outside the model directory")
        checksums[description_path.parent / relative_path] = sha256
    return checksums


def verify_checksum(path: Path, expected: str) -> None:
    """Raise CapmakeError unless the SHA-256 of the file at `path` is `expected`."""
    try:
        actual = compute_file_digest(path)
    except OSError as error:
        raise CapmakeError(f"{path} cannot be read: {error.strerror}. {REMEDY}") from None
    if actual != expected:
        raise CapmakeError(f"{path} is corrupt: its SHA-256 is {actual}, and model.json records {expected}. {REMEDY}")


def verify_tensor_file(path: Path) -> None:
    """Check weights or frequencies that have no checksum for an invalid header, a wrong length and a zeroed tail."""
    try:
        with path.open("rb") as file, safetensors.safe_open(path, "np"):
            file.seek(-min(len(ZERO_TAIL), path.stat().st_size), os.SEEK_END)
            tail = file.read()
    except OSError as error:
        raise CapmakeError(f"{path} cannot be read: {error.strerror or summarize_exception(error)}. {REMEDY}") from None
    except safetensors.SafetensorError as error:
        raise CapmakeError(f"{path} is corrupt: {summarize_exception(error)}. {REMEDY}") from None
    if tail == ZERO_TAIL:
        raise CapmakeError(f"{path} is corrupt: it ends with zero bytes, as after an interrupted copy. {REMEDY}")


def verify_zero_runs(path: Path, features: np.ndarray) -> None:
    """Check `features` from a file without a checksum for a run of zeros that is too long to be coincidence.

    ReLU features contain zeros, but in no particular channel order. The fraction of zeros outside the longest run
    therefore gives the probability of that run.
    """
    nonzero_indices = np.flatnonzero(features)
    run_lengths = np.diff(nonzero_indices, prepend=-1, append=features.size) - 1
    run_length = int(run_lengths.max())
    other_count = features.size - run_length
    other_zero_count = other_count - len(nonzero_indices)
    zero_fraction = (other_zero_count + 1) / (other_count + 2)  # with add-one smoothing
    if len(run_lengths) * zero_fraction**run_length < MIN_ZERO_RUN_PROBABILITY:
        raise CapmakeError(
            f"{path} is corrupt: it has {run_length} consecutive zeros, as after an interrupted copy. {REMEDY}"
        )
