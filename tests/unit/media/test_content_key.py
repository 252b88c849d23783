"""Test that a file without display corrections is keyed by its SHA-256."""

import pytest
from media_files import write_media
from media_probes import has_sha256_key


@pytest.mark.parametrize("suffix", ["jpg", "png", "gif", "bmp", "avif", "mp4"])
def test_content_key_of_ordinary_file_is_sha256(tmp_path, suffix):
    assert has_sha256_key(write_media(tmp_path / f"a.{suffix}", 0))
