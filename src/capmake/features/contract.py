"""Checks of the encoder interface, for the tests of built-in encoders and of plug-ins."""

from typing import Any

import torch
from torch import Tensor

from capmake.config.encoders import EncoderConfig
from capmake.config.section import validate_section
from capmake.features.base import Encoder, EncoderOutput
from capmake.features.components import build_encoder
from capmake.features.recipe import Recipe
from capmake.features.recipe_builder import make_recipe

ITEM_COUNT = 2
VIDEO_FRAME_COUNT = 4
RELATIVE_TOLERANCE = 1e-3


@torch.no_grad()
def check_encoder(architecture: str, **settings: Any) -> None:
    """Assert that the registered encoder `architecture` implements `Encoder`. It runs on random pixels, on the CPU.

    `settings` are the other keys of the encoder's config, such as `weights` and `size`.
    """
    recipe = make_recipe(validate_section(EncoderConfig, {"architecture": architecture, **settings}))
    assert isinstance(recipe, Recipe)
    encoder = build_encoder(recipe)
    assert isinstance(encoder, Encoder), f"{type(encoder).__name__} must be a subclass of Encoder"
    encoder.to(memory_format=encoder.memory_format)
    clips = _create_clips(encoder)
    output = encoder.encode_clips(clips.clone())
    _check_output(output)

    reversed_output = encoder.encode_clips(clips.flip(0))
    for expected, actual in zip(output, reversed_output, strict=True):
        assert _is_close(actual.flip(0), expected), "The output must be deterministic, in the order of the items"
    single_output = encoder.encode_clips(clips[:1].clone())
    for expected, actual in zip(output, single_output, strict=True):
        assert _is_close(actual, expected[:1]), "An item's output must not depend on the other items in its batch"
    rebuilt_output = build_encoder(recipe).encode_clips(clips.clone())
    for expected, actual in zip(output, rebuilt_output, strict=True):
        assert _is_close(actual, expected), "Two encoders with one recipe must be equal; seed or load every parameter"
    _check_output(encoder.bfloat16().encode_clips(clips.bfloat16()))


def _create_clips(encoder: Encoder) -> Tensor:
    """Create normalized [items, frames, 3, size, size] noise whose items differ in brightness."""
    preprocessing = encoder.get_preprocessing()
    frame_count = VIDEO_FRAME_COUNT if encoder.recipe.videos_only else 1
    shape = (ITEM_COUNT, frame_count, preprocessing.size, preprocessing.size, 3)
    pixels = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    pixels[0] /= 2
    normalized = (pixels - torch.tensor(preprocessing.mean)) / torch.tensor(preprocessing.std)
    return normalized.movedim(-1, -3)


def _check_output(output: EncoderOutput) -> None:
    maps, vectors = output
    assert maps.dim() == 5, f"maps must be [items, time, dim, height, width], not {list(maps.shape)}"
    assert len(maps) == ITEM_COUNT, f"maps has {len(maps)} items, and the input has {ITEM_COUNT}"
    assert vectors.shape == maps.shape[:3], f"vectors must be {list(maps.shape[:3])}, not {list(vectors.shape)}"
    assert maps.isfinite().all() and vectors.isfinite().all(), "The output must be finite"


def _is_close(actual: Tensor, expected: Tensor) -> bool:
    if actual.shape != expected.shape:
        return False
    return bool((actual - expected).abs().max() <= RELATIVE_TOLERANCE * expected.abs().max())
