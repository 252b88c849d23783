"""Derive an encoder's preprocessing from the image processor in its directory, for timm and transformers.

Version 1 reads the processor's settings, and is wrong for processors that interpret them differently. It stays as it
was released, because stored features and trained models depend on it. Version 2 is measured from the output.
"""

from pathlib import Path
from typing import Any, Protocol, cast

import numpy as np
from PIL import Image

from capmake.errors import CapmakeError, summarize_exception
from capmake.features.calibration import UnsupportedProcessorError, measure_preprocessing
from capmake.features.preprocessing import Preprocessing, Resampling
from capmake.utils.files import read_json
from capmake.utils.weights import PROCESSOR_FILES, is_timm_config

# What timm and transformers raise for a setting that is missing, or that has the wrong type or value.
SETTING_ERRORS = (AttributeError, IndexError, KeyError, TypeError, ValueError)
STATISTICS_TOLERANCE = 1e-4


class Processor(Protocol):
    name: str
    resampling: Resampling

    def process_image(self, image: Image.Image) -> np.ndarray:
        """Return the network's input for `image`."""

    def read_version_1(self, size: int | None) -> Preprocessing:
        """Return the preprocessing of a recipe with `preprocessing: 1`."""


class TimmProcessor:
    def __init__(self, directory: Path) -> None:
        from timm.data.config import resolve_data_config
        from timm.data.transforms_factory import create_transform
        from timm.models._hub import load_model_config_from_path

        self._settings = read_json(directory / "config.json")["pretrained_cfg"]
        pretrained_config, architecture, _ = load_model_config_from_path(directory)
        data_config = resolve_data_config(pretrained_cfg=pretrained_config)
        self._transform: Any = create_transform(**data_config)
        self.name = f"timm's transform for {architecture}"
        self.resampling = _get_resampling(Image.Resampling[data_config["interpolation"].upper()])

    def process_image(self, image: Image.Image) -> np.ndarray:
        return np.asarray(self._transform(image).numpy())

    def read_version_1(self, size: int | None) -> Preprocessing:
        settings = self._settings
        crop_fraction = None
        if settings.get("crop_mode") != "squash":
            crop_fraction = settings.get("crop_pct", 0.875)
        is_bilinear = settings.get("interpolation") == "bilinear"
        size = size or settings["input_size"][-1]
        return _create_version_1(size, crop_fraction, is_bilinear, settings["mean"], settings["std"])


class TransformersProcessor:
    def __init__(self, processor: Any) -> None:
        self._processor = processor
        self.name = type(processor).__name__
        resample = getattr(processor, "resample", None)
        self.resampling = "BILINEAR" if resample is None else _get_resampling(resample)

    def process_image(self, image: Image.Image) -> np.ndarray:
        return np.asarray(self._processor(image, return_tensors="pt")["pixel_values"][0].float().numpy())

    def read_version_1(self, size: int | None) -> Preprocessing:
        processor = self._processor
        side = processor.size.get("shortest_edge") or processor.size["height"]
        crop_fraction = getattr(processor, "crop_pct", None)
        if processor.do_center_crop:
            crop_fraction = processor.crop_size["height"] / side
            side = processor.crop_size["height"]
        mean, std = (0, 0, 0), (1, 1, 1)
        if processor.do_normalize:
            mean, std = processor.image_mean, processor.image_std
        is_bilinear = processor.resample == Image.Resampling.BILINEAR
        return _create_version_1(size or side, crop_fraction, is_bilinear, mean, std)

    def replace_settings(self, settings: dict[str, Any]) -> "TransformersProcessor":
        """Return a processor of the same class with `settings`."""
        return TransformersProcessor(type(self._processor).from_dict(settings))


def load_processor(directory: Path) -> Processor:
    """Load the processor of the model in `directory`, without running any code from it."""
    try:
        if is_timm_config(directory / "config.json"):
            return TimmProcessor(directory)
        import transformers

        transformers.logging.set_verbosity_error()
        return TransformersProcessor(
            transformers.AutoImageProcessor.from_pretrained(directory, trust_remote_code=False)
        )
    except (*SETTING_ERRORS, ImportError, OSError) as error:
        raise CapmakeError(
            f"The image processor in {directory} cannot be loaded: {summarize_exception(error)}"
        ) from error


def measure_version_2(directory: Path, size: int | None, crop: bool) -> Preprocessing | None:
    """Return the measured preprocessing for an encoder's `size` and `crop`, or None if version 1 equals it."""
    processor = load_processor(directory)
    try:
        measured = measure_preprocessing(processor.process_image, processor.resampling, size, crop)
    except UnsupportedProcessorError as error:
        raise CapmakeError(
            f"The preprocessing of {directory} cannot be reproduced: {processor.name} {error}."
        ) from None
    except (*SETTING_ERRORS, RuntimeError) as error:
        raise CapmakeError(
            f"{processor.name} in {directory} cannot process an image: {summarize_exception(error)}"
        ) from error

    processors = [processor]
    if isinstance(processor, TransformersProcessor) and all((directory / name).is_file() for name in PROCESSOR_FILES):
        # transformers prefers the second file. The key and a model directory have only the first, so it must agree.
        processors.append(processor.replace_settings(read_json(directory / PROCESSOR_FILES[0])))
    if all(_is_version_1_correct(candidate, measured, size, crop) for candidate in processors):
        return None
    return measured.scale_to(size or measured.size)


def _is_version_1_correct(processor: Processor, measured: Preprocessing, size: int | None, crop: bool) -> bool:
    """Return whether version 1 gives the measured pixels, up to the rounding of the resized side."""
    try:
        released = processor.read_version_1(None)
    except SETTING_ERRORS:  # version 1 cannot read this processor
        return False
    if size is None and released.size != measured.size:
        return False
    if not crop:
        released = released.remove_crop()
    if abs(released.scale_to(measured.size).resize_side - measured.resize_side) > 1:
        return False
    exact_fields = {"keep_aspect", "resampling", "bgr"}
    if released.model_dump(include=exact_fields) != measured.model_dump(include=exact_fields):
        return False
    return np.allclose([released.mean, released.std], [measured.mean, measured.std], 0, STATISTICS_TOLERANCE)


def _create_version_1(size: int, crop_fraction: float | None, is_bilinear: bool, mean: Any, std: Any) -> Preprocessing:
    resize_side = size
    if crop_fraction:
        resize_side = max(size, round(size / crop_fraction))
    return Preprocessing(
        size=size,
        resize_side=resize_side,
        keep_aspect=bool(crop_fraction),
        resampling="BILINEAR" if is_bilinear else "BICUBIC",
        mean=tuple(np.broadcast_to(mean, 3).tolist()),
        std=tuple(np.broadcast_to(std, 3).tolist()),
    )


def _get_resampling(pillow_code: int) -> Resampling:
    return cast(Resampling, Image.Resampling(pillow_code).name)
