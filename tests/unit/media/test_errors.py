"""Test which exceptions are reported as UnreadableError."""

import struct

import av
import numpy as np
import pillow_heif
import pytest
from media_files import draw_indexed_frame, write_media, write_video
from PIL import Image

from capmake import media
from capmake.media.content_key import compute_content_key

FRAMES = [draw_indexed_frame(index) for index in range(300)]
SMALL_FRAMES = [draw_indexed_frame(index, 80, 48) for index in range(120)]


@pytest.mark.parametrize(
    ("content", "cause"), [(b"<html>Not found</html>", "not an image"), (b"", "empty"), (None, "No such file")]
)
@pytest.mark.parametrize("name", ["a.jpg", "a.mp4", "a.gif"])
def test_invalid_or_missing_file_error_has_path_and_cause(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(media.UnreadableError, match=f"{name}: .*{cause}"):
        media.middle_frame(tmp_path / name)


@pytest.mark.parametrize(("name", "library"), [("a.mp4", av), ("a.png", Image)])
def test_library_api_change_is_not_reported_as_unreadable(tmp_path, monkeypatch, name, library):
    path = write_media(tmp_path / name, 0)
    monkeypatch.setattr(library, "open", lambda: None)
    with pytest.raises(TypeError, match="argument"):
        media.middle_frame(path)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("suffix", ["jpg", "png", "gif", "tif", "webp", "bmp", "avif", "heic", "mp4"])
def test_corrupt_file_decodes_or_is_reported_as_unreadable(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    if suffix == "heic":
        pillow_heif.from_pillow(Image.fromarray(FRAMES[5])).save(path)
    else:
        write_media(path, 0)
    original = np.frombuffer(path.read_bytes(), np.uint8)
    rng = np.random.default_rng(0)
    unreadable_count = 0
    for _ in range(60):
        content = original.copy()
        offsets = rng.integers(-300, 300, 6)  # headers are at either end
        content[offsets] = rng.integers(0, 256, 6)
        path.write_bytes(content.tobytes())
        assert len(compute_content_key(path)) == 64
        try:
            timeline = media.probe(path)
            frames = media.read_frames(path, timeline and timeline.get_middle_time(), lambda *_: (8, 8))
        except media.UnreadableError:
            unreadable_count += 1
        else:
            assert frames.shape == (1, 8, 8, 3)
    assert unreadable_count > 0


def test_corrupt_sample_size_is_not_reported_as_out_of_memory(tmp_path):
    path = write_video(tmp_path / "a.mp4", SMALL_FRAMES)
    content = bytearray(path.read_bytes())
    struct.pack_into(">I", content, content.index(b"stsz") + 16 + 4 * 100, 0x3F00_0000)
    path.write_bytes(content)
    with pytest.raises(media.UnreadableError, match=r"a\.mp4: a size field"):
        media.middle_frame(path)
