"""Read the PNG chunks that Pillow and FFmpeg do not report."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from capmake.media.color import ColorSpace
from capmake.media.errors import InvalidMediaError

SIGNATURE_BYTES, CRC_BYTES = 8, 4
CHUNK_HEADER = struct.Struct(">I4s")  # the payload size and the chunk type


def check_end_chunk(path: Path) -> None:
    """Raise InvalidMediaError unless the chunk sequence reaches IEND."""
    with path.open("rb") as file:
        if b"IEND" not in _iterate_chunk_types(file):
            raise InvalidMediaError("truncated: the PNG data ends before the IEND chunk")


def read_color_space(path: Path) -> ColorSpace | None:
    """Return the color space in the cICP chunk, which precedes the pixel data, or None without one."""
    with path.open("rb") as file:
        for chunk_type in _iterate_chunk_types(file):
            if chunk_type == b"IDAT":
                break
            if chunk_type == b"cICP":
                primaries = int.from_bytes(file.read(1))
                transfer = int.from_bytes(file.read(1))
                return ColorSpace(transfer, primaries)
    return None


def _iterate_chunk_types(file: BinaryIO) -> Iterator[bytes]:
    """Yield each chunk's type with `file` positioned at its payload. Stop at an incomplete or invalid header."""
    offset = SIGNATURE_BYTES
    while True:
        file.seek(offset)
        header = file.read(CHUNK_HEADER.size)
        if len(header) < CHUNK_HEADER.size:
            return
        payload_size, chunk_type = CHUNK_HEADER.unpack(header)
        if not chunk_type.isalpha():
            return
        yield chunk_type
        offset += CHUNK_HEADER.size + payload_size + CRC_BYTES
