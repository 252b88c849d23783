"""Test frame timing in animated images."""

import numpy as np
import pytest
from media_files import draw_indexed_frame, read_frame_index
from media_probes import read_frame_indices
from PIL import Image

from capmake import media

FRAMES = [draw_indexed_frame(index) for index in range(300)]


@pytest.mark.parametrize(("delays", "expected"), [([0] * 40, [20, 0, 39]), ([50] * 20 + [450] * 20, [28, 23, 34])])
def test_gif_delays_match_browser_playback(tmp_path, delays, expected):
    first_image, *other_images = map(Image.fromarray, FRAMES[:40])
    first_image.save(tmp_path / "a.gif", save_all=True, append_images=other_images, duration=delays)
    assert read_frame_indices(tmp_path / "a.gif") == expected


@pytest.mark.parametrize("suffix", ["webp", "avif"])
@pytest.mark.parametrize(("delays", "expected"), [([5] * 10, [0, 0, 5, 9]), ([50] * 5 + [450] * 5, [0, 0, 7, 9])])
def test_animation_frames_follow_delays_on_white_background(tmp_path, suffix, delays, expected):
    path = tmp_path / f"a.{suffix}"
    alpha = np.full((120, 160), 255, np.uint8)
    alpha[60:, 80:] = 0
    first_image, *other_images = (Image.fromarray(np.dstack([draw_indexed_frame(index), alpha])) for index in range(10))
    first_image.save(path, save_all=True, append_images=other_images, duration=delays, speed=10)
    frames = media.read_frames(path, np.array([-1, 0, *media.probe(path).get_middle_time(), 99]))
    assert [read_frame_index(frame) for frame in frames] == expected
    assert frames[:, 90, 120].min() > 250
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(media.UnreadableError, match=f"a.{suffix}"):
        media.middle_frame(path)
