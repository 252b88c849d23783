"""Decode images with Pillow, and apply their orientation, transparency and color space."""

import io
import re
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Literal

import numpy as np
from PIL import ExifTags, Image, ImageCms, JpegImagePlugin, PngImagePlugin, UnidentifiedImageError

from capmake.media import avif, png
from capmake.media.color import ColorSpace, convert_to_srgb
from capmake.media.errors import InvalidMediaError

FORMATS = ["PNG", "GIF", "WEBP", "BMP", "TIFF", "AVIF"]  # JPEG and HEIF are opened through their classes
ANIMATED_FORMATS = {"GIF", "PNG", "WEBP", "AVIF"}  # the further frames of other formats are previews or pages
JPEG_SIGNATURE, PNG_SIGNATURE = b"\xff\xd8\xff", b"\x89PNG"
HEIF_BRANDS = (b"ftypheic", b"ftypheix", b"ftypheim", b"ftypheis", b"ftypmif1")
AVIF_SEQUENCE_BRAND = b"ftypavis"
AVIF_EXIF_ITEM = re.compile(rb"(infe.{8})Exif", re.DOTALL)  # the type field of an item info entry

MAX_PIXELS = 178_956_970  # Pillow's default limit
MAX_JPEG_PIXELS = 16_384 * 16_384
OVERSIZED_JPEG_REDUCTION = 4  # per side, for a JPEG above MAX_PIXELS
MAX_PNG_METADATA_BYTES = 64 << 20  # for each decompressed color profile or text chunk
COLOR_CONVERSION_ROWS = 16  # per step; a whole photo in float32 would take gigabytes

EXIF_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

Filter = Literal["BICUBIC", "BILINEAR"]  # as both Pillow and PyAV name them
Resize = Callable[[int, int], tuple[int, int]]  # from the displayed width and height to the output's

_limit_lock = threading.RLock()


def read_signature(path: Path) -> bytes:
    with path.open("rb", buffering=0) as file:
        return file.read(12)


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image | None]:
    """Yield the image, or None if it is in no image format. Convert decoder errors while it is open."""
    signature = read_signature(path)
    with _convert_decoder_errors(), ExitStack() as stack:
        if signature.startswith(PNG_SIGNATURE):
            stack.enter_context(_override_limit(PngImagePlugin, "MAX_TEXT_CHUNK", MAX_PNG_METADATA_BYTES))
        image = _identify_image(path, signature)
        if image is not None:
            stack.enter_context(image)
            _check_pixel_count(image, MAX_JPEG_PIXELS if image.format == "JPEG" else MAX_PIXELS)
        yield image


def is_animated(image: Image.Image) -> bool:
    return image.format in ANIMATED_FORMATS and getattr(image, "is_animated", False)


def is_static_image(path: Path) -> bool:
    """Return whether `path` is a non-animated image. Raise InvalidMediaError for a truncated APNG or GIF."""
    with open_image(path) as image:
        if image is None:
            return False
        if not is_animated(image):
            return True
        # FFmpeg plays a truncated APNG or GIF without an error. A GIF that lacks its trailer must decode to the end.
        if image.format == "PNG":
            png.check_end_chunk(path)
        if image.format == "GIF" and not path.read_bytes().endswith(b"\0;"):
            image.seek(getattr(image, "n_frames", 1) - 1)
            image.load()
        return False


def read_image(path: Path, resize: Resize | None, filter: Filter) -> np.ndarray:
    """Return uint8 [height, width, 3]."""
    with open_image(path) as image:
        if image is None:
            raise InvalidMediaError("not an image, or its header is corrupt")
        if image.format == "JPEG":
            _reduce_jpeg(image, resize)
        image = convert_to_rgb(image, read_color_space(path, image))
    return resize_image(image, resize, filter)


def resize_image(image: Image.Image, resize: Resize | None, filter: Filter) -> np.ndarray:
    if resize:
        image = image.resize(resize(*image.size), Image.Resampling[filter])
    return np.array(image)


def read_color_space(path: Path, image: Image.Image) -> ColorSpace | None:
    """Return the color space that the file at `path`, opened as `image`, is tagged with, or None."""
    if image.format == "AVIF":
        return avif.read_color_space(path, is_animated(image))
    if image.format == "PNG":
        return png.read_color_space(path)
    if image.format == "HEIF" and image.info.get("nclx_profile"):
        profile = image.info["nclx_profile"]
        return ColorSpace(profile["transfer_characteristics"], profile["color_primaries"])
    return None


