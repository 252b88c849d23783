"""Measure an image processor on probe images, and express its transform as a `Preprocessing`.

A processor's settings do not determine its output: each class interprets `size`, `crop_pct` and the others in its own
way. So the parameters are fitted to the output, and then verified against it.
"""

from collections.abc import Callable
from itertools import product

import numpy as np
from PIL import Image

from capmake.features.preprocessing import Preprocessing, Resampling

# In 8-bit levels. Pillow and torchvision differ by up to 0.31 on the noise probes.
MAX_MEAN_ERROR = 1.0
STATISTICS_DECIMALS = 6
COLOR_PROBE_SIDE = 64
VERIFICATION_COLOR = (200, 40, 110)
NOISE_CELL_PIXELS = 3

ProcessImage = Callable[[Image.Image], np.ndarray]  # to the network's input, [3, height, width]


class UnsupportedProcessorError(Exception):
    """No `Preprocessing` reproduces the processor. The message completes a sentence whose subject is the processor."""


def measure_preprocessing(process: ProcessImage, resampling: Resampling, size: int | None, crop: bool) -> Preprocessing:
    """Return the preprocessing that reproduces `process` at the processor's own size.

    Without `crop` the processor's geometry is unused, so it is not measured; `size` then replaces a non-square size.
    """
    shape = process(Image.new("RGB", (COLOR_PROBE_SIDE, COLOR_PROBE_SIDE))).shape
    if len(shape) != 3 or shape[0] != 3:
        raise UnsupportedProcessorError(f"returns an array of shape {list(shape)}, not one image with 3 channels")
    _, height, width = shape
    if height == width:
        size = width
    elif crop or size is None:
        raise UnsupportedProcessorError(
            f"returns {width}x{height} pixels, not a square. To resize whole images, set `crop: false` and a `size`"
        )
    preprocessing = _measure_colors(process, size, resampling)
    if not crop:
        return preprocessing
    return _measure_geometry(process, preprocessing)


def _measure_colors(process: ProcessImage, size: int, resampling: Resampling) -> Preprocessing:
    """Fit the channel order, mean and std to the outputs for black and the three primaries."""

    def process_color(color: tuple[int, int, int]) -> np.ndarray:
        output = process(Image.new("RGB", (COLOR_PROBE_SIDE, COLOR_PROBE_SIDE), color))
        return output[:, output.shape[1] // 2, output.shape[2] // 2].astype(np.float64)

    black = process_color((0, 0, 0))
    primaries = np.stack([process_color((255, 0, 0)), process_color((0, 255, 0)), process_color((0, 0, 255))])
    gains = primaries - black  # [input channel, output channel]
    bgr = bool(abs(gains[0, 2]) > abs(gains[0, 0]))
    channel_step = -1 if bgr else 1
    channel_gains = gains[::channel_step].diagonal()
    expected = black + channel_gains * np.array(VERIFICATION_COLOR[::channel_step]) / 255
    errors = 255 * np.abs(process_color(VERIFICATION_COLOR) - expected)
    if not np.all(errors < MAX_MEAN_ERROR * channel_gains):  # also true for NaN, and for a gain that is not positive
        raise UnsupportedProcessorError("changes colors in another way than by a mean and std for each channel")
    std = 1 / channel_gains
    mean = -black * std
    return Preprocessing(
        size=size,
        resize_side=size,
        resampling=resampling,
        bgr=bgr,
        mean=tuple(mean.round(STATISTICS_DECIMALS) + 0.0),  # the sum converts -0.0 to 0.0
        std=tuple(std.round(STATISTICS_DECIMALS)),
    )


def _measure_geometry(process: ProcessImage, preprocessing: Preprocessing) -> Preprocessing:
    """Find the resize and crop that reproduce the outputs for a large landscape and a small portrait image."""
    size = preprocessing.size
    probes = [_create_noise_image(4 * size + 2, 2 * size + 1), _create_noise_image(size - 3, 2 * size - 6)]
    outputs = [_process_to_rgb(process, probe, preprocessing) for probe in probes]
    estimate = _estimate_resize_side(process, preprocessing)
    for offset, keep_aspect in product((0, -1, 1, -2, 2), (True, False)):
        resize_side = estimate + offset
        if resize_side < size:
            continue
        candidate = preprocessing.model_copy(update={"resize_side": resize_side, "keep_aspect": keep_aspect})
        errors = (_compute_error(candidate, probe, output) for probe, output in zip(probes, outputs, strict=True))
        if all(error < MAX_MEAN_ERROR for error in errors):
            return candidate
    raise UnsupportedProcessorError(
        "does not reduce to one resize and one center crop (it may pad). To resize whole images, set `crop: false`"
    )


def _estimate_resize_side(process: ProcessImage, preprocessing: Preprocessing) -> int:
    """Estimate the side before the crop, from the slope that a square ramp of 256 levels has in the output."""
    size = preprocessing.size
    ramp = Image.linear_gradient("L").convert("RGB")  # 256 rows, each of one level
    levels = _process_to_rgb(process, ramp, preprocessing)[:, size // 2, 0]
    rows = np.arange(2, size - 2)  # a filter has other weights at the border
    slope = np.polyfit(rows, levels[rows], 1)[0]
    min_slope = 256 / (4 * size)  # bounds the candidates' memory; no processor keeps under a quarter of a side
    return round(256 / max(slope, min_slope))


def _create_noise_image(width: int, height: int) -> Image.Image:
    """Create random cells, whose edges expose another filter or a shift by one pixel."""
    shape = (height // NOISE_CELL_PIXELS, width // NOISE_CELL_PIXELS, 3)
    cells = np.random.default_rng(0).integers(48, 208, shape, np.uint8)  # no filter overshoots 0 or 255
    return Image.fromarray(cells).resize((width, height), Image.Resampling.NEAREST)


def _process_to_rgb(process: ProcessImage, image: Image.Image, preprocessing: Preprocessing) -> np.ndarray:
    """Return the processor's output as [size, size, 3] RGB levels, with its normalization inverted."""
    output = process(image)
    if output.shape != (3, preprocessing.size, preprocessing.size):
        raise UnsupportedProcessorError(
            "returns a size that depends on the image. To resize whole images to a square, set `crop: false`"
        )
    levels = 255 * (output.transpose(1, 2, 0) * preprocessing.std + preprocessing.mean)
    if preprocessing.bgr:
        return levels[..., ::-1]
    return levels


def _compute_error(candidate: Preprocessing, probe: Image.Image, expected: np.ndarray) -> float:
    """Return the mean absolute error in levels. Libraries round an odd crop margin either way, so both are tried."""
    shape = candidate.get_resize_shape(*probe.size)
    resized = np.asarray(probe.resize(shape, Image.Resampling[candidate.resampling]))
    size = candidate.size
    row_margin, column_margin = resized.shape[0] - size, resized.shape[1] - size
    errors = []
    for top, left in product({row_margin // 2, (row_margin + 1) // 2}, {column_margin // 2, (column_margin + 1) // 2}):
        errors.append(np.abs(resized[top : top + size, left : left + size] - expected).mean())
    return float(min(errors))
