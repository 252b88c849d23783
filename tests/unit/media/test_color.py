"""Test the conversion of HDR and BT.2020 pixels to sRGB."""

import struct

import av
import numpy as np
import pillow_heif
import pytest
from media_probes import has_sha256_key, write_tagged_video
from PIL import Image, PngImagePlugin

from capmake import media
from capmake.media import avif

PQ, HLG, BT2020, BT2020_SDR_TRANSFER = 16, 18, 9, 14
# From ITU-R BT.2087, and the inverse of the direction under test.
BT709_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])


def encode_signal(srgb, transfer):
    """Encode an sRGB color in BT.2020 with the forward equations of BT.2100, and reference white at 203 nits."""
    signal = np.array(srgb) / 255
    linear = BT709_TO_BT2020 @ np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    if transfer == PQ:
        power = (linear * 203 / 10_000) ** (2610 / 16384)
        return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    if transfer == HLG:
        display = linear * 203 / 1000
        scene = display * (display @ [0.2627, 0.6780, 0.0593]) ** (-0.2 / 1.2)
        logarithmic = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
        return np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithmic)
    return 1.055 * linear ** (1 / 2.4) - 0.055


def write_bt2020_video(path, signal, transfer):
    luma = signal @ [0.2627, 0.6780, 0.0593]
    codes = [64 + 876 * luma, 512 + 896 * (signal[2] - luma) / 1.8814, 512 + 896 * (signal[0] - luma) / 1.4746]
    frame = av.VideoFrame(32, 32, "yuv420p10le")
    for plane, code in zip(frame.planes, codes, strict=True):
        plane.update(np.full(plane.buffer_size // 2, round(code), np.uint16))
    tags = {"color_trc": transfer, "color_primaries": BT2020, "colorspace": BT2020, "color_range": 1}
    for name, value in tags.items():
        setattr(frame, name, value)
    return write_tagged_video(path, frame, pix_fmt="yuv420p10le", **tags)


@pytest.mark.parametrize("transfer", [PQ, HLG, BT2020_SDR_TRANSFER])
@pytest.mark.parametrize("color", [(190, 60, 50), (60, 170, 90), (50, 70, 200), (118, 118, 118)])
def test_bt2020_video_recovers_srgb_midtones(tmp_path, transfer, color):
    path = write_bt2020_video(tmp_path / "a.mp4", encode_signal(color, transfer), transfer)
    np.testing.assert_allclose(media.middle_frame(path)[16, 16], color, atol=3)
    assert not has_sha256_key(path)


@pytest.mark.parametrize(("transfer", "reference_white"), [(PQ, 0.58), (HLG, 0.75)])
def test_hdr_highlights_are_compressed_without_clipping(tmp_path, transfer, reference_white):
    levels = []
    for signal in (0, reference_white, reference_white + 0.1, 1):
        path = write_bt2020_video(tmp_path / "a.mp4", np.full(3, signal), transfer)
        levels.append(media.middle_frame(path)[16, 16, 1])
    assert levels[0] == 0
    assert 225 < levels[1] < levels[2] < levels[3]


def test_hdr_heif_is_tone_mapped(tmp_path):
    color = (190, 60, 50)
    pixels = np.full((64, 64, 3), 65535 * encode_signal(color, PQ), np.uint16)
    tags = {"transfer_characteristics": PQ, "color_primaries": BT2020, "matrix_coefficients": BT2020}
    pillow_heif.from_bytes("RGB;16", (64, 64), pixels.tobytes()).save(tmp_path / "a.hif", quality=95, **tags)
    np.testing.assert_allclose(media.middle_frame(tmp_path / "a.hif")[32, 32], color, atol=8)


def write_tagged_image(path, signal, transfer, primaries, frame_count):
    """Write a uniform AVIF or PNG. Pillow has no option for AVIF's color tags, so they are overwritten."""
    image = Image.new("RGB", (32, 32), tuple(round(255 * value) for value in signal))
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"cICP", bytes([primaries, transfer, 0, 1]))
    further_frames = [Image.new("RGB", image.size)] * (frame_count - 1)
    image.save(path, save_all=True, append_images=further_frames, duration=[900, 100], pnginfo=chunks, quality=100)
    if path.suffix == ".avif":
        tags = struct.pack(">HH", primaries, transfer)
        path.write_bytes(path.read_bytes().replace(b"nclx\0\x01\0\x0d", b"nclx" + tags))
    return path


@pytest.mark.parametrize("transfer", [PQ, HLG, BT2020_SDR_TRANSFER])
@pytest.mark.parametrize(("name", "frame_count"), [("a.avif", 1), ("a.avif", 2), ("a.png", 1), ("a.png", 2)])
def test_bt2020_image_recovers_srgb_midtones(tmp_path, name, frame_count, transfer):
    color = (190, 60, 50)
    path = write_tagged_image(tmp_path / name, encode_signal(color, transfer), transfer, BT2020, frame_count)
    np.testing.assert_allclose(media.middle_frame(path)[16, 16], color, atol=8)
    assert not has_sha256_key(path)


@pytest.mark.parametrize("name", ["a.avif", "a.png"])
def test_image_with_srgb_tags_keeps_pixels_and_key(tmp_path, name):
    path = write_tagged_image(tmp_path / name, (0.8, 0.2, 0.2), transfer=13, primaries=1, frame_count=1)
    with Image.open(path) as image:
        np.testing.assert_array_equal(media.middle_frame(path), image)
    assert has_sha256_key(path)


def test_avif_color_tags_of_other_items_are_ignored(tmp_path):
    path = write_tagged_image(tmp_path / "a.avif", (0.8, 0.2, 0.2), PQ, BT2020, frame_count=1)
    content = bytearray(path.read_bytes())
    assert avif.read_color_space(path, is_sequence=False) == (PQ, BT2020)
    struct.pack_into(">H", content, content.index(b"pitm") + 8, 2)  # the primary item's id
    path.write_bytes(content)
    assert avif.read_color_space(path, is_sequence=False) is None
