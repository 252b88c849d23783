"""Write the manifest: the tables of items and captions, and a summary of what was left out."""

import logging
from pathlib import Path
from typing import Any

from capmake.config.datasets import DatasetConfig
from capmake.config.metric_names import TokenizerName
from capmake.data.manifest import MatchedDataset, find_shared_sources, list_items, match_datasets
from capmake.data.missing_files import write_scored_splits
from capmake.errors import format_truncated_list
from capmake.utils.files import write_atomically, write_json

log = logging.getLogger(__name__)


def build_manifest(
    datasets: dict[str, DatasetConfig],
    max_unreadable: float,
    items_table: Path,
    captions: Path,
    summary: Path,
    tokeniser: TokenizerName,
    store: Path | None = None,
    threads: int = 1,
) -> None:
    """Write the tables `items_table` and `captions`, and the JSON file `summary`."""
    import pandas as pd  # `capmake check` does not need it

    matched = match_datasets(datasets, max_unreadable, tokeniser, store, threads)
    items = list_items(matched)
    table = pd.DataFrame(items).drop(columns=["captions", "clip", "is_drawn"])
    table["source"] = [item.clip.source if item.clip else "" for item in items]
    with write_atomically(items_table) as temporary_path:
        table.to_parquet(temporary_path)
    caption_rows = []
    for item_index, item in enumerate(items):
        for text, tokens in item.captions:
            caption_rows.append((item_index, text, tokens))
    with write_atomically(captions) as temporary_path:
        pd.DataFrame(caption_rows, columns=["item", "text", "tokens"]).to_parquet(temporary_path)
    shared_sources = find_shared_sources(items)
    summaries = {name: _summarize_dataset(name, dataset, shared_sources) for name, dataset in matched.items()}
    write_json(summary, summaries)
    if store:
        for name, dataset in matched.items():
            scored_splits = {item.id: item.split for item in dataset.items if item.split != "train"}
            write_scored_splits(store, name, datasets[name], dataset.missing_splits | scored_splits)


def _summarize_dataset(name: str, dataset: MatchedDataset, shared_sources: set[str]) -> dict[str, Any]:
    """Log and return the split sizes, the omitted items, and the source videos that occur in several splits."""
    counts = dataset.count_splits()
    for split, split_counts in counts.items():
        log.info("%s %s: %d items, %d captions", name, split, split_counts["items"], split_counts["captions"])
    for reason, names in dataset.left_out.items():
        log.warning("%s: %d %s: %s", name, len(names), reason, format_truncated_list(names, 3))
    sources = sorted({item.clip.source for item in dataset.items if item.clip} & shared_sources)
    if sources:
        log.warning(
            "%s: %d source videos have clips in several splits: %s",
            name,
            len(sources),
            format_truncated_list(sources, 3),
        )
    return {"splits": counts, "left_out": dataset.left_out, "shared_sources": sources}
