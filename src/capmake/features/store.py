"""The feature store: append-only HDF5 shards in one directory for each recipe, and a study's index into them.

shard:  digests [files], tokens [files], checksums [files] (CRC-32), features [sum of tokens, dim]
index:  shards (paths), places [items, 4] (shard, first row, tokens, checksum; shard -1 for an item without features),
        and `still`, the features that a video-only encoder assigns to every image
"""

import io
import logging
import os
import uuid
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from capmake.errors import CapmakeError, check_format
from capmake.features.recipe import RECIPES, AnyRecipe
from capmake.utils.files import write_bytes

log = logging.getLogger(__name__)

FORMAT = 2
NO_SHARD = -1
MAX_OPEN_SHARDS = 200  # macOS allows a process 256 open files


class ShardLocation(NamedTuple):
    shard: str
    first_row: int
    token_count: int
    checksum: int


class ShardLayout(NamedTuple):
    dtype: np.dtype
    byte_offset: int  # of the features in the file
    dim: int


class CorruptStoreError(CapmakeError):
    def __init__(self, path: object) -> None:
        super().__init__(f"{path} is missing or corrupt. Delete it and run with `--forcerun features`.")


def write_shard(directory: Path, features: Mapping[str, np.ndarray]) -> None:
    """Add `[tokens, dim]` features by content key. Shards have unique names, so writers need no lock."""
    token_counts = list(map(len, features.values()))
    concatenated = np.concatenate(list(features.values()))
    checksums = []
    for item_features in np.split(concatenated, np.cumsum(token_counts[:-1], 0, int)):
        checksums.append(zlib.crc32(item_features.tobytes()))
    with _create_hdf5(directory / f"{uuid.uuid4().hex}.h5") as shard:
        shard["features"] = concatenated  # contiguous, so that `read_features` can bypass HDF5
        shard.create_dataset("digests", data=np.array(list(features), "S"), fletcher32=True)
        shard.create_dataset("tokens", data=token_counts, fletcher32=True)
        shard.create_dataset("checksums", data=checksums, fletcher32=True)


def list_shard_locations(directory: Path) -> dict[str, ShardLocation]:
    """Return the location of each item's features by content key. A corrupt shard counts as missing."""
    locations = {}
    for path in sorted(directory.glob("*.h5")):
        try:
            with _open_hdf5(path) as shard:
                content_keys = shard["digests"][:]
                token_counts = shard["tokens"][:]
                checksums = shard["checksums"][:]
        except CorruptStoreError:
            log.warning("%s is corrupt, so its features are computed again. You may delete it.", path)
            continue
        first_rows = np.cumsum(token_counts) - token_counts
        rows = np.column_stack([first_rows, token_counts, checksums]).tolist()
        shard_path = str(path)
        for content_key, row in zip(content_keys, rows, strict=True):
            locations[content_key.decode("latin-1")] = ShardLocation(shard_path, *row)
    return locations


def read_features(location: ShardLocation, verify_checksum: bool = True) -> np.ndarray:
    """Read one item's [tokens, dim] features.

    The file is not memory-mapped: mapped pages would count as the job's memory, and a truncated file would crash it.
    """
    dtype, byte_offset, dim = _read_shard_layout(location.shard)
    row_bytes = dtype.itemsize * dim
    byte_count = location.token_count * row_bytes
    content = os.pread(
        _open_shard_file(location.shard).fileno(), byte_count, byte_offset + location.first_row * row_bytes
    )
    if len(content) != byte_count:
        raise CorruptStoreError(location.shard)
    if verify_checksum and zlib.crc32(content) != location.checksum:
        raise CorruptStoreError(location.shard)
    return np.frombuffer(content, dtype).reshape(location.token_count, dim)


def write_index(
    output_path: Path,
    recipe: AnyRecipe,
    locations: Sequence[ShardLocation | None],
    image_features: np.ndarray | None,
) -> None:
    """Write the index of `locations`, one for each row of the frame index. A row without one has `image_features`."""
    shards = sorted({location.shard for location in locations if location})
    shard_indices = {shard: index for index, shard in enumerate(shards)}
    rows = []
    for location in locations:
        if location:
            rows.append((shard_indices[location.shard], location.first_row, location.token_count, location.checksum))
        else:
            rows.append((NO_SHARD, 0, 0, 0))
    with _create_hdf5(output_path) as index:
        index.attrs["recipe"] = recipe.model_dump_json()
        index["shards"] = shards
        index.create_dataset("places", data=np.array(rows), fletcher32=True)
        if image_features is not None:
            index.create_dataset("still", data=image_features, fletcher32=True)


class StoredFeatures:
    """One encoder's features by row of the frame index. Each item's checksum is verified on its first read."""

    def __init__(self, path: Path) -> None:
        self.image_features: np.ndarray | None = None
        with _open_hdf5(path) as index:
            self.recipe = RECIPES.validate_json(index.attrs["recipe"])
            self._shards: list[str] = index["shards"].asstr()[:].tolist()
            self._locations = index["places"][:]
            if "still" in index:
                self.image_features = index["still"][:]
        self._unverified_mask = np.ones(len(self._locations), bool)

    @property
    def dim(self) -> int:
        return _read_shard_layout(self._shards[0]).dim

    def __getitem__(self, row: int) -> np.ndarray:
        """Return the [tokens, dim] features of `row`."""
        location = self.get_location(row)
        if location:
            features = read_features(location, self._unverified_mask[row])
            self._unverified_mask[row] = False
            return features
        if self.image_features is None:
            raise IndexError(f"Item {row} has no features")
        return self.image_features

    def get_location(self, row: int) -> ShardLocation | None:
        """Return where the features of `row` are stored, or None if no shard has them."""
        shard_index, first_row, token_count, checksum = self._locations[row].tolist()
        if shard_index == NO_SHARD:
            return None
        return ShardLocation(self._shards[shard_index], first_row, token_count, checksum)


def read_items(stores: Sequence[StoredFeatures], rows: np.ndarray) -> Iterator[list[np.ndarray]]:
    """Yield the features from each of `stores`, for each of `rows` of the frame index."""
    for row in rows:
        yield [store[row] for store in stores]


@contextmanager
def _create_hdf5(path: Path) -> Iterator[h5py.File]:
    content = io.BytesIO()  # HDF5 cannot close a file on a full disk
    with h5py.File(content, "w", libver="v110") as file:  # in this version, shapes and types have checksums
        file.attrs["format"] = FORMAT
        yield file
    write_bytes(path, content.getbuffer())


@contextmanager
def _open_hdf5(path: Path) -> Iterator[h5py.File]:
    try:  # these files are immutable, and HDF5's locks fail on many cluster file systems
        with h5py.File(path, "r", locking=False) as file:
            check_format(int(file.attrs["format"]), FORMAT, path)
            yield file
    except PermissionError:
        raise
    except (OSError, KeyError, RuntimeError, TypeError, ValueError):
        raise CorruptStoreError(path) from None


@lru_cache(maxsize=MAX_OPEN_SHARDS)
def _open_shard_file(path: str) -> io.FileIO:
    try:
        return io.FileIO(path)
    except FileNotFoundError:
        raise CorruptStoreError(path) from None


@cache  # so that a store of thousands of shards is read without parsing their HDF5 metadata again
def _read_shard_layout(path: str) -> ShardLayout:
    with _open_hdf5(Path(path)) as shard:
        features = shard["features"]
        return ShardLayout(features.dtype, features.id.get_offset(), features.shape[1])
