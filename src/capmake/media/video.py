"""Decode video frames by time with PyAV. Resampling happens while decoding, and only the selected frames are scaled."""

from __future__ import annotations

import heapq
import logging
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from capmake.media.container import open_video
from capmake.media.display import read_display_transform
from capmake.media.errors import InvalidMediaError
from capmake.media.timeline import TIME_TOLERANCE

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer
    from av.packet import Packet

    from capmake.media.image import Filter, Resize

logger = logging.getLogger(__name__)

# Other containers seek to frames that cannot be decoded, or report wrong times after a seek.
SEEKABLE_FORMATS = {"mp4", "matroska"}
MAX_REORDERING = 16  # the most frames by which H.264 and HEVC let decoding order differ from display order
RESTARTABLE_CODECS = {"h264", "hevc", "mpeg1video", "mpeg2video", "mpeg4"}  # a GIF's key frames draw over earlier ones
PREROLL_SECONDS = 30  # decoded before the requested time, in a long file that is not seekable
MAX_LOST_PACKETS = 30  # in one decoded interval


def read_frames(path: Path, times: np.ndarray, resize: Resize | None, filter: Filter) -> np.ndarray:
    """Return uint8 [times, height, width, 3]: for each of the ascending `times`, the last frame at or before it."""
    gap_indices = np.flatnonzero(np.diff(times) > PREROLL_SECONDS)  # seeking is faster than decoding a long gap
    intervals = [_read_interval(path, part, resize, filter) for part in np.split(times, gap_indices + 1)]
    if len(intervals) == 1:
        return intervals[0]
    if len({frames.shape[1:] for frames in intervals}) > 1:  # the stream changes its size; use that of the first frame
        height, width = intervals[0].shape[1:3]
        return read_frames(path, times, lambda *_: (width, height), filter)
    return np.concatenate(intervals)


def needs_display_correction(path: Path) -> bool:
    """Return whether the video is mirrored, anamorphic, HDR or BT.2020. This decodes its first frame."""
    with open_video(path) as (container, stream):
        frame = next(FrameDecoder(container, stream).decode_packets(container.demux(stream)), None)
        if frame is None:
            raise InvalidMediaError("no frame can be decoded")
        transform = read_display_transform(stream, frame)
        return transform.is_flipped or transform.width != frame.width or transform.color_space.needs_conversion


def _read_interval(path: Path, times: np.ndarray, resize: Resize | None, filter: Filter) -> np.ndarray:
    from av.video.reformatter import VideoReformatter

    reformatter = VideoReformatter()
    with open_video(path) as (container, stream):
        decoder = FrameDecoder(container, stream)
        frames = decoder.select_frames(times)
        previous_frame = next(frames)  # the first frame fixes the size, which a stream may change midway
        transform = read_display_transform(stream, previous_frame)
        width, height = transform.display_size
        if resize:
            width, height = resize(width, height)
        pixels = np.empty((len(times), height, width, 3), np.uint8)
        pixels[0] = transform.render_frame(previous_frame, (width, height), filter, reformatter)
        for index, frame in enumerate(frames, 1):
            if frame is previous_frame:
                pixels[index] = pixels[index - 1]
            else:
                pixels[index] = transform.render_frame(frame, (width, height), filter, reformatter)
            previous_frame = frame
    if decoder.lost_packets:
        logger.warning("%s: skipped %d video packet(s) that cannot be decoded", path, len(decoder.lost_packets))
    elif decoder.has_concealed_errors:
        logger.warning("%s: the decoder concealed errors in corrupt video frames", path)
    return pixels


