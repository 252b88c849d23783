"""Convert HDR and BT.2020 pixels to sRGB, on which the encoders were trained."""

from functools import cache
from typing import NamedTuple

import numpy as np

# Code points of ITU-T H.273, which FFmpeg and HEIF both use.
TRANSFER_PQ, TRANSFER_HLG = 16, 18
PRIMARIES_BT709, PRIMARIES_BT2020, PRIMARIES_DISPLAY_P3 = 1, 9, 12

REFERENCE_WHITE_NITS = 203  # ITU-R BT.2408
PQ_PEAK_NITS, HLG_PEAK_NITS = 10_000, 1_000
HLG_SYSTEM_GAMMA = 1.2  # at HLG_PEAK_NITS
KNEE = 0.6  # the fraction of reference white above which highlights are compressed
MAX_CODE = 65_535

BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
TO_BT709 = {
    PRIMARIES_BT709: [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
    PRIMARIES_BT2020: [[1.6605, -0.5876, -0.0729], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1188]],
    PRIMARIES_DISPLAY_P3: [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0982]],
}


class ColorSpace(NamedTuple):
    transfer: int
    primaries: int

    @property
    def is_hdr(self) -> bool:
        return self.transfer in (TRANSFER_PQ, TRANSFER_HLG)

    @property
    def needs_conversion(self) -> bool:
        return self.is_hdr or self.primaries == PRIMARIES_BT2020


def convert_to_srgb(pixels: np.ndarray, color_space: ColorSpace) -> np.ndarray:
    """Convert uint16 [height, width, 3] in `color_space` to uint8 sRGB.

    The result depends on no other pixel and no mastering metadata, so it is the same in every frame and at every size.
    """
    linear = _build_decoding_table(color_space.transfer)[pixels]
    if color_space.transfer == TRANSFER_HLG:  # the OOTF, from scene light to display light
        luminance = linear @ BT2020_LUMINANCE
        gain = luminance ** (HLG_SYSTEM_GAMMA - 1) * (HLG_PEAK_NITS / REFERENCE_WHITE_NITS)
        linear *= gain[..., None]
    matrix = TO_BT709.get(color_space.primaries, TO_BT709[PRIMARIES_BT2020])  # BT.2100 implies BT.2020
    linear = linear @ np.array(matrix, np.float32).T
    if color_space.is_hdr:
        linear = _compress_highlights(linear)
    codes = (linear.clip(0, 1) * MAX_CODE).round().astype(np.uint16)
    return _build_srgb_table()[codes]


def _compress_highlights(linear: np.ndarray) -> np.ndarray:
    """Map the largest channel from [KNEE, inf) to [KNEE, 1) with a Reinhard curve. One gain per pixel keeps the hue."""
    peak = np.maximum(np.maximum(linear[..., 0], linear[..., 1]), linear[..., 2]).clip(min=KNEE)
    excess = (peak - KNEE) / (1 - KNEE)
    compressed = KNEE + (1 - KNEE) * excess / (1 + excess)
    return linear * (compressed / peak)[..., None]


@cache
def _build_decoding_table(transfer: int) -> np.ndarray:
    """Tabulate linear light for each 16-bit code: scene light for HLG, otherwise a multiple of reference white."""
    signal = np.linspace(0, 1, MAX_CODE + 1)
    if transfer == TRANSFER_PQ:  # the constants of both curves are from ITU-R BT.2100
        power = signal ** (1 / 78.84375)
        ratio = (power - 0.8359375).clip(min=0) / (18.8515625 - 18.6875 * power)
        linear = ratio ** (1 / 0.1593017578125) * PQ_PEAK_NITS / REFERENCE_WHITE_NITS
    elif transfer == TRANSFER_HLG:
        logarithmic_segment = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        linear = np.where(signal <= 0.5, signal**2 / 3, logarithmic_segment)
    else:  # the inverse of the output curve, so that SDR grays keep their values
        linear = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    return linear.astype(np.float32)


@cache
def _build_srgb_table() -> np.ndarray:
    linear = np.linspace(0, 1, MAX_CODE + 1)
    signal = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return (255 * signal).round().astype(np.uint8)
