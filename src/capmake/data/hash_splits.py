"""Assign splits by hash. An item's hash depends only on its file, so adding items changes no other item's split."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, chain
from pathlib import Path
from typing import Any

from capmake.utils.files import compute_digest

SAMPLED_BYTES = 16 << 10
READER_COUNT = 16  # a network file system takes milliseconds to open a file
FILES_PER_BATCH = 256


def compute_file_fingerprint(path: str) -> str:
    """Hash the file's size and its first and last SAMPLED_BYTES. Reading whole videos would take many minutes."""
    try:
        with Path(path).open("rb") as file:
            head = file.read(SAMPLED_BYTES)
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - SAMPLED_BYTES))
            return f"{size}:{hashlib.sha256(head + file.read()).hexdigest()}"
    except OSError:  # the media stage reports it
        return path


def compute_file_fingerprints(paths: list[str]) -> Iterator[str]:
    """Yield the fingerprint of each of `paths`, in order."""

    def fingerprint_batch(batch: tuple[str, ...]) -> list[str]:
        return [compute_file_fingerprint(path) for path in batch]

    with ThreadPoolExecutor(READER_COUNT) as pool:
        results = pool.map(fingerprint_batch, batched(paths, FILES_PER_BATCH), buffersize=4 * READER_COUNT)
        yield from chain.from_iterable(results)


def draw_split(key: str, fractions: Mapping[Any, float], seed: int) -> str:
    """Return the split that the hash of `seed` and `key` selects, with the probabilities in `fractions`.

    Test and val take opposite ends of the hash range, so changing the fraction of either does not change the other.
    """
    quantile = int(compute_digest([seed, key]), 16) / 16**16
    if quantile < fractions.get("test", 0):
        return "test"
    if 1 - quantile < fractions.get("val", 0):
        return "val"
    return "train"
