"""Compute the feature key, which names a recipe's directory in the store and its encoder in a model directory.

The hashed names and values are a stored format: changing one invalidates existing features and models. They are listed
explicitly, so adding or renaming a setting moves no key. Hash a new setting only where it differs from the behavior
that preceded it. The location of the weights and the settings that a recipe does not use are excluded.
"""

from typing import TYPE_CHECKING, Any

from capmake.features.preprocessing import Preprocessing
from capmake.utils.files import compute_digest

if TYPE_CHECKING:
    from capmake.features.recipe import Recipe


def compute_feature_key(recipe: "Recipe") -> str:
    """Return the architecture's name with a digest of everything that determines the features."""
    fields = _get_network_fields(recipe) | _get_input_fields(recipe) | _get_token_fields(recipe)
    present_fields = {name: value for name, value in fields.items() if value is not None}
    return f"{recipe.architecture}-{compute_digest(present_fields)}"


def _get_network_fields(recipe: "Recipe") -> dict[str, Any]:
    return {
        "architecture": recipe.architecture,
        "precision": recipe.precision,
        "sha256": recipe.sha256,
        "configs_digest": recipe.configs_digest,
        "detector_sha256": recipe.detector_sha256,
        "code_fingerprint": recipe.code_fingerprint,
    }


def _get_input_fields(recipe: "Recipe") -> dict[str, Any]:
    fields: dict[str, Any] = {"frames": recipe.frames, "size": recipe.size, "preprocessing": recipe.preprocessing}
    if recipe.frames == "clip":
        fields["stride"] = recipe.stride
    if recipe.frames == "whole":
        fields["count"] = recipe.count
    if recipe.crop:
        fields["crop"] = True
    if recipe.measured_preprocessing:
        fields["measured_preprocessing"] = _get_preprocessing_fields(recipe.measured_preprocessing)
    return fields


def _get_preprocessing_fields(preprocessing: Preprocessing) -> dict[str, Any]:
    return {
        "size": preprocessing.size,
        "resize_side": preprocessing.resize_side,
        "keep_aspect": preprocessing.keep_aspect,
        "resampling": preprocessing.resampling,
        "bgr": preprocessing.bgr,
        "mean": preprocessing.mean,
        "std": preprocessing.std,
    }


def _get_token_fields(recipe: "Recipe") -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if recipe.tokens != "pooled":
        fields["tokens"] = recipe.tokens
    if recipe.tokens == "grid":
        fields["grid"] = recipe.grid
        if recipe.with_pooled:
            fields["with_pooled"] = True
    if recipe.tokens == "regions":
        fields["detector_size"] = recipe.detector_size
        fields["threshold"] = recipe.threshold
    return fields
