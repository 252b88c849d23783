"""Decode and resize the frames that a recipe selects. This runs in decoding workers, so it imports no torch."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from capmake import media
from capmake.features.preprocessing import Preprocessing, scale_short_side
from capmake.features.recipe import Recipe

MAX_FULL_SIZE_FRAMES = 8  # in memory before resizing
MAX_DETECTOR_ASPECT = 1333 / 800  # DETR's training images had at most this ratio at full size
MIN_DETECTOR_SIDE = 32

Source = tuple[Path, media.Timeline | None]  # an image has no timeline


class Pixels(NamedTuple):
    frames: np.ndarray  # uint8 [frames, height, width, 3]
    detector_frames: np.ndarray | None  # the same at the detector's size, for `tokens: regions`


def read_pixels(
    path: Path,
    timeline: media.Timeline | None,
    recipe: Recipe,
    preprocessing: Preprocessing,
    keep_clip_aspect: bool = False,
) -> Pixels:
    """Decode the recipe's frames. Without `recipe.crop` nothing is cropped, since a caption may describe any part.

    Frames are square, except that with `keep_clip_aspect` those of `frames: clip` and `whole` keep their aspect ratio.
    """
    times = None
    if timeline:
        times = _select_times(timeline, recipe)
    detector_frames = None
    if recipe.tokens == "regions":
        detector_frames = media.read_frames(path, times, partial(_get_detector_shape, recipe.detector_size))
    if keep_clip_aspect and recipe.frames != "middle":
        return Pixels(media.read_frames(path, times, partial(scale_short_side, preprocessing.size)), detector_frames)

    if not recipe.crop:
        preprocessing = preprocessing.remove_crop()
    frames = _read_resized_frames(path, times, preprocessing)
    size = preprocessing.size
    top = (frames.shape[1] - size) // 2
    left = (frames.shape[2] - size) // 2
    frames = frames[:, top : top + size, left : left + size]
    if preprocessing.bgr:
        frames = np.ascontiguousarray(frames[..., ::-1])
    return Pixels(frames, detector_frames)


def _select_times(timeline: media.Timeline, recipe: Recipe) -> np.ndarray:
    if recipe.frames == "clip":
        return timeline.get_center_times()[recipe.stride // 2 :: recipe.stride]
    if recipe.frames == "whole":
        return timeline.get_uniform_times(recipe.count)
    return timeline.get_uniform_times(1)


def _read_resized_frames(path: Path, times: np.ndarray | None, preprocessing: Preprocessing) -> np.ndarray:
    resampling = preprocessing.resampling
    if resampling in ("BICUBIC", "BILINEAR"):
        return media.read_frames(path, times, preprocessing.get_resize_shape, resampling)
    # The decoders scale with only those two filters, so Pillow applies any other to full-size frames.
    chunks: list[np.ndarray | None] = [None]
    if times is not None:
        chunks = [*np.split(times, range(MAX_FULL_SIZE_FRAMES, len(times), MAX_FULL_SIZE_FRAMES))]
    frames = []
    shape = None  # of the first frame, since a video may change its resolution
    for chunk in chunks:
        for frame in media.read_frames(path, chunk):
            image = Image.fromarray(frame)
            shape = shape or preprocessing.get_resize_shape(*image.size)
            frames.append(np.asarray(image.resize(shape, Image.Resampling[resampling])))
    return np.stack(frames)


def _get_detector_shape(short_side: int, width: int, height: int) -> tuple[int, int]:
    scale = min(short_side / min(width, height), short_side * MAX_DETECTOR_ASPECT / max(width, height))
    return max(MIN_DETECTOR_SIDE, round(width * scale)), max(MIN_DETECTOR_SIDE, round(height * scale))
