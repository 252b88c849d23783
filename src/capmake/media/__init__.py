"""Decode images and videos to upright RGB pixels. A file's content determines its format."""

from os import PathLike
from pathlib import Path

import numpy as np

from capmake.media import animation, image, video
from capmake.media.errors import InvalidMediaError, UnreadableError, report_unreadable
from capmake.media.timeline import CLIP_FPS, CLIP_FRAMES, Timeline, read_timeline

__all__ = ["CLIP_FRAMES", "Timeline", "UnreadableError", "centre_clip", "middle_frame", "probe", "read_frames"]


def middle_frame(path: str | PathLike[str]) -> np.ndarray:
    """Return uint8 [height, width, 3]: a video's frame at half its duration, or the image itself."""
    timeline = probe(Path(path))
    if timeline is None:
        return read_frames(Path(path), None)[0]
    return read_frames(Path(path), timeline.get_middle_time())[0]


def centre_clip(path: str | PathLike[str], fps: float = CLIP_FPS, frames: int = CLIP_FRAMES) -> np.ndarray:
    """Return uint8 [frames, height, width, 3] at `fps` around the middle. A short video repeats its end frames."""
    timeline = probe(Path(path))
    if timeline is None:
        return read_frames(Path(path), None).repeat(frames, axis=0)
    return read_frames(Path(path), timeline.get_center_times(fps, frames))


def probe(path: Path) -> Timeline | None:
    """Return a video's timeline, or None for an image."""
    with report_unreadable(path):
        if not path.stat().st_size:
            raise InvalidMediaError("the file is empty")
        if image.is_static_image(path):
            return None
        if animation.is_animation(path):
            return animation.read_timeline(path)
        return read_timeline(path)


def read_frames(
    path: Path, times: np.ndarray | None, resize: image.Resize | None = None, filter: image.Filter = "BICUBIC"
) -> np.ndarray:
    """Return uint8 [times, height, width, 3] for ascending `times` in seconds, or an image if `times` is None."""
    with report_unreadable(path):
        if times is None:
            return image.read_image(path, resize, filter)[None]
        if animation.is_animation(path):
            return animation.read_frames(path, times, resize, filter)
        return video.read_frames(path, times, resize, filter)