def convert_to_rgb(image: Image.Image, color_space: ColorSpace | None = None) -> Image.Image:
    """Load the current frame, and return it upright, in RGB, on a white background. This can be `image` itself."""
    image.load()
    transposition = _read_transposition(image)
    if transposition is not None:
        image = image.transpose(transposition)
    if image.mode.startswith("I"):  # Pillow would clip 16-bit gray at 255, not scale it
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.mode == "F":  # viewers show floats from 0 to 1
        image = Image.fromarray((np.asarray(image).clip(0, 1) * 255).round().astype(np.uint8))
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        profile = image.info["icc_profile"]
        srgb = ImageCms.createProfile("sRGB")
        with suppress(ImageCms.PyCMSError):  # viewers ignore a malformed profile
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    if color_space and color_space.needs_conversion:
        image = _convert_color_space(image, color_space)
    return image


def _convert_color_space(image: Image.Image, color_space: ColorSpace) -> Image.Image:
    pixels = np.array(image)
    for first_row in range(0, image.height, COLOR_CONVERSION_ROWS):
        rows = pixels[first_row : first_row + COLOR_CONVERSION_ROWS]
        rows[:] = convert_to_srgb(rows.astype(np.uint16) * 257, color_space)
    return Image.fromarray(pixels)


def _identify_image(path: Path, signature: bytes) -> Image.Image | None:
    if signature.startswith(JPEG_SIGNATURE):
        return _open_jpeg(path)
    try:
        return Image.open(path, formats=FORMATS)
    except ValueError as error:
        if "Invalid Exif payload" not in str(error):
            raise
        # libavif rejects the whole file, but ignores items of unknown type. AVIF stores its orientation elsewhere.
        content = AVIF_EXIF_ITEM.sub(rb"\1skip", path.read_bytes(), count=1)
        return Image.open(io.BytesIO(content), formats=["AVIF"])
    except UnidentifiedImageError:
        if signature[4:] == AVIF_SEQUENCE_BRAND:  # FFmpeg would play the remaining frames
            raise InvalidMediaError("a truncated or corrupt AVIF sequence") from None
        if signature[4:] not in HEIF_BRANDS:
            return None
    from pillow_heif import HeifImageFile  # registering the plugin would change the caller's Image.open

    return HeifImageFile(path)


def _open_jpeg(path: Path) -> Image.Image | None:
    """Read the header without Pillow's pixel limit, which applies to the size before reduction."""
    try:
        with _override_limit(Image, "MAX_IMAGE_PIXELS", None):
            return JpegImagePlugin.JpegImageFile(path)
    except SyntaxError:
        return None


def _check_pixel_count(image: Image.Image, max_pixels: int) -> None:
    if image.width * image.height > max_pixels:
        raise InvalidMediaError(f"{image.width} x {image.height} pixels is above the limit of {max_pixels:,}")


def _reduce_jpeg(image: Image.Image, resize: Resize | None) -> None:
    """Make the decoder scale by up to 1/8 in the DCT domain, which saves time and memory."""
    min_side = min(image.size)
    if resize:
        min_side = 2 * max(resize(*image.size))  # twice the output size covers the resampling filter's support
    if image.width * image.height > MAX_PIXELS:
        min_side = min(min_side, min(image.size) // OVERSIZED_JPEG_REDUCTION)
    image.draft(None, (min_side, min_side))
    _check_pixel_count(image, MAX_PIXELS)  # a lossless JPEG cannot be reduced


def _read_transposition(image: Image.Image) -> Image.Transpose | None:
    """Read the EXIF orientation, and ignore malformed EXIF. ImageOps.exif_transpose fails on any malformed tag."""
    try:
        with _convert_decoder_errors():
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except InvalidMediaError:
        return None
    return EXIF_TRANSPOSITIONS.get(orientation)


@contextmanager
def _override_limit(module: ModuleType, name: str, value: int | None) -> Iterator[None]:
    """Set one of Pillow's limits, which are module globals, and restore it afterwards."""
    with _limit_lock:
        previous_value = getattr(module, name)
        setattr(module, name, value)
        try:
            yield
        finally:
            setattr(module, name, previous_value)


@contextmanager
def _convert_decoder_errors() -> Iterator[None]:
    """Convert what the code of Pillow or pillow-heif raises to InvalidMediaError.

    On corrupt files Pillow raises a dozen unrelated classes, TypeError among them, so the origin is tested: a wrong
    call, such as after an API change, raises in the caller's frame.
    """
    try:
        yield
    except (AttributeError, ImportError, MemoryError, OSError, Warning):
        raise
    except Exception as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if not frame.f_globals["__name__"].startswith(("PIL.", "pillow_heif.")):
            raise
        raise InvalidMediaError(str(error).strip() or repr(error)) from error
