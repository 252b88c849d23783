"""Test the decoding of the shared reference files."""

import av
import numpy as np
import pytest
from media_files import read_frame_index
from media_probes import read_frame_indices

from capmake import media


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *((name, [150, 73, 225]) for name in ("h264.mp4", "mpeg4.avi", "odd.webm")),
        ("editlist.mp4", [172, 95, 247]),
        ("vfr.mp4", [233, 207, 258]),
        ("uneven.gif", [34, 26, 38]),
        ("zero.gif", [20, 0, 39]),
        ("short.mp4", [22, 0, 44]),
        ("one.mp4", [0, 0, 0]),
        ("late_keyframe.mp4", [180, 120, 255]),
        ("bad_packet.mp4", [150, 73, 225]),
    ],
)
def test_shared_video_has_expected_frame_indices(shared, name, expected):
    assert read_frame_indices(shared / "cases/media" / name) == pytest.approx(expected, abs=1)


def test_shared_rotated_video_is_upright_and_corrupt_videos_are_unreadable(shared):
    rotated_path = shared / "cases/media/rot90.mp4"
    assert read_frame_indices(rotated_path, quarter_turns=-1) == pytest.approx([150, 73, 225], abs=1)
    for name, cause in (("trunc.mp4", "truncated"), ("truncated.wmv", "truncated"), ("nomoov.mp4", "corrupt")):
        with pytest.raises(media.UnreadableError, match=f"{name}: .*{cause}"):
            media.middle_frame(shared / "cases/media" / name)


def test_msvd_middle_frame_matches_sequential_decoding(shared):
    paths = list(shared.glob("cases/media/msvd_*.avi"))
    assert paths
    for path in paths:
        with av.open(path) as container:
            frames = [frame.to_ndarray(format="rgb24", threads=1).astype(int) for frame in container.decode(video=0)]
        middle_frame = media.middle_frame(path)
        assert np.argmin([np.abs(frame - middle_frame).mean() for frame in frames]) == len(frames) // 2


@pytest.mark.parametrize(
    ("name", "shape", "frame_index"),
    [
        ("anamorphic.mp4", (144, 256), 12),
        ("hdr_hlg.mov", (96, 160), 15),
        ("animated.webp", (96, 160), 56),
        ("tiled.heic", (1500, 2000), 341),
        ("exif_text.png", (96, 160), 5),
        ("exif_raw_header_dpi.jpg", (96, 160), 5),
        ("big_profile.png", (96, 160), 5),
        ("mirrored.mov", (96, 160), 150),
    ],
)
def test_shared_case_is_displayed_correctly(shared, name, shape, frame_index):
    frame = media.middle_frame(shared / "cases/media" / name)
    if name == "mirrored.mov":
        frame = np.fliplr(frame)
    assert frame.shape[:2] == shape
    assert read_frame_index(frame) == frame_index
    np.testing.assert_allclose(frame[shape[0] * 3 // 4, shape[1] // 4], (220, 20, 20), atol=30)
