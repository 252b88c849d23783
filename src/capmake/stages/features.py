"""Add one encoder's missing features to the store, and write the study's index into the store."""

from pathlib import Path

import pandas as pd

from capmake.features.extraction import update_store
from capmake.features.recipe import RECIPES
from capmake.features.store import write_index

SHARD_BYTES = 256 << 20  # a job holds one shard in memory


def extract_features(frame_index: Path, recipe_file: Path, store: Path, threads: int, output_path: Path) -> None:
    recipe = RECIPES.validate_json(recipe_file.read_bytes())
    result = update_store(recipe_file.stem, recipe, pd.read_parquet(frame_index), store, threads, SHARD_BYTES)
    write_index(output_path, result.recipe, result.locations, result.image_features)
