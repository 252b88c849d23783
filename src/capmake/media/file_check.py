"""Decode one file to check it. Worker processes import this module, so it imports no pandas."""

import io
from functools import partial
from math import nan
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from capmake import media
from capmake.media.content_key import compute_content_key
from capmake.media.errors import report_unreadable
from capmake.media.image import open_image
from capmake.utils.files import get_file_state

THUMBNAIL_SIDE, FRAME_SIDE = 224, 144
SIGNATURE_SIDE, DETAIL_SIDE = 16, 128
# A JPEG that is decoded at a fraction of its size is misaligned by up to one pixel of that size.
DETAIL_DECODE_SIDE = 1024


class FileCheck(NamedTuple):
    path: str
    state: str  # from `get_file_state`
    digest: str = ""
    kind: str = ""
    start: float = nan
    duration: float = nan
    cause: str = ""
    thumbnail: bytes = b""  # JPEG; of a video, four frames in two rows
    width: int = 0
    height: int = 0
    signature: bytes = b""  # the perceptual hash: uint8 YCbCr [frames, SIGNATURE_SIDE, SIGNATURE_SIDE, 3]
    detail: bytes = b""  # JPEG of the same frames at DETAIL_SIDE, stacked vertically
    has_palette: bool = False  # an image with indexed colors, such as a GIF


def check_file(path: str, thumbnail: bool, detail: bool = False) -> FileCheck:
    """Decode an image whole, or a video's center clip. `thumbnail` and `detail` request those optional fields."""
    state = get_file_state(path)
    try:
        timeline = media.probe(Path(path))
        times = _get_sample_times(timeline) if timeline else None
        sizes: list[tuple[int, int]] = []
        frames = media.read_frames(Path(path), times, partial(_record_and_fit_size, sizes, timeline is not None))
        detail_jpeg = _read_detail(Path(path), times) if detail else b""
        has_palette = timeline is None and _has_palette(Path(path))
        _, content_key = read_content_key(path)
    except media.UnreadableError as error:
        return FileCheck(path, state, cause=error.cause)
    start, duration = timeline or (nan, nan)
    width, height = sizes[0]
    return FileCheck(
        path,
        state,
        digest=content_key,
        kind="video" if timeline else "still",
        start=start,
        duration=duration,
        thumbnail=_encode_thumbnail(frames) if thumbnail else b"",
        width=width,
        height=height,
        signature=_stack_frames(frames, SIGNATURE_SIDE).convert("YCbCr").tobytes(),
        detail=detail_jpeg,
        has_palette=has_palette,
    )


def read_content_key(path: str) -> tuple[str, str]:
    """Return the file's state and its content key."""
    state = get_file_state(path)
    with report_unreadable(Path(path)):
        return state, compute_content_key(Path(path))


def _has_palette(path: Path) -> bool:
    with report_unreadable(path), open_image(path) as image:
        return image is not None and image.mode == "P"


def _read_detail(path: Path, times: np.ndarray | None) -> bytes:
    frames = media.read_frames(path, times, partial(_fit_size, DETAIL_DECODE_SIDE))
    buffer = io.BytesIO()
    _stack_frames(frames, DETAIL_SIDE).save(buffer, "JPEG", quality=95, subsampling="4:4:4")
    return buffer.getvalue()


def _stack_frames(frames: np.ndarray, side: int) -> Image.Image:
    squares = [Image.fromarray(frame).resize((side, side), Image.Resampling.BILINEAR) for frame in frames]
    return Image.fromarray(np.vstack([np.asarray(square) for square in squares]))


def _encode_thumbnail(frames: np.ndarray) -> bytes:
    pixels = frames[0]
    if len(frames) > 1:
        pixels = np.vstack([np.hstack([*frames[:2]]), np.hstack([*frames[2:]])])
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=60, optimize=True)
    return buffer.getvalue()


def _get_sample_times(timeline: media.Timeline) -> np.ndarray:
    """Return four evenly spaced times, from the first frame of the center clip to its last."""
    first, last = timeline.get_center_times()[[0, -1]].clip(timeline.start, timeline.start + timeline.duration)
    return np.linspace(first, last, 4)


def _record_and_fit_size(sizes: list[tuple[int, int]], is_video: bool, width: int, height: int) -> tuple[int, int]:
    """Append the source size, which only the decoder knows, to `sizes`, and return the thumbnail's size."""
    sizes.append((width, height))
    return _fit_size(FRAME_SIDE if is_video else THUMBNAIL_SIDE, width, height)


def _fit_size(max_side: int, width: int, height: int) -> tuple[int, int]:
    scale = min(1, max_side / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))
