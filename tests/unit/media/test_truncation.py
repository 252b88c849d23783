"""Test that truncated files are unreadable, and that complete files are not."""

import io
import struct

import av
import numpy as np
import pytest
from media_files import draw_indexed_frame, draw_noisy_image, read_frame_index, write_video
from PIL import Image

from capmake import media

FRAMES = [draw_indexed_frame(index) for index in range(300)]
SMALL_FRAMES = [draw_indexed_frame(index, 80, 48) for index in range(120)]
CONTAINERS = [
    ("a.wmv", "wmv2"),
    ("a.ogv", "libvpx"),
    ("a.ts", "libx264"),
    ("a.m2ts", "libx264"),
    ("a.mpg", "mpeg1video"),
    ("a.vob", "mpeg2video"),
]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.gif", "a.jpg", "a.png"])
def test_truncated_file_is_unreadable(tmp_path, name):
    path = tmp_path / name
    first_image, *other_images = map(Image.fromarray, FRAMES[:40])
    if name in ("a.jpg", "a.png"):
        Image.effect_noise((200, 200), 50).save(path)
    elif name == "a.gif":
        first_image.save(path, save_all=True, append_images=other_images, duration=100)
    else:
        write_video(path, FRAMES, container_options={"movflags": "faststart"} if name == "a.mp4" else None)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 4 // 5])
    with pytest.raises(media.UnreadableError, match=f"{name}: .*truncated"):
        media.middle_frame(path)


@pytest.mark.parametrize(("name", "codec"), CONTAINERS)
def test_file_that_ends_inside_a_record_is_truncated(tmp_path, caplog, name, codec):
    path = write_video(tmp_path / name, [draw_noisy_image(seed) for seed in range(60)], codec=codec)
    content = path.read_bytes()
    for padding_size in (0, 100, 4096):
        path.write_bytes(content + bytes(padding_size))
        assert media.probe(path).duration == pytest.approx(2, abs=0.1)
    assert not caplog.records
    for fraction in (0.5, 0.7, 0.9):
        path.write_bytes(content[: (int(len(content) * fraction) + 100) | 1])  # not at a packet boundary
        with pytest.raises(media.UnreadableError, match=f"{name}: truncated"):
            media.probe(path)


def test_zero_filled_wmv_is_truncated(tmp_path):
    path = write_video(tmp_path / "a.wmv", [draw_noisy_image(seed) for seed in range(60)], codec="wmv2")
    content = path.read_bytes()
    path.write_bytes(content[: len(content) * 3 // 10].ljust(len(content), b"\0"))
    with pytest.raises(media.UnreadableError, match=r"truncated: .* the header declares 2\.0 s"):
        media.probe(path)


@pytest.mark.parametrize("suffix", ["png", "webp", "avif"])
def test_animation_with_missing_frames_is_unreadable(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    images = [Image.fromarray(draw_noisy_image(seed)) for seed in range(10)]
    images[0].save(path, save_all=True, append_images=images[1:], duration=100, speed=10)
    content = path.read_bytes()
    path.write_bytes(content + bytes(100))
    assert media.probe(path).duration == pytest.approx(1)
    sizes = [len(content) * tenths // 10 for tenths in range(2, 9)]
    if suffix == "png":
        sizes.append(content.rindex(b"fcTL") - 4)  # at a frame boundary
    if suffix == "webp":
        sizes.append(content.rindex(b"ANMF"))
    for size in sizes:
        for truncated_content in (content[:size], content[:size].ljust(len(content), b"\0")):
            path.write_bytes(truncated_content)
            with pytest.raises(media.UnreadableError, match=path.name):
                media.probe(path)


@pytest.mark.parametrize("has_cluster_size", [True, False])
@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "libx264"), ("a.webm", "libvpx")])
def test_live_matroska_with_partial_block_is_truncated(tmp_path, name, codec, has_cluster_size):
    frames = [draw_noisy_image(seed) for seed in range(30)]
    path = write_video(tmp_path / name, frames, codec=codec, container_options={"live": "1"})
    content = bytearray(path.read_bytes())
    if not has_cluster_size:  # as browsers record it
        size_offset = content.rindex(bytes.fromhex("1f43b675")) + 4
        field_size = 9 - content[size_offset].bit_length()
        content[size_offset : size_offset + field_size] = bytes.fromhex("01ffffffffffffff")
    with av.open(io.BytesIO(content)) as container:
        assert container.duration is None
    for padding_size in (0, 100):
        path.write_bytes(content + bytes(padding_size))
        assert media.probe(path).duration == pytest.approx(1, abs=0.1)
    path.write_bytes(content[:-5])
    with pytest.raises(media.UnreadableError, match="truncated: the file ends inside a Matroska cluster"):
        media.probe(path)


def test_matroska_with_partial_optional_index_is_complete(tmp_path):
    path = write_video(tmp_path / "a.mkv", SMALL_FRAMES[:30])
    path.write_bytes(path.read_bytes()[:-5])
    assert media.probe(path).duration == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("name", "codec"), [("a.mpg", "mpeg1video"), ("a.vob", "mpeg2video")])
def test_program_stream_that_ends_at_pack_boundary_is_truncated(tmp_path, name, codec):
    frames = [np.tile(draw_noisy_image(seed), (3, 3, 1)) for seed in range(30)]
    path = write_video(tmp_path / name, frames, codec=codec, options={"bf": "2"})
    content = path.read_bytes()
    assert media.probe(path).duration == pytest.approx(1, abs=0.1)
    for pack_count in (8, 12, 16):
        path.write_bytes(content[: 2048 * pack_count])
        with pytest.raises(media.UnreadableError, match="truncated: the final frame"):
            media.probe(path)


def test_ogg_without_end_of_stream_page_is_truncated(tmp_path):
    path = write_video(tmp_path / "a.ogv", SMALL_FRAMES, codec="libvpx")
    content = path.read_bytes()
    path.write_bytes(content[: content.rindex(b"OggS")])
    with pytest.raises(media.UnreadableError, match="truncated: the file ends inside an Ogg stream"):
        media.probe(path)


def test_transport_stream_with_timestamp_wraparound_is_complete(tmp_path):
    wraparound_seconds = 2**33 / 90_000
    options = {"output_ts_offset": str(wraparound_seconds - 2)}
    path = write_video(tmp_path / "a.ts", SMALL_FRAMES, container_options=options)
    assert media.probe(path).duration == pytest.approx(4, abs=0.1)


def test_wmv_without_its_optional_index_is_complete(tmp_path):
    path = write_video(tmp_path / "a.wmv", SMALL_FRAMES, codec="wmv2")
    content = path.read_bytes()
    path.write_bytes(content[: content.rindex(bytes.fromhex("90080033b1e5cf11"))])
    assert read_frame_index(media.middle_frame(path)) == pytest.approx(60, abs=1)


def test_live_wmv_with_partial_last_packet_is_truncated(tmp_path):
    path = write_video(tmp_path / "a.wmv", SMALL_FRAMES, codec="wmv2")
    content = bytearray(path.read_bytes())
    (header_size,) = struct.unpack_from("<Q", content, 16)
    struct.pack_into("<Q", content, header_size + 16, 0)  # the size of the Data Object
    path.write_bytes(content)
    assert media.probe(path).duration == pytest.approx(4, abs=0.1)
    path.write_bytes(content[:-1000])
    with pytest.raises(media.UnreadableError, match="truncated"):
        media.probe(path)
