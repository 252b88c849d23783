"""Test the decoding of images: modes, orientation and malformed metadata."""

import struct

import numpy as np
import pillow_heif
import pytest
from media_files import draw_indexed_frame, read_frame_index, write_media
from media_probes import has_sha256_key
from PIL import Image, ImageOps, PngImagePlugin

from capmake import media

FRAMES = [draw_indexed_frame(index) for index in range(300)]
FRAME = draw_indexed_frame(341)
ORIENTATION_TAG = 0x0112


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("gray.png", Image.new("L", (8, 6), 100), (100, 100, 100)),
        ("deep.png", Image.new("I;16", (8, 6), 100 * 257), (100, 100, 100)),
        ("float.tif", Image.new("F", (8, 6), 0.4), (102, 102, 102)),
        ("palette.png", Image.new("RGB", (8, 6), (10, 200, 30)).quantize(), (10, 200, 30)),
        ("clear.png", Image.new("RGBA", (8, 6), (0, 0, 200, 128)), (127, 127, 227)),
        ("print.jpg", Image.new("CMYK", (8, 6), (0, 255, 255, 0)), (255, 0, 0)),
        ("static.gif", Image.new("RGB", (8, 6), (10, 200, 30)), (10, 200, 30)),
    ],
)
def test_image_mode_is_converted_to_displayed_rgb(tmp_path, name, image, expected):
    image.save(tmp_path / name)
    assert media.probe(tmp_path / name) is None
    np.testing.assert_allclose(media.middle_frame(tmp_path / name), np.broadcast_to(expected, (6, 8, 3)), atol=2)
    assert media.centre_clip(tmp_path / name, frames=4).shape == (4, 6, 8, 3)


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # displayed rotated by 90 degrees clockwise
    Image.fromarray(np.rot90(FRAMES[77])).save(tmp_path / "a.jpg", exif=exif)
    assert read_frame_index(media.middle_frame(tmp_path / "a.jpg")) == 77


@pytest.mark.parametrize("name", ["a.heic", "a.jpg"])
@pytest.mark.parametrize("orientation", [1, 2, 6])
def test_tiled_heic_is_complete_and_upright_under_any_suffix(tmp_path, name, orientation):
    image = Image.fromarray(FRAME)
    image.getexif()[ORIENTATION_TAG] = orientation
    path = tmp_path / name
    heif = pillow_heif.from_bytes("RGB", image.size, image.tobytes())
    heif.save(path, tile_size=64, quality=90, exif=image.getexif().tobytes())
    assert b"grid" in path.read_bytes()
    assert media.probe(path) is None
    assert np.abs(media.middle_frame(path) - np.asarray(ImageOps.exif_transpose(image), int)).mean() < 3
    assert not has_sha256_key(path)
    assert "HEIF" not in Image.OPEN


def test_tiled_image_with_unknown_brand_is_not_read_as_one_tile(tmp_path):
    path = tmp_path / "a.heic"
    pillow_heif.from_pillow(Image.fromarray(FRAME)).save(path, tile_size=64)
    path.write_bytes(path.read_bytes().replace(b"ftypheic", b"ftypavif"))
    with pytest.raises(media.UnreadableError, match=r"a\.heic"):
        media.middle_frame(path)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_matches_pillow(tmp_path, suffix, orientation):
    path = tmp_path / f"a.{suffix}"
    exif = Image.Exif()
    exif[ORIENTATION_TAG] = orientation
    Image.fromarray(FRAME).save(path, exif=exif)
    with Image.open(path) as image:
        np.testing.assert_array_equal(media.middle_frame(path), ImageOps.exif_transpose(image))
    assert has_sha256_key(path)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("exif", [b"not a TIFF header", b"MM", b"II*\0\xff\xff\xff\x7f"])
def test_malformed_exif_is_ignored(tmp_path, suffix, exif):
    Image.fromarray(FRAME).save(tmp_path / f"a.{suffix}", exif=b"Exif\0\0" + exif, dpi=(72, 72))
    assert media.probe(tmp_path / f"a.{suffix}") is None
    assert read_frame_index(media.middle_frame(tmp_path / f"a.{suffix}")) == 341


def test_malformed_exif_in_avif_is_ignored(tmp_path):
    exif = Image.Exif()
    exif.update({ORIENTATION_TAG: 6, 0x0131: "software"})
    path = tmp_path / "a.avif"
    Image.fromarray(np.rot90(FRAME)).save(path, exif=exif, speed=10)
    path.write_bytes(path.read_bytes().replace(b"MM\0*", b"MMU*"))
    assert read_frame_index(media.middle_frame(path)) == 341


def test_malformed_cmyk_profile_is_ignored(tmp_path):
    Image.new("CMYK", (8, 8), (0, 255, 255, 0)).save(tmp_path / "a.jpg", icc_profile=b"not a profile")
    np.testing.assert_allclose(media.middle_frame(tmp_path / "a.jpg")[4, 4], (255, 0, 0), atol=2)


def test_orientation_applies_despite_malformed_neighboring_tag(tmp_path):
    orientation_entry = struct.pack("<HHII", ORIENTATION_TAG, 3, 1, 6)
    text_resolution_entry = struct.pack("<HHI4s", 0x011A, 2, 4, b"abc\0")
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + orientation_entry + text_resolution_entry + bytes(4)
    Image.fromarray(np.rot90(FRAME)).save(tmp_path / "a.jpg", exif=exif, dpi=(72, 72))
    assert read_frame_index(media.middle_frame(tmp_path / "a.jpg")) == 341


def test_jpeg_decoding_restores_pillow_pixel_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10**6)
    media.middle_frame(write_media(tmp_path / "a.jpg", 0))
    assert Image.MAX_IMAGE_PIXELS == 10**6


def test_large_png_metadata_is_read_and_pillow_limit_is_restored(tmp_path):
    text = PngImagePlugin.PngInfo()
    text.add_text("comment", "x" * (2 << 20), zip=True)
    Image.fromarray(FRAME).save(tmp_path / "a.png", icc_profile=bytes(2 << 20), pnginfo=text)
    np.testing.assert_array_equal(media.middle_frame(tmp_path / "a.png"), FRAME)
    with pytest.raises(ValueError, match="MAX_TEXT_CHUNK"):
        Image.open(tmp_path / "a.png")
