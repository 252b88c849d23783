"""Resolve an encoder's weights, and write its recipe."""

from pathlib import Path

from capmake.config.encoders import AnyEncoderConfig
from capmake.features.recipe_builder import make_recipe
from capmake.utils.files import write_json
from capmake.utils.revisions import get_results_directory


def write_recipe(encoder: AnyEncoderConfig, output_path: Path) -> None:
    write_json(output_path, make_recipe(encoder, get_results_directory(output_path)).model_dump(mode="json"))
