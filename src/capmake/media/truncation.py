"""Detect truncation from the structure of a container, which needs no declared duration."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from capmake.media.errors import InvalidMediaError

TAIL_BYTES = 4 << 16  # four times the largest Ogg page or MPEG packet, so that parsing can resynchronize

ASF_DATA_GUID = bytes.fromhex("3626b2758e66cf11a6d900aa0062ce6c")
ASF_FILE_PROPERTIES_GUID = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
ASF_DATA_HEADER_BYTES, ASF_PACKET_SIZE_OFFSET = 50, 92
ASF_PACKET_START = b"\x82\x00\x00"  # the default error correction data
OGG_PAGE_START, OGG_HEADER_BYTES = re.compile(rb"OggS\x00"), 27
OGG_FLAGS_OFFSET, OGG_END_OF_STREAM_FLAG = 5, 4
EBML_SEGMENT_ID, EBML_CLUSTER_ID = bytes.fromhex("18538067"), bytes.fromhex("1f43b675")
EBML_FRAME_DATA_IDS = {EBML_CLUSTER_ID, b"\xa0", b"\xa3"}  # with BlockGroup and SimpleBlock
PS_PACKET_START, PS_PACK_HEADER_ID = re.compile(rb"\x00\x00\x01[\xba-\xff]"), 0xBA
RIFF_FILE_HEADER_BYTES, RIFF_CHUNK_HEADER_BYTES = 12, 8
TS_SYNC_BYTE, TS_PACKET_BYTES = 0x47, 188
TS_STRIDES = (188, 192, 204)  # plain, with M2TS timestamps, with error correction
TS_SYNC_COUNT = 8


def _has_partial_asf_data(file: BinaryIO) -> bool:
    """Compare the Data Object's size with the file's. The index after it is optional."""
    file_size = file.seek(0, os.SEEK_END)
    header_size = _read_integer(file, 16, 8)
    file.seek(min(header_size, file_size))
    if file.read(16) != ASF_DATA_GUID:
        return False
    data_size = _read_integer(file, header_size + 16, 8)
    if data_size > ASF_DATA_HEADER_BYTES:
        return header_size + data_size > file_size

    # A live stream declares no size, but its packets have a fixed one.
    file.seek(0)
    properties_offset = file.read(min(header_size, TAIL_BYTES)).find(ASF_FILE_PROPERTIES_GUID)
    if properties_offset < 0:
        return False
    packet_size = _read_integer(file, properties_offset + ASF_PACKET_SIZE_OFFSET, 4)
    remainder = (file_size - header_size - ASF_DATA_HEADER_BYTES) % max(1, packet_size)
    return _read_tail(file, remainder).startswith(ASF_PACKET_START)


def _has_partial_matroska_cluster(file: BinaryIO) -> bool:
    """Follow the elements' sizes to the end of the file. The index and tags after the last cluster are optional."""
    file_size = file.seek(0, os.SEEK_END)
    file.seek(0)
    while True:
        element_id = _read_ebml_field(file)
        size_field = _read_ebml_field(file)
        if not element_id or not size_field:
            return element_id in EBML_FRAME_DATA_IDS and file.tell() == file_size
        size_mask = (1 << 7 * len(size_field)) - 1
        payload_size = int.from_bytes(size_field) & size_mask
        is_size_unknown = payload_size == size_mask  # as a live stream writes it
        if element_id == EBML_SEGMENT_ID or is_size_unknown:
            continue  # with the first child element
        if file.tell() + payload_size > file_size:
            return element_id in EBML_FRAME_DATA_IDS
        file.seek(payload_size, os.SEEK_CUR)


def _has_partial_webp_data(file: BinaryIO) -> bool:
    """Return whether the chunks end before the RIFF size. libwebp skips zero-filled data as unknown chunks."""
    riff_end = RIFF_CHUNK_HEADER_BYTES + _read_integer(file, 4, 4)
    offset = RIFF_FILE_HEADER_BYTES
    while offset + RIFF_CHUNK_HEADER_BYTES <= riff_end:
        if _read_integer(file, offset, 4) == 0:  # no chunk type
            return True
        payload_size = _read_integer(file, offset + 4, 4)
        offset += RIFF_CHUNK_HEADER_BYTES + payload_size + payload_size % 2
    return False


