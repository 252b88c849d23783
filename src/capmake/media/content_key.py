"""Compute the key of a media file's features in the store and in run identities."""

from pathlib import Path

from capmake.media import video
from capmake.media.errors import InvalidMediaError
from capmake.media.image import is_animated, open_image, read_color_space
from capmake.utils.files import compute_file_digest, compute_item_digest

# Hashed into keys. A later change of decoded pixels needs its own tag, for only the files that it affects.
DISPLAY_CORRECTION_TAG = "display correction 1"


def compute_content_key(path: Path) -> str:
    """Return the file's SHA-256, or a digest derived from it if the first release decoded other pixels from the file.

    That release ignored HEIF tiles, reflection, pixel aspect ratio and HDR, and stored features under the SHA-256.
    """
    digest = compute_file_digest(path)
    if _has_corrected_pixels(path):
        return compute_item_digest(digest, DISPLAY_CORRECTION_TAG)
    return digest


def _has_corrected_pixels(path: Path) -> bool:
    try:
        with open_image(path) as image:
            # An APNG's color tags are read by FFmpeg.
            if image is not None and not (image.format == "PNG" and is_animated(image)):
                if image.format == "HEIF":
                    return True
                color_space = read_color_space(path, image)
                return color_space is not None and color_space.needs_conversion
        return video.needs_display_correction(path)
    except (InvalidMediaError, OSError):  # an undecodable file has no features; Pillow reports some by OSError
        return False
