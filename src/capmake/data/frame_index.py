"""Build the frame index: check every item's file, mark leaks, and group the training items.

The index is the manifest's items table with these columns added:
    digest            of the file's bytes, which keys its features
    state             the result of `get_file_state` when the file had that digest
    kind              still or video; empty for an item of imported features alone
    start, duration   a video's timeline in seconds, which fixes its middle frame and its 128 center frames
    status, cause     ok, unreadable or leaked, and why
    group             the smallest digest among a training item's copies and sibling clips, for `resplit`
"""

import logging

import numpy as np
import pandas as pd

from capmake.data.groups import can_split_by_source, label_components, pair_equal_keys
from capmake.data.leaks import find_leaks
from capmake.errors import CapmakeError, format_truncated_list
from capmake.media.check_cache import CheckCache
from capmake.media.duplicates import find_duplicates
from capmake.media.file_check import FileCheck
from capmake.utils.files import compute_item_digest

log = logging.getLogger(__name__)

CHECK_COLUMNS = ["state", "digest", "kind", "start", "duration", "cause"]


def build_frame_index(items: pd.DataFrame, cache: CheckCache, max_unreadable: float) -> pd.DataFrame:
    """Return the frame index of `items`, with each item's whole FileCheck in the extra column `check`."""
    scored_mask = items["split"] != "train"
    # Validation and test are checked first, since one unreadable file there stops the run.
    scored = _check_items(items[scored_mask], cache, thumbnails=True)
    _stop_on_unreadable(scored, 0, "validation and test", "list their ids under the dataset's `exclude`")
    train = _check_items(items[~scored_mask], cache, thumbnails=False)
    _stop_on_unreadable(train, max_unreadable, "training", "raise `max_unreadable`")

    table = pd.concat([scored, train]).sort_index()
    table["status"] = np.where(table["cause"] == "", "ok", "unreadable")
    _mark_leaks(table, cache)
    _add_training_groups(table, cache)
    return table


def _check_items(items: pd.DataFrame, cache: CheckCache, thumbnails: bool) -> pd.DataFrame:
    """Return `items` with CHECK_COLUMNS, and with each whole FileCheck in the column `check`."""
    paths = [path for path in items["path"] if path]
    checks_by_path = cache.check_files(paths, set(paths) if thumbnails else ())
    checks = []
    for dataset, item_id, path in zip(items["dataset"], items["id"], items["path"], strict=True):
        if path:
            checks.append(checks_by_path[path])
        else:
            checks.append(FileCheck("", "", compute_item_digest(dataset, item_id)))
    columns = pd.DataFrame(checks, index=items.index, columns=FileCheck._fields)[CHECK_COLUMNS]
    return items.join(columns).assign(check=pd.Series(checks, index=items.index, dtype=object))


def _stop_on_unreadable(items: pd.DataFrame, max_fraction: float, role: str, remedy: str) -> None:
    """Raise CapmakeError if more than `max_fraction` of `items` are unreadable."""
    unreadable = items[items["cause"] != ""]
    lines = [f"{row.path} (id {row.id} of {row.dataset}): {row.cause}" for row in unreadable.itertuples()]
    for line in lines:
        log.info("Unreadable: %s", line)
    if len(unreadable) > max_fraction * len(items):
        raise CapmakeError(
            f"{len(unreadable):,} of {len(items):,} {role} files are unreadable. Replace them, or "
            f"{remedy}. {format_truncated_list(lines)}"
        )


def _mark_leaks(table: pd.DataFrame, cache: CheckCache) -> None:
    """Mark the training items that are also in val or test as leaked. An overlap of val and test only gets a cause."""
    ids, splits, datasets = table["id"].tolist(), table["split"].tolist(), table["dataset"].tolist()
    causes, statuses = table["cause"].tolist(), table["status"].tolist()
    for index, scored_index, is_identical in find_leaks(splits, table["check"].tolist(), cache):
        relation = "the same bytes as" if is_identical else "a near-duplicate of"
        causes[index] = (
            f"{relation} {ids[scored_index]} in the {splits[scored_index]} split of {datasets[scored_index]}"
        )
        log.info("%s in the %s split: %s", ids[index], splits[index], causes[index])
        if splits[index] == "train":
            statuses[index] = "leaked"
    table["cause"], table["status"] = causes, statuses
    train = table[table["split"] == "train"]
    if (train["status"] == "ok").sum() < 2:
        examples = format_truncated_list(train["id"] + ": " + train["cause"], 3)
        raise CapmakeError(f"The train split is empty without the files that are unreadable or also scored. {examples}")


def _add_training_groups(table: pd.DataFrame, cache: CheckCache) -> None:
    """Add the column `group` to `table`."""
    train = table[(table["split"] == "train") & (table["status"] == "ok")].sort_values("digest")
    checks, sources = train["check"].tolist(), train["source"].tolist()
    pairs = find_duplicates(checks, checks, cache)
    if can_split_by_source(sources):
        pairs += pair_equal_keys(sources)
    labels = np.array(label_components(len(train), pairs))
    table["group"] = table["digest"]
    table.loc[train.index, "group"] = train["digest"].groupby(labels).transform("first")