class FrameDecoder:
    """Decode one stream, and continue after a packet that the codec rejects."""

    def __init__(self, container: InputContainer, stream: VideoStream) -> None:
        self.container = container
        self.stream = stream
        self.lost_packets: set[tuple[int | None, int | None]] = set()  # by position and DTS; seeks can repeat one
        self.has_concealed_errors = False

    def select_frames(self, times: np.ndarray) -> Iterator[VideoFrame]:
        """Yield the frame displayed at each of the ascending `times`. Times before the first frame yield that frame."""
        timed_frames = self._decode_from(float(times[0]))
        next_timed_frame = next(timed_frames, None)
        if next_timed_frame is None:
            raise InvalidMediaError("no frame can be decoded")
        _, current_frame = next_timed_frame
        next_timed_frame = next(timed_frames, None)
        for time in times:
            while next_timed_frame and next_timed_frame[0] <= time + TIME_TOLERANCE:
                _, current_frame = next_timed_frame
                next_timed_frame = next(timed_frames, None)
            yield current_frame

    def decode_packets(self, packets: Iterable[Packet]) -> Iterator[VideoFrame]:
        import av

        has_key_frame = False
        for packet in packets:
            if not packet.size and packet.dts is not None:  # a repeated frame in Theora; the flush packet has no DTS
                continue
            has_key_frame = has_key_frame or packet.is_keyframe
            try:
                frames = self.stream.decode(packet)
            except MemoryError:
                raise
            except av.FFmpegError as error:
                if has_key_frame:  # earlier packets refer to frames from before the file's start
                    self.lost_packets.add((packet.pos, packet.dts))
                if len(self.lost_packets) > MAX_LOST_PACKETS:
                    raise InvalidMediaError(f"more than {MAX_LOST_PACKETS} video packets cannot be decoded") from error
                continue
            for frame in frames:
                if frame.is_corrupt and has_key_frame:
                    self.has_concealed_errors = True
                yield frame

    def _decode_from(self, time: float) -> Iterator[tuple[float, VideoFrame]]:
        """Yield frames with their times in display order, starting at or before `time` if possible."""
        is_seekable = not SEEKABLE_FORMATS.isdisjoint(self.container.format.name.split(","))
        if is_seekable and self.stream.time_base and time > 1:
            for frame in self._decode_after_seek(time):
                yield _get_time(frame), frame
            return
        # AVI stores no display times, so with B-frames the frames come in order and their timestamps do not.
        buffer_size = 0 if is_seekable else MAX_REORDERING
        buffered_frames: deque[VideoFrame] = deque()
        timestamps: list[float] = []
        for frame in self.decode_packets(self.demux_with_preroll(time)):
            buffered_frames.append(frame)
            heapq.heappush(timestamps, _get_time(frame))
            if len(buffered_frames) > buffer_size:
                yield heapq.heappop(timestamps), buffered_frames.popleft()
        yield from zip(sorted(timestamps), buffered_frames, strict=True)

    def _decode_after_seek(self, time: float) -> Iterator[VideoFrame]:
        """Seek until the first frame is at or before `time`. MP4 seeks by decoding time, so it can be later."""
        for margin in (0, 1, 10, time):
            self._seek_key_frame(time - margin)
            frames = self.decode_packets(self.container.demux(self.stream))
            first_frame = next(frames, None)
            if first_frame is not None and (_get_time(first_frame) <= time or margin == time):
                return chain([first_frame], frames)
        return iter(())

    def _seek_key_frame(self, time: float) -> None:
        """Seek to the last key frame at or before `time`, or to the stream's first key frame if there is none."""
        import av

        timestamp = int(time / self.stream.time_base)
        if abs(timestamp) >= 1 << 63:
            raise InvalidMediaError(f"the time {time:.0f} s is outside the range of the stream's timestamps")
        try:
            self.container.seek(timestamp, stream=self.stream)
        except av.PermissionError:  # FFmpeg's return code -1
            self.container.seek(0, stream=self.stream, backward=False)

    def demux_with_preroll(self, time: float) -> Iterator[Packet]:
        """Skip to the last key frame PREROLL_SECONDS before `time`. Demuxing costs far less than decoding."""
        packets = self.container.demux(self.stream)
        if self.stream.cctx.name not in RESTARTABLE_CODECS:
            return packets
        packets_since_key_frame: list[Packet] = []
        for packet in packets:
            timestamps = [
                value for value in (packet.dts, packet.pts) if value is not None
            ]  # they differ across a pause
            if not timestamps or not packet.time_base or max(timestamps) * packet.time_base > time - PREROLL_SECONDS:
                packets_since_key_frame.append(packet)
                break
            if packet.is_keyframe:
                packets_since_key_frame.clear()
            packets_since_key_frame.append(packet)
        return chain(packets_since_key_frame, packets)


def _get_time(frame: VideoFrame) -> float:
    if frame.time is None:
        raise InvalidMediaError("a frame has no timestamp")
    return frame.time