def _has_partial_ogg_stream(file: BinaryIO) -> bool:
    """Return whether the last page is incomplete or lacks the end-of-stream flag."""
    tail = _read_tail(file, TAIL_BYTES)
    pages = list(_iterate_records(tail, OGG_PAGE_START, _get_ogg_page_size))
    if not pages:
        return False
    start_offset, end_offset = pages[-1]
    return end_offset > len(tail) or not tail[start_offset + OGG_FLAGS_OFFSET] & OGG_END_OF_STREAM_FLAG


def _has_partial_ps_packet(file: BinaryIO) -> bool:
    tail = _read_tail(file, TAIL_BYTES)
    packets = _iterate_records(tail, PS_PACKET_START, _get_ps_packet_size)
    return any(end_offset > len(tail) for _, end_offset in packets)


def _has_partial_ts_packet(file: BinaryIO) -> bool:
    """Locate the last sync byte by its period. Payload can imitate that, so one complete candidate is enough."""
    last_packet_sizes = []
    for stride in TS_STRIDES:
        reversed_tail = _read_tail(file, stride * TS_SYNC_COUNT)[::-1]
        for offset in range(stride):
            if set(reversed_tail[offset::stride]) == {TS_SYNC_BYTE}:
                last_packet_sizes.append(offset + 1)
    return max(last_packet_sizes, default=TS_PACKET_BYTES) < TS_PACKET_BYTES


# By format name, which for videos is FFmpeg's demuxer name: the predicate, and the name of the incomplete record.
STRUCTURE_CHECKS = {
    "asf": (_has_partial_asf_data, "the ASF data object"),
    "matroska,webm": (_has_partial_matroska_cluster, "a Matroska cluster"),
    "ogg": (_has_partial_ogg_stream, "an Ogg stream"),
    "mpeg": (_has_partial_ps_packet, "an MPEG program stream packet"),
    "mpegts": (_has_partial_ts_packet, "an MPEG transport stream packet"),
    "webp": (_has_partial_webp_data, "the WebP chunk sequence"),
}


def check_structure(path: Path, format_name: str) -> None:
    """Raise InvalidMediaError if the file ends inside a record. Formats outside STRUCTURE_CHECKS pass."""
    if format_name not in STRUCTURE_CHECKS:
        return
    is_truncated, record_name = STRUCTURE_CHECKS[format_name]
    with path.open("rb") as file:
        if is_truncated(file):
            raise InvalidMediaError(f"truncated: the file ends inside {record_name}")


def _read_integer(file: BinaryIO, offset: int, byte_count: int) -> int:
    file.seek(offset)
    return int.from_bytes(file.read(byte_count), "little")


def _read_tail(file: BinaryIO, byte_count: int) -> bytes:
    file_size = file.seek(0, os.SEEK_END)
    file.seek(max(0, file_size - byte_count))
    return file.read()


def _read_ebml_field(file: BinaryIO) -> bytes:
    """Read a variable-length integer with its length marker. Return empty bytes if it is incomplete or invalid."""
    field = file.read(1)
    if field in (b"", b"\0"):
        return b""
    field_size = 9 - field[0].bit_length()
    field += file.read(field_size - 1)
    if len(field) < field_size:
        return b""
    return field


def _iterate_records(
    data: bytes, record_start: re.Pattern[bytes], get_size: Callable[[bytes, int], int]
) -> Iterator[tuple[int, int]]:
    """Yield the start offset and declared end offset of each record in `data`, and skip padding between records."""
    match = record_start.search(data)
    while match:
        end_offset = match.start() + get_size(data, match.start())
        yield match.start(), end_offset
        match = record_start.search(data, end_offset)


def _get_ogg_page_size(data: bytes, offset: int) -> int:
    table_offset = offset + OGG_HEADER_BYTES
    segment_count = int.from_bytes(data[table_offset - 1 : table_offset])
    return OGG_HEADER_BYTES + segment_count + sum(data[table_offset : table_offset + segment_count])


def _get_ps_packet_size(data: bytes, offset: int) -> int:
    if data[offset + 3] == PS_PACK_HEADER_ID:
        return 12  # in MPEG-1; the further bytes of MPEG-2 are skipped as padding
    return 6 + int.from_bytes(data[offset + 4 : offset + 6])
