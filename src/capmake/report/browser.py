"""Build the sample browser's data: the test items that fit in the page, with each model's caption and score."""

import base64
import json
from typing import Any

import numpy as np
import pandas as pd

from capmake.report.descriptions import get_metric_label
from capmake.report.results import Results
from capmake.utils.files import read_json

MAX_BYTES = 10_000_000
MAX_REFERENCES = 20
EXTREME_ITEM_COUNT = 24


def build_browser_data(results: Results) -> dict[str, Any]:
    """Return the JSON data for `report.js`, with at most MAX_BYTES of items."""
    attention_maps: dict[int, dict[str, Any]] = {}
    layouts = {}
    for name in results.plan.list_attention_experiments(results.study):
        attention = read_json(results.directory / f"looks/{name}.json")
        layouts[name] = {"tokens": attention["tokens"], "crop": attention["crop"]}
        for index, word_maps in attention["items"].items():
            attention_maps.setdefault(int(index), {})[name] = word_maps

    model_names = list(results.item_scores)
    best_index = model_names.index(results.comparisons.best)
    return {
        "models": [{"name": name, "color": results.styles[name]["color"]} for name in model_names],
        "layouts": layouts,
        "best": best_index,
        "metric": get_metric_label(results.primary_metric),
        "total": len(results.test.row_indices),
        "items": _build_items(results, best_index, attention_maps),
    }


def _build_items(results: Results, best_index: int, attention_maps: dict[int, dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the items that fit in MAX_BYTES, in split order. `attention_maps` is keyed by item index and model."""
    tables = list(results.item_scores.values())
    scores = np.column_stack([table[results.primary_metric] for table in tables])  # [items, models]
    captions = np.column_stack([table["caption"].to_numpy(object) for table in tables])
    thumbnail_table = pd.read_parquet(results.directory / "media/thumbnails.parquet")
    thumbnails = thumbnail_table["thumbnail"][results.test.row_indices].tolist()
    ids = results.test.items["id"].tolist()
    kinds = results.test.items["kind"].tolist()

    items = {}
    remaining_bytes = MAX_BYTES
    for index in _prioritize_items(sorted(attention_maps), scores[:, best_index], np.ptp(scores, axis=1)):
        item = {
            "id": ids[index],
            "video": kinds[index] == "video",
            "thumbnail": base64.b64encode(thumbnails[index]).decode(),
            "references": list(map(results.detokenize, results.test.references[index][:MAX_REFERENCES])),
            "captions": captions[index].tolist(),
            "scores": scores[index].round(3).tolist(),
            "attention": attention_maps.get(index, {}),
        }
        remaining_bytes -= len(json.dumps(item))
        if remaining_bytes < 0:
            break
        items[index] = item
    return [items[index] for index in sorted(items)]


def _prioritize_items(attention_indices: list[int], scores: np.ndarray, score_ranges: np.ndarray) -> list[int]:
    """Order the item indices: `attention_indices`, the first items of each sort order, and the rest at random."""
    indices = list(attention_indices)
    for sort_keys in (-scores, scores, -score_ranges):
        indices.extend(np.argsort(sort_keys, kind="stable")[:EXTREME_ITEM_COUNT].tolist())
    indices.extend(np.random.default_rng(0).permutation(len(scores)).tolist())
    return list(dict.fromkeys(indices))
