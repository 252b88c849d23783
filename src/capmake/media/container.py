"""Open a video container with PyAV, and select its video stream."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from capmake.media.errors import InvalidMediaError

if TYPE_CHECKING:
    from av import VideoStream
    from av.container import InputContainer

MAX_FRAME_PIXELS = 8192 * 8192
MAX_HOURS = 24
FFMPEG_MAX_ALLOCATION_BYTES = 1 << 31


@contextmanager
def open_video(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    """Open the container, and convert the errors that FFmpeg reports while it is open to InvalidMediaError."""
    import av

    try:  # an absolute path, since FFmpeg parses the text before a colon as a protocol
        container = av.open(str(path.absolute()))
    except (av.InvalidDataError, av.EOFError):
        raise InvalidMediaError("not an image or a video, or its header is corrupt") from None
    except av.FFmpegError as error:
        raise InvalidMediaError(error.strerror) from error
    with container:
        try:
            yield container, _select_video_stream(container)
        except av.MemoryError as error:
            # FFmpeg also returns ENOMEM for a size above its own limit. This raises if memory is in fact exhausted.
            np.empty(FFMPEG_MAX_ALLOCATION_BYTES, np.uint8)
            raise InvalidMediaError("a size field in the file is corrupt") from error
        except av.FFmpegError as error:
            raise InvalidMediaError(error.strerror) from error


def check_video_limits(width: int, height: int, duration_seconds: float = 0) -> None:
    if width * height > MAX_FRAME_PIXELS:
        raise InvalidMediaError(f"{width} x {height} pixels is above the limit of {MAX_FRAME_PIXELS:,}")
    if duration_seconds > MAX_HOURS * 3600:
        raise InvalidMediaError(f"longer than the limit of {MAX_HOURS} hours")


def _select_video_stream(container: InputContainer) -> VideoStream:
    best_stream = container.streams.best("video")
    if best_stream is None or best_stream.cctx is None:
        raise InvalidMediaError("no video stream that can be decoded")
    stream = next(video for video in container.streams.video if video.index == best_stream.index)
    if not stream.cctx.width * stream.cctx.height:
        raise InvalidMediaError("not an image or a video, or its header is corrupt")
    if stream.frames == 1 and stream.disposition.dependent in stream.disposition:
        raise InvalidMediaError("a tiled image that the HEIF and AVIF decoders reject")  # FFmpeg would give one tile
    check_video_limits(stream.cctx.width, stream.cctx.height, (container.duration or 0) / 1e6)
    stream.cctx.thread_count = 1  # files are decoded in parallel already
    return stream
