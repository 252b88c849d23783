"""Read precomputed features: bottom-up TSV, a directory of `.npz` or `.npy` files, or HDF5.

Listing a source keeps only the location of each array, so a source may be far larger than memory.
"""

import base64
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import h5py
import numpy as np

from capmake.errors import CapmakeError, format_truncated_list
from capmake.features.recipe import ARRAY_SUFFIXES, list_array_files

MAX_TOKENS = 4096
MAX_LINE_BYTES = 256 << 20
TSV_COLUMNS = ["image_id", "image_w", "image_h", "num_boxes", "boxes", "features"]


class FeatureEntry(NamedTuple):
    id: str
    location: str  # the file and line, for error messages
    load_array: Callable[[], np.ndarray]

    def read(self, width: int) -> np.ndarray:
        """Return float32 [tokens, width] features from one vector, a sequence of vectors or a grid."""
        subject = f"{self.location}: the features of {self.id}"
        try:
            array = self.load_array()  # HDF5 and `.npy` read no data before the shape is checked
            _check_shape(array, width, subject)
            tokens = np.asarray(array).reshape(-1, width).astype(np.float32, casting="same_kind")
        except CapmakeError:
            raise
        except Exception as error:  # zip, HDF5, base64 and NumPy have no common error class for corrupt input
            raise CapmakeError(f"{subject} cannot be read ({error})") from None
        if not np.isfinite(tokens).all():
            raise CapmakeError(f"{subject} are not all finite")
        return tokens


def list_entries(path: Path, exit_stack: ExitStack) -> Iterator[FeatureEntry]:
    """Yield the entries of a file or directory. They can be read until `exit_stack` closes."""
    if path.is_dir():
        yield from map(_create_array_entry, list_array_files(path))
    elif path.suffix.lower() in ARRAY_SUFFIXES:
        yield _create_array_entry(str(path))
    elif h5py.is_hdf5(path):
        yield from _list_hdf5_entries(path, exit_stack)
    else:
        yield from _list_tsv_entries(path, exit_stack.enter_context(path.open("rb")))


def _check_shape(array: np.ndarray, width: int, subject: str) -> None:
    if array.shape[-1:] != (width,):
        raise CapmakeError(f"{subject} have the shape {list(array.shape)}, and the encoder's `width` is {width}")
    token_count = array.size // width
    if not 1 <= token_count <= MAX_TOKENS:
        raise CapmakeError(f"{subject} have {token_count:,} tokens, and may have 1 to {MAX_TOKENS:,}")


def _create_array_entry(path: str) -> FeatureEntry:
    return FeatureEntry(Path(path).stem, path, partial(_load_array_file, path))


def _load_array_file(path: str) -> np.ndarray:
    if path.lower().endswith(".npy"):
        return np.load(path, "r")
    with np.load(path) as arrays:
        if "feat" not in arrays:
            raise ValueError(f"the key `feat` is missing; it has {format_truncated_list(arrays)}")
        return arrays["feat"]


def _list_hdf5_entries(path: Path, exit_stack: ExitStack) -> list[FeatureEntry]:
    try:
        file = exit_stack.enter_context(h5py.File(path, "r", locking=False))
        return [FeatureEntry(name, str(path), partial(file.__getitem__, name)) for name in file]
    except (OSError, RuntimeError) as error:
        raise CapmakeError(f"{path} is corrupt: {error}") from None


def _list_tsv_entries(path: Path, file: BinaryIO) -> Iterator[FeatureEntry]:
    lines = iter(partial(file.readline, MAX_LINE_BYTES), b"")
    for line_number, line in enumerate(lines, 1):
        cells = line.strip().split(b"\t")
        name = cells[0].decode("utf-8-sig", "replace").strip('" ')
        if not name or name.casefold() == TSV_COLUMNS[0]:
            continue
        location = f"{path}, line {line_number}"
        if len(cells) != len(TSV_COLUMNS) or len(line) == MAX_LINE_BYTES:
            raise CapmakeError(
                f"{location}: expected {', '.join(TSV_COLUMNS)} with tabs between them, in under "
                f"{MAX_LINE_BYTES >> 20} MB. The other supported formats are HDF5 and a directory of .npz or .npy."
            )
        offset = file.tell() - len(line)
        yield FeatureEntry(name, location, partial(_load_tsv_line, file, offset))


def _load_tsv_line(file: BinaryIO, offset: int) -> np.ndarray:
    file.seek(offset)
    *_, count_cell, _, features_cell = file.readline().strip().split(b"\t")
    encoded = features_cell.removeprefix(b"b'").strip(b"'\" ")  # Python 3's csv module writes bytes as b'...'
    try:
        row_count = int(float(count_cell.strip(b'" ')))
        return np.frombuffer(base64.b64decode(encoded, validate=True), "<f4").reshape(row_count, -1)
    except ValueError:
        raise ValueError("the last cell is not `num_boxes` rows of float32 in base64") from None
