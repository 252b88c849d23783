"""Decode every file once, and write the frame index and the thumbnails. `data.frame_index` lists the columns."""

import logging
from pathlib import Path

import pandas as pd

from capmake.data.frame_index import build_frame_index
from capmake.media.check_cache import CheckCache
from capmake.utils.files import write_atomically, write_json

log = logging.getLogger(__name__)


def build_index(
    items_table: Path,
    store: Path,
    max_unreadable: float,
    threads: int,
    frame_index: Path,
    thumbnails: Path,
    summary: Path,
) -> None:
    """Write the tables `frame_index` and `thumbnails`, and list the unreadable and leaked files in `summary`."""
    table = build_frame_index(pd.read_parquet(items_table), CheckCache(store, threads), max_unreadable)
    scored = table[table["split"] != "train"]
    with write_atomically(thumbnails) as temporary_path:
        images = [check.thumbnail for check in scored["check"]]
        pd.DataFrame({"thumbnail": images}, index=scored.index).to_parquet(temporary_path)
    with write_atomically(frame_index) as temporary_path:
        table.drop(columns="check").to_parquet(temporary_path)
    problems = table.loc[table["cause"] != "", ["dataset", "id", "split", "path", "status", "cause"]]
    write_json(summary, problems.to_dict("records"))
    log.info("%d items are usable", (table["status"] == "ok").sum())
    if len(problems):
        log.warning("%d files are unreadable or in two splits; %s lists them", len(problems), summary)
