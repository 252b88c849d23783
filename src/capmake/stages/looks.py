"""Write a model's attention maps for each word of a sample of its test captions."""

from pathlib import Path

import numpy as np

from capmake.data.splits import Split, load_split
from capmake.features.encoder import FeatureEncoder
from capmake.features.pretrained import load_pretrained
from capmake.features.recipe import Recipe
from capmake.features.store import StoredFeatures, read_items
from capmake.inference.attention_maps import compute_cell_coverage, compute_word_weights
from capmake.inference.captioner import load
from capmake.models.features import collate_features
from capmake.text.normalization import tokenize_captions
from capmake.utils.files import read_json, write_json

MAX_ITEMS = 24


def record_attention_maps(
    model: Path, frame_index: Path, captions: Path, features: list[Path], model_captions: Path, output_path: Path
) -> None:
    """Write the maps of the model's captions in `model_captions`, over the first encoder whose tokens are not pooled.

    A word's map has one digit per grid cell or frame, which is 9 at the maximum weight.
    """
    captioner = load(model)
    decoder = captioner.members[0]
    tokenizer = captioner.model_directory.member_files[0].vocabulary
    test = load_split(frame_index, captions, "test")
    stores = list(map(StoredFeatures, features))
    encoder_index, recipe = _find_unpooled_encoder(stores)
    region_encoder = None
    if recipe.tokens == "regions":
        region_encoder = FeatureEncoder(recipe, "fp32")
    item_indices = _select_items(test, images_only=recipe.tokens == "regions")  # thumbnails lack the middle frame
    caption_rows = read_json(model_captions)
    texts = [caption_rows[index]["caption"] for index in item_indices]
    texts = tokenize_captions(texts, captioner.description.tokeniser)

    maps_by_item = {}
    for item_index, text, item in zip(
        item_indices, texts, read_items(stores, test.row_indices[item_indices]), strict=True
    ):
        tokens = item[encoder_index]
        if region_encoder:
            source = (Path(test.items["path"].iloc[item_index]), None)
            coverage = compute_cell_coverage(region_encoder.find_region_boxes(source, tokens))
        elif recipe.tokens == "grid":
            coverage = np.eye(recipe.grid**2)
        else:
            coverage = np.eye(len(tokens))
        offset = sum(map(len, item[:encoder_index]))
        word_maps = []
        for word, weights in compute_word_weights(decoder, collate_features([item], decoder.device), tokenizer, text):
            cell_weights = weights[offset : offset + len(coverage)] @ coverage
            word_maps.append((word, _quantize_weights(cell_weights)))
        maps_by_item[item_index] = word_maps
    layout = "grid" if region_encoder else recipe.tokens
    write_json(output_path, {"tokens": layout, "crop": _get_crop_fraction(recipe), "items": maps_by_item})


def _find_unpooled_encoder(stores: list[StoredFeatures]) -> tuple[int, Recipe]:
    """Return the index and the recipe of the first store whose tokens have spatial or temporal positions."""
    for index, store in enumerate(stores):
        if isinstance(store.recipe, Recipe) and store.recipe.tokens != "pooled":
            return index, store.recipe
    raise ValueError("attention maps need an encoder whose tokens are not pooled")


def _select_items(split: Split, images_only: bool) -> list[int]:
    """Return up to `MAX_ITEMS` evenly spaced indices into `split`."""
    candidates = np.arange(len(split.items))
    if images_only:
        candidates = np.flatnonzero(split.items["kind"] == "still")
    positions = np.linspace(0, len(candidates) - 1, min(MAX_ITEMS, len(candidates)))
    return candidates[np.unique(positions.round().astype(int))].tolist()


def _get_crop_fraction(recipe: Recipe) -> float | None:
    """Return the fraction of an image's shorter side that the center crop keeps, or None if there is none."""
    if not recipe.crop:
        return None
    _, preprocessing = load_pretrained(recipe.find_weights_file().parent, recipe.size, recipe.measured_preprocessing)
    return preprocessing.crop_fraction


def _quantize_weights(weights: np.ndarray) -> str:
    """Format each of `weights` as a digit from 0 to 9, relative to their maximum."""
    digits = (9 * weights / max(weights.max(), 1e-30)).round().astype(int)
    return "".join(map(str, digits))
