"""Convert decoded video frames to what a player displays: oriented, with square pixels, in sRGB."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from capmake.media.color import ColorSpace, convert_to_srgb
from capmake.media.container import check_video_limits

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.video.reformatter import VideoReformatter

    from capmake.media.image import Filter

MAX_PIXEL_ASPECT = 10  # a ratio beyond this or its inverse is corrupt metadata
SQUARE_PIXEL_CODECS = {"gif", "apng"}  # browsers ignore their aspect fields


class DisplayTransform(NamedTuple):
    """The steps from a stored frame to the displayed one, in order."""

    width: int  # with square pixels, before rotation
    height: int
    color_space: ColorSpace
    is_flipped: bool  # top to bottom; with the rotations, this gives all eight orientations
    quarter_turns: int  # counterclockwise

    @property
    def display_size(self) -> tuple[int, int]:
        return self._rotate_size((self.width, self.height))

    def render_frame(
        self, frame: VideoFrame, size: tuple[int, int], filter: Filter, reformatter: VideoReformatter
    ) -> np.ndarray:
        """Return uint8 [height, width, 3], where `size` is the width and height after rotation."""
        width, height = self._rotate_size(size)
        pixel_format = "rgb48le" if self.color_space.needs_conversion else "rgb24"
        scaled = reformatter.reformat(frame, width, height, format=pixel_format, interpolation=filter, threads=1)
        pixels: np.ndarray = scaled.to_ndarray()
        if self.color_space.needs_conversion:
            pixels = convert_to_srgb(pixels, self.color_space)
        if self.is_flipped:
            pixels = np.flipud(pixels)
        return np.rot90(pixels, self.quarter_turns)

    def _rotate_size(self, size: tuple[int, int]) -> tuple[int, int]:
        width, height = size
        if self.quarter_turns % 2:
            return height, width
        return width, height


def read_display_transform(stream: VideoStream, frame: VideoFrame) -> DisplayTransform:
    width = _compute_square_pixel_width(stream, frame.width)
    check_video_limits(width, frame.height)
    color_space = ColorSpace(frame.color_trc, frame.color_primaries)
    is_flipped, quarter_turns = _read_orientation(frame)
    return DisplayTransform(width, frame.height, color_space, is_flipped, quarter_turns)


def _compute_square_pixel_width(stream: VideoStream, stored_width: int) -> int:
    pixel_aspect = float(stream.sample_aspect_ratio or 1)
    if stream.cctx.name in SQUARE_PIXEL_CODECS or not 1 / MAX_PIXEL_ASPECT <= pixel_aspect <= MAX_PIXEL_ASPECT:
        return stored_width
    width = stored_width * pixel_aspect
    if abs(width - stored_width) < 1:  # scalers write such a ratio when they round a size
        return stored_width
    return max(1, round(width))


def _read_orientation(frame: VideoFrame) -> tuple[bool, int]:
    """Decompose the display matrix into a vertical flip and counterclockwise quarter turns."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False, 0
    a, b, _, c, d = struct.unpack_from("5i", matrix)
    if a == c == 0 or b == d == 0:  # a degenerate matrix has no angle
        return False, 0
    is_flipped = a * d < b * c  # a flip negates the second row, and `frame.rotation` is the angle of the first
    return is_flipped, round(frame.rotation / 90) % 4
