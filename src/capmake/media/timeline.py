"""Measure a video's start and duration from its packets, and detect truncation and packet loss."""

from __future__ import annotations

import logging
import struct
from collections import deque
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from capmake.media.container import open_video
from capmake.media.errors import InvalidMediaError
from capmake.media.truncation import check_structure

if TYPE_CHECKING:
    from av import VideoStream
    from av.container import InputContainer
    from av.packet import Packet

logger = logging.getLogger(__name__)

CLIP_FPS, CLIP_FRAMES = 25, 128
TIME_TOLERANCE = 1e-4  # seconds, so that rounding does not move a requested time to just before its frame
NAL_LENGTH = struct.Struct(">I")
NAL_LENGTH_SIZE_OFFSETS = {"h264": 4, "hevc": 21}  # of lengthSizeMinusOne in the avcC and hvcC records
UNDECLARED_DURATION_FORMATS = {"mpeg", "mpegts"}  # FFmpeg estimates their duration from timestamps, which can wrap
MAX_TAIL_PACKETS = 300  # searched for a key frame from which to decode the final frame
MIN_TAIL_PACKETS = 5  # the B-frames that directly follow a key frame can depend on earlier frames


class Timeline(NamedTuple):
    start: float  # seconds
    duration: float

    def get_middle_time(self) -> np.ndarray:
        return self.get_uniform_times(1)

    def get_uniform_times(self, count: int) -> np.ndarray:
        """Return the midpoints of `count` equal intervals."""
        return self.start + self.duration * (np.arange(count) + 0.5) / count

    def get_center_times(self, fps: float = CLIP_FPS, frames: int = CLIP_FRAMES) -> np.ndarray:
        """Return the times of the center frames after resampling. In a short video they reach past both ends."""
        return self.get_middle_time() + (np.arange(frames) - frames // 2) / fps


def read_timeline(path: Path) -> Timeline:
    """Measure the start and duration in one pass over the packets; headers are often wrong about both."""
    with open_video(path) as (container, stream):
        start, end, file_end = inf, -inf, -inf
        is_last_packet_partial = False
        corrupt_times = []
        video_index = stream.index
        has_nal_lengths = _has_nal_lengths(stream)
        # A program stream needs no end marker. A complete transport stream recording can stop inside a frame.
        needs_final_frame = container.format.name == "mpeg"
        tail_packets: deque[Packet] = deque(maxlen=MAX_TAIL_PACKETS)
        for packet in container.demux():
            if needs_final_frame and packet.size and packet.stream_index == video_index:
                tail_packets.append(packet)
            timestamp = packet.pts
            if timestamp is None:
                timestamp = packet.dts
            time_base = packet.time_base
            if timestamp is None or packet.is_discard or not packet.size or not time_base:
                continue
            tick_seconds = float(time_base)
            is_last_packet_partial = packet.is_corrupt
            packet_end = (timestamp + (packet.duration or 0)) * tick_seconds
            file_end = max(file_end, packet_end)
            if packet.stream_index != video_index:
                continue
            start = min(start, timestamp * tick_seconds)
            end = max(end, packet_end)
            if packet.is_corrupt or (has_nal_lengths and not _starts_with_nal_unit(packet)):
                corrupt_times.append(timestamp * tick_seconds)
        if start == inf:
            raise InvalidMediaError("not an image or a video with timed frames")
        _check_declared_duration(container, stream, file_end)
        check_structure(path, container.format.name)
        if is_last_packet_partial:
            raise InvalidMediaError(f"truncated: the last packet, at {file_end:.1f} s, is incomplete")
        if _is_final_frame_corrupt(stream, list(tail_packets)):
            raise InvalidMediaError(f"truncated: the final frame, at {end - start:.1f} s, is incomplete")
    if corrupt_times:
        first_time = corrupt_times[0] - start
        logger.warning("%s: %d corrupt video packet(s), the first at %.1f s", path, len(corrupt_times), first_time)
    return Timeline(start, end - start)


def _check_declared_duration(container: InputContainer, stream: VideoStream, file_end: float) -> None:
    if container.format.name in UNDECLARED_DURATION_FORMATS:
        return
    if container.format.name == "avi":  # FFmpeg shortens a truncated AVI file's duration, but not its frame count
        declared_end = float(stream.frames * (stream.time_base or 0))
    else:
        declared_end = (container.duration or 0) / 1e6
    tolerance = max(0.5, 2 / float(stream.guessed_rate or 1))
    if file_end < declared_end - tolerance:
        raise InvalidMediaError(
            f"truncated: the data ends at {file_end:.1f} s and the header declares {declared_end:.1f} s"
        )


def _is_final_frame_corrupt(stream: VideoStream, tail_packets: list[Packet]) -> bool:
    """Decode `tail_packets` from a late key frame, and return whether the decoder conceals errors in the last one."""
    import av

    key_frame_indices = [index for index, packet in enumerate(tail_packets) if packet.is_keyframe]
    if not key_frame_indices:
        return False
    start_index = key_frame_indices[0]
    for index in key_frame_indices:
        if len(tail_packets) - index >= MIN_TAIL_PACKETS:
            start_index = index
    for packet in tail_packets[start_index:-1]:
        with suppress(av.InvalidDataError):  # a lost packet
            stream.decode(packet)
    try:
        final_frames = [*stream.decode(tail_packets[-1]), *stream.decode(None)]
    except av.InvalidDataError:  # padding after the final frame can form a packet
        return False
    return any(frame.is_corrupt for frame in final_frames)


def _has_nal_lengths(stream: VideoStream) -> bool:
    """Return whether packets are NAL units with 4-byte length prefixes, as H.264 and HEVC are in MP4 and Matroska."""
    offset = NAL_LENGTH_SIZE_OFFSETS.get(stream.cctx.name)
    record = stream.cctx.extradata or b""
    if offset is None or len(record) <= offset:
        return False
    return record[0] == 1 and record[offset] & 3 == NAL_LENGTH.size - 1


def _starts_with_nal_unit(packet: Packet) -> bool:
    payload_size = packet.size - NAL_LENGTH.size
    return payload_size > 0 and 0 < NAL_LENGTH.unpack_from(packet)[0] <= payload_size
