"""Read the color tags of an AVIF file, which Pillow does not report. The box layouts are from ISO/IEC 23008-12."""

import io
from collections.abc import Iterator
from pathlib import Path

from capmake.media.color import ColorSpace

BOX_HEADER_BYTES, VERSION_AND_FLAGS_BYTES = 8, 4
NCLX_TYPE = b"nclx"


def read_color_space(path: Path, is_sequence: bool) -> ColorSpace | None:
    """Return the color space of the track if `is_sequence`, otherwise of the primary item. Return None if untagged."""
    content = path.read_bytes()
    if is_sequence:  # the only other track is alpha, which has no color tags
        _, _, tags = _find_box(content, b"moov").partition(b"colr" + NCLX_TYPE)
        return _parse_color_tags(tags)

    # Other items, such as the gain map of an SDR photo, have their own tags.
    metadata = _find_box(content, b"meta")[VERSION_AND_FLAGS_BYTES:]
    primary_item_id = int.from_bytes(_find_box(metadata, b"pitm")[VERSION_AND_FLAGS_BYTES:])
    item_properties = _find_box(metadata, b"iprp")
    property_indices = _read_property_indices(_find_box(item_properties, b"ipma"), primary_item_id)
    for index, (box_type, payload) in enumerate(_iterate_boxes(_find_box(item_properties, b"ipco")), 1):
        if index in property_indices and box_type == b"colr" and payload.startswith(NCLX_TYPE):
            return _parse_color_tags(payload.removeprefix(NCLX_TYPE))
    return None


def _parse_color_tags(tags: bytes) -> ColorSpace | None:
    if len(tags) < 4:
        return None
    return ColorSpace(transfer=int.from_bytes(tags[2:4]), primaries=int.from_bytes(tags[:2]))


def _read_property_indices(associations: bytes, item_id: int) -> set[int]:
    """Return the 1-based indices of the properties that the `ipma` payload `associations` assigns to `item_id`."""
    stream = io.BytesIO(associations)

    def read_integer(byte_count: int) -> int:
        return int.from_bytes(stream.read(byte_count))

    version = read_integer(1)
    flags = read_integer(3)
    read_integer(4)  # the entry count
    id_size = 4 if version else 2
    index_size = 2 if flags & 1 else 1
    index_mask = (1 << (8 * index_size - 1)) - 1  # the top bit marks an essential property
    while stream.tell() < len(associations):
        entry_id = read_integer(id_size)
        index_count = read_integer(1)
        indices = {read_integer(index_size) & index_mask for _ in range(index_count)}
        if entry_id == item_id:
            return indices
    return set()


def _find_box(content: bytes, requested_type: bytes) -> bytes:
    """Return the payload of the first box of `requested_type` in `content`, or empty bytes without one."""
    for box_type, payload in _iterate_boxes(content):
        if box_type == requested_type:
            return payload
    return b""


def _iterate_boxes(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and payload of each top-level box in `content`."""
    offset = 0
    while offset + BOX_HEADER_BYTES <= len(content):
        payload_offset = offset + BOX_HEADER_BYTES
        box_size = int.from_bytes(content[offset : offset + 4])
        if box_size == 1:  # a 64-bit size follows the type
            box_size = int.from_bytes(content[payload_offset : payload_offset + 8])
            payload_offset += 8
        if box_size == 0:  # the box extends to the end
            box_size = len(content) - offset
        yield content[offset + 4 : offset + BOX_HEADER_BYTES], content[payload_offset : offset + box_size]
        offset += max(box_size, BOX_HEADER_BYTES)
