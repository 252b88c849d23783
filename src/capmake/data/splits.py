"""Load a split of the checked manifest: its usable items and their references."""

from dataclasses import dataclass
from itertools import chain, compress
from pathlib import Path

import numpy as np
import pandas as pd

from capmake.errors import CapmakeError
from capmake.utils.files import compute_digest

MAX_HELD_OUT_FRACTION = 0.1


@dataclass(frozen=True)
class Split:
    items: pd.DataFrame  # rows of the frame index, with their original index
    references: list[list[str]]  # each item's captions, as tokens joined by spaces

    @property
    def row_indices(self) -> np.ndarray:
        """Return each item's row index in the frame index."""
        return self.items.index.to_numpy()

    @property
    def image_ids(self) -> list[str | int]:
        """Return the ids for results files. If two datasets in the split have an equal id, all become `DATASET/ID`."""
        if not self.items["id"].is_unique:
            return list(self.items["dataset"] + "/" + self.items["id"])
        pairs = zip(self.items["id"], self.items["integer_id"], strict=True)
        return [int(item_id) if is_integer else item_id for item_id, is_integer in pairs]

    def compute_content_digest(self) -> str:
        """Hash the items' content and references, in order. The hash does not depend on file paths."""
        return compute_digest([self.items["digest"].tolist(), self.references])

    def get_reference_set(self) -> set[str]:
        """Return the distinct references of all items."""
        return set(chain.from_iterable(self.references))

    def select_items(self, mask: np.ndarray) -> "Split":
        """Return the items that the boolean `mask` selects."""
        return Split(self.items[mask], list(compress(self.references, mask)))


def load_split(frame_index: Path, captions: Path, split: str) -> Split:
    """Load the usable items of `split` from the tables `frame_index` and `captions`."""
    items = pd.read_parquet(frame_index).query("split == @split and status == 'ok'")
    table = pd.read_parquet(captions, columns=["item", "tokens"])
    table = table[table["item"].isin(items.index)]
    references: dict[int, list[str]] = {row: [] for row in items.index}
    for row, tokens in zip(table["item"].tolist(), table["tokens"].tolist(), strict=True):
        references[row].append(tokens)
    return Split(items, list(references.values()))


def load_training_splits(frame_index: Path, captions: Path, resplit: int | None) -> tuple[Split, Split]:
    """Return a run's training and validation splits. With a `resplit` seed, both come from the training items."""
    train = load_split(frame_index, captions, "train")
    val = load_split(frame_index, captions, "val")
    if resplit is None:
        return train, val
    held_out_mask = _draw_held_out_mask(train, len(val.references), resplit)
    return train.select_items(~held_out_mask), train.select_items(held_out_mask)


def _draw_held_out_mask(train: Split, max_count: int, seed: int) -> np.ndarray:
    """Select whole groups of `train`, until they have `max_count` files or MAX_HELD_OUT_FRACTION of all files."""
    file_count = train.items["digest"].nunique()
    if file_count < 4:
        raise CapmakeError(f"`resplit` needs at least 4 different training items, and there are {file_count}")
    requested_count = max(2, min(max_count, int(MAX_HELD_OUT_FRACTION * file_count)))
    group_sizes = train.items.groupby("group")["digest"].nunique().to_dict()
    held_out_groups, held_out_count = [], 0
    for group in sorted(group_sizes, key=lambda group: compute_digest([seed, group])):
        if held_out_count >= requested_count:
            break
        if held_out_count + group_sizes[group] <= file_count / 2:
            held_out_groups.append(group)
            held_out_count += group_sizes[group]
    if held_out_count < 2:
        raise CapmakeError(
            f"`resplit` keeps copies, and clips of one video, together. The {file_count:,} training files form "
            f"{len(group_sizes)} such groups, which is too few to hold out 2 files."
        )
    return train.items["group"].isin(held_out_groups).to_numpy()
