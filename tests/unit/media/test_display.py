"""Test the orientation and pixel aspect ratio of video frames."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from media_files import draw_indexed_frame, read_frame_index, write_video
from media_probes import has_sha256_key, write_tagged_video

from capmake import media

FRAMES = [draw_indexed_frame(index) for index in range(300)]
FRAME = draw_indexed_frame(341)


def test_rotation_tag_is_applied(tmp_path):
    path = write_video(tmp_path / "rotated.mp4", FRAMES[:30])
    content = bytearray(path.read_bytes())
    matrix_offset = content.index(b"tkhd") + 44
    content[matrix_offset : matrix_offset + 20] = struct.pack(">5i", 0, 65536, 0, -65536, 0)  # 90 degrees clockwise
    path.write_bytes(content)
    frame = media.middle_frame(path)
    assert frame.shape == (160, 120, 3)
    assert read_frame_index(np.rot90(frame)) == 15
    assert media.read_frames(path, np.array([0.0]), lambda width, height: (width // 2, 20)).shape == (1, 20, 60, 3)


@pytest.mark.parametrize("x_sign", [1, -1])
@pytest.mark.parametrize("y_sign", [1, -1])
@pytest.mark.parametrize("swaps_axes", [False, True])
def test_display_matrix_maps_pixels_as_mp4_defines(tmp_path, x_sign, y_sign, swaps_axes):
    a, b, c, d = (0, y_sign, x_sign, 0) if swaps_axes else (x_sign, 0, 0, y_sign)
    frame = av.VideoFrame.from_ndarray(FRAME, "rgb24")
    stored = media.middle_frame(write_tagged_video(tmp_path / "plain.mp4", frame))
    y, x = np.indices(stored.shape[:2])
    display_x, display_y = a * x + c * y, b * x + d * y
    expected = np.zeros((np.ptp(display_y) + 1, np.ptp(display_x) + 1, 3), np.uint8)
    expected[display_y - display_y.min(), display_x - display_x.min()] = stored

    path = write_tagged_video(tmp_path / "a.mp4", frame, [a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30])
    np.testing.assert_array_equal(media.middle_frame(path), expected)
    assert has_sha256_key(path) == (a * d - b * c > 0)


def test_degenerate_display_matrix_is_ignored(tmp_path):
    frame = av.VideoFrame.from_ndarray(FRAME, "rgb24")
    path = write_tagged_video(tmp_path / "a.mp4", frame, [0, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30])
    assert read_frame_index(media.middle_frame(path)) == 341


@pytest.mark.parametrize(("ratio", "expected_width"), [("1", 160), ("3/2", 240), ("3/4", 120), ("448/447", 160)])
@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_pixel_aspect_ratio_scales_width(tmp_path, suffix, ratio, expected_width):
    frame = av.VideoFrame.from_ndarray(FRAME, "rgb24")
    path = write_tagged_video(tmp_path / f"a.{suffix}", frame, sample_aspect_ratio=Fraction(ratio))
    pixels = media.middle_frame(path)
    assert pixels.shape == (120, expected_width, 3)
    assert read_frame_index(pixels) == 341
    assert has_sha256_key(path) == (expected_width == 160)


def test_pixel_aspect_ratio_applies_before_rotation(tmp_path):
    frame = av.VideoFrame.from_ndarray(FRAME, "rgb24")
    matrix = [0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30]
    path = write_tagged_video(tmp_path / "a.mp4", frame, matrix, sample_aspect_ratio=Fraction(3, 2))
    assert media.middle_frame(path).shape == (240, 120, 3)
