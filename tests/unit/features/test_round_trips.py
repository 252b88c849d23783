"""Test that imported and stored features round-trip, and that corrupt ones are never returned."""

from contextlib import ExitStack, suppress

import h5py
import numpy as np
import pytest
from corruption import EDITS, corrupt_file, create_directory
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from model_files import write_bottom_up

from capmake.errors import CapmakeError
from capmake.features.sources import list_entries
from capmake.features.store import list_shard_locations, read_features, write_shard

FEATURES = st.lists(
    arrays(np.float32, st.tuples(st.integers(1, 4), st.just(3)), elements=st.floats(-9, 9, width=32)),
    min_size=1,
    max_size=4,
)


def write_features(directory, format, features_by_id):
    if format == "tsv":
        return write_bottom_up(directory / "all.tsv", features_by_id)
    if format == "h5":
        with h5py.File(directory / "all.h5", "w") as file:
            file.update(features_by_id)
        return directory / "all.h5"
    for item, array in features_by_id.items():
        if format == "npy":
            np.save(directory / item, array)
        else:
            np.savez_compressed(directory / item, feat=array)
    return directory


def read_imported(path):
    with ExitStack() as files:
        return {entry.id: entry.read(3).tolist() for entry in list_entries(path, files)}


@pytest.mark.parametrize("format", ["tsv", "h5", "npy", "npz"])
@given(FEATURES, EDITS)
def test_imports_round_trip_and_corrupt_ones_are_finite_or_refused(tmp_path_factory, format, features, edits):
    features_by_id = {f"i{index}": array for index, array in enumerate(features)}
    path = write_features(create_directory(tmp_path_factory), format, features_by_id)
    assert read_imported(path) == {item: array.tolist() for item, array in features_by_id.items()}
    corrupt_file(min(path.iterdir()) if path.is_dir() else path, edits)
    try:
        assert all(np.isfinite(array).all() for array in read_imported(path).values())
    except CapmakeError as error:
        assert str(path) in str(error)


@given(FEATURES, EDITS)
def test_shard_returns_stored_features_or_raises(tmp_path_factory, features, edits):
    directory = create_directory(tmp_path_factory)
    features_by_digest = {f"digest{index}": array for index, array in enumerate(features)}
    write_shard(directory, features_by_digest)
    for location, expected in zip(list_shard_locations(directory).values(), features, strict=True):
        assert np.array_equal(read_features(location), expected)

    corrupt_file(next(directory.iterdir()).rename(directory / "new.h5"), edits, keep_length=True)
    with suppress(CapmakeError):
        for digest, location in list_shard_locations(directory).items():
            if digest in features_by_digest:
                assert np.array_equal(read_features(location), features_by_digest[digest])


def test_flipped_bit_in_shard_changes_no_feature(tmp_path, tmp_path_factory):
    features = np.float32([[1, 2, 3]])
    write_shard(tmp_path, {"digest": features})
    content = next(tmp_path.iterdir()).read_bytes()
    for offset in np.flatnonzero(np.frombuffer(content, np.uint8)):
        corrupt_content = bytearray(content)
        corrupt_content[offset] ^= 1
        directory = create_directory(tmp_path_factory)
        (directory / "new.h5").write_bytes(corrupt_content)
        with suppress(CapmakeError):
            for location in list_shard_locations(directory).values():
                assert np.array_equal(read_features(location), features)
