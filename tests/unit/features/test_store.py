import h5py
import numpy as np
import pytest

from capmake.errors import CapmakeError
from capmake.features.store import list_shard_locations, read_features, write_shard


def test_shard_round_trips_items_with_different_token_counts(tmp_path):
    features = {"a": np.ones((3, 2), np.float32), "b": np.full((1, 2), 2, np.float32), "c": np.eye(2, dtype=np.float32)}
    write_shard(tmp_path, features)
    locations = list_shard_locations(tmp_path)
    for content_key, expected in features.items():
        np.testing.assert_array_equal(read_features(locations[content_key]), expected)


@pytest.mark.parametrize(("version", "remedy"), [(1, "again"), (99, "Upgrade")])
def test_shard_with_other_format_version_is_refused(tmp_path, version, remedy):
    write_shard(tmp_path, {"a": np.ones((1, 2), np.float32)})
    (path,) = tmp_path.iterdir()
    with h5py.File(path, "r+") as shard:
        shard.attrs["format"] = version
    with pytest.raises(CapmakeError, match=f"format version {version}.*{remedy}"):
        list_shard_locations(tmp_path)
