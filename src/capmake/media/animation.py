"""Decode animated WebP and AVIF with Pillow, which composes their alpha channels and applies their orientation."""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

from capmake.media.container import check_video_limits
from capmake.media.errors import InvalidMediaError
from capmake.media.image import (
    Filter,
    Resize,
    convert_to_rgb,
    is_animated,
    open_image,
    read_color_space,
    read_signature,
    resize_image,
)
from capmake.media.timeline import TIME_TOLERANCE, Timeline
from capmake.media.truncation import check_structure

WEBP_FORM_TYPE = b"WEBP"
AVIF_BRANDS = (b"ftypavis", b"ftypavif", b"ftypmsf1", b"ftypmif1")
MAX_IGNORED_DELAY_MS, DEFAULT_DELAY_MS = 10, 100  # as in browsers


def is_animation(path: Path) -> bool:
    signature = read_signature(path)
    if not signature.endswith(WEBP_FORM_TYPE) and signature[4:] not in AVIF_BRANDS:
        return False
    with open_image(path) as image:
        return image is not None and is_animated(image)


def read_timeline(path: Path) -> Timeline:
    if read_signature(path).endswith(WEBP_FORM_TYPE):
        check_structure(path, "webp")
    return Timeline(0.0, max(end_time for _, end_time in _decode_frames(path)))


def read_frames(path: Path, times: np.ndarray, resize: Resize | None, filter: Filter) -> np.ndarray:
    """Return uint8 [times, height, width, 3]: the frame displayed at each of the ascending `times`."""
    frames: list[np.ndarray] = []
    color_space = None
    with closing(_decode_frames(path)) as timed_images:
        for image, end_time in timed_images:
            if image.tell() == 0:
                color_space = read_color_space(path, image)
            elapsed_count = int(np.searchsorted(times, end_time - TIME_TOLERANCE))
            if image.tell() == getattr(image, "n_frames", 1) - 1:  # later times repeat the last frame
                elapsed_count = len(times)
            if elapsed_count > len(frames):
                pixels = resize_image(convert_to_rgb(image, color_space), resize, filter)
                frames += [pixels] * (elapsed_count - len(frames))
            if len(frames) == len(times):
                break
    return np.stack(frames)


def _decode_frames(path: Path) -> Generator[tuple[Image.Image, float], None, None]:
    """Yield the image at each frame, and the frame's end time in seconds. Pillow gives a delay only after decoding."""
    with open_image(path) as image:
        if image is None:
            raise InvalidMediaError("not an image, or its header is corrupt")
        check_video_limits(*image.size)
        end_ms = 0
        for index in range(getattr(image, "n_frames", 1)):
            image.seek(index)
            image.load()
            delay_ms = image.info["duration"]
            if delay_ms <= MAX_IGNORED_DELAY_MS:
                delay_ms = DEFAULT_DELAY_MS
            end_ms += delay_ms
            check_video_limits(*image.size, end_ms / 1000)
            yield image, end_ms / 1000
