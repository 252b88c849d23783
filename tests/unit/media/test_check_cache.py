"""Test that the cache of media checks is keyed by content."""

import shutil

from media_files import write_photo
from studies import record_decoded_paths

from capmake.media.check_cache import CheckCache


def test_chmod_and_copied_directory_decode_nothing(tmp_path, monkeypatch):
    decoded_paths = record_decoded_paths(monkeypatch)

    def check_directory(directory):
        return CheckCache(tmp_path / "store").check_files(map(str, directory.iterdir()))

    paths = [write_photo(tmp_path / "media" / f"{seed}.png", seed) for seed in range(3)]
    check_directory(tmp_path / "media")
    assert len(decoded_paths) == 3
    paths[0].chmod(0o600)
    assert len(check_directory(tmp_path / "media")) == 3
    assert len(check_directory(shutil.copytree(tmp_path / "media", tmp_path / "copied"))) == 3
    assert len(decoded_paths) == 3
