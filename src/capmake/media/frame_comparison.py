"""Decide whether two small YCbCr arrays [frames, height, width, 3] show the same content.

The largest cell error decides, and not the mean: two products on a white background differ in few cells.
"""

import numpy as np

MIN_CORRELATION = 0.7
MIN_STD = 0.5  # below it an image is a flat color, and nothing shows that another is its copy
MIN_TOLERANCE, MAX_TOLERANCE = 4, 16  # of any cell, in 8-bit levels
CONTRAST_TOLERANCE, MOTION_TOLERANCE = 0.3, 0.15  # fractions of the value range, and of the change between frames
NOISE_QUANTILE, NOISE_TOLERANCE = 0.99, 3  # the quantile of the errors that estimates noise, and its multiple
ALIASING_TOLERANCE = 0.4  # a fraction of the value range in a cell's 3 × 3 neighborhood
MIN_MEDIAN_ERROR = 0.3  # aliasing and quantization alter most cells of a photo; an edit leaves most cells equal
PALETTE_QUANTILE, MAX_PALETTE_ERROR = 0.995, 64  # a palette omits rare colors, so the other cells may be further off


def downsample_frames(frames: np.ndarray, side: int) -> np.ndarray:
    """Return the means of `side` × `side` equal blocks of each frame."""
    factor = frames.shape[1] // side
    return frames.reshape(len(frames), side, factor, side, factor, -1).mean(axis=(2, 4), dtype=np.float32)


def match_frames(first: np.ndarray, second: np.ndarray, side: int, is_quantized: bool = False) -> bool:
    """Return whether `first` and `second` differ by no more than noise on a grid of `side` × `side` cells.

    `is_quantized` means that exactly one of them was stored with a color palette.
    """
    first, second = downsample_frames(first, side), downsample_frames(second, side)
    value_range = np.ptp(first, axis=(1, 2)).max()
    max_tolerance = float(np.clip(CONTRAST_TOLERANCE * value_range, MIN_TOLERANCE, MAX_TOLERANCE))
    first_luma, second_luma = first[..., :1], second[..., :1]
    # Codecs store chroma at half the resolution.
    first_chroma = downsample_frames(first[..., 1:], side // 2)
    second_chroma = downsample_frames(second[..., 1:], side // 2)
    luma_mask = _match_cells(first_luma, second_luma, max_tolerance)
    chroma_mask = _match_cells(first_chroma, second_chroma, max_tolerance)
    match_mask = luma_mask & chroma_mask

    if len(first) == 1 and not match_mask[0] and np.median(np.abs(first - second)) >= MIN_MEDIAN_ERROR:
        if chroma_mask[0]:
            match_mask[0] = _match_aliased(first_luma, second_luma)
        if is_quantized and not match_mask[0]:
            luma_matches = _match_quantized(first_luma, second_luma, max_tolerance)
            match_mask[0] = luma_matches and _match_quantized(first_chroma, second_chroma, max_tolerance)
    if match_mask.sum() < max(1, len(match_mask) - 1):  # one video frame may fall on the other side of a cut
        return False
    return _compute_correlation(first[match_mask], second[match_mask]) >= MIN_CORRELATION


def _match_cells(first: np.ndarray, second: np.ndarray, max_tolerance: float) -> np.ndarray:
    """Return for each frame whether its largest error is within the tolerance."""
    errors = np.abs(first - second).reshape(len(first), -1)
    # Compression noise is spread over the image, while a changed word in a screenshot is an outlier.
    noise_levels = np.quantile(errors, NOISE_QUANTILE, axis=1)
    tolerances = np.minimum(MIN_TOLERANCE + NOISE_TOLERANCE * noise_levels, max_tolerance)
    motion = np.abs(np.diff(first, axis=0)).max(initial=0)
    return np.asarray(errors.max(axis=1) <= tolerances + MOTION_TOLERANCE * motion)


def _match_aliased(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether resizing without a low-pass filter explains the errors, which then follow the local contrast."""
    from scipy.ndimage import morphological_gradient

    if not _match_cells(first, second, np.inf)[0]:
        return False
    local_ranges = morphological_gradient((first + second) / 2, size=(1, 3, 3, 1))
    noise_level = np.median(np.abs(first - second))
    tolerances = MIN_TOLERANCE + min(NOISE_TOLERANCE * noise_level, MIN_TOLERANCE) + ALIASING_TOLERANCE * local_ranges
    return bool((np.abs(first - second) <= tolerances).all())


def _match_quantized(first: np.ndarray, second: np.ndarray, max_tolerance: float) -> bool:
    """Return whether a color palette explains the errors, which then exceed `max_tolerance` in few cells."""
    errors = np.abs(first - second)
    return bool(np.quantile(errors, PALETTE_QUANTILE) <= max_tolerance and errors.max() <= MAX_PALETTE_ERROR)


def _compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Correlate the spatial structure, which distinguishes two low-contrast images of the same color."""
    first = first - first.mean(axis=(1, 2), keepdims=True)
    second = second - second.mean(axis=(1, 2), keepdims=True)
    first_std, second_std = first.std(), second.std()
    if min(first_std, second_std) < MIN_STD:
        return 0
    return float((first * second).mean() / (first_std * second_std))
