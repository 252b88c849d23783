"""Batches a split. An item is batched with several of its captions, which share one encoder pass."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from capmake.backends.distributed import SINGLE_PROCESS, DistributedContext
from capmake.data.splits import Split
from capmake.features.store import StoredFeatures, read_items
from capmake.models.features import Features, collate_features
from capmake.text.tokenizer import PADDING, Tokenizer


class Batch(NamedTuple):
    item_rows: np.ndarray  # [items] rows of the frame index
    features: Features
    captions: Tensor  # [captions, max_steps] token ids
    item_indices: Tensor  # [captions] indices into `item_rows`
    distributed: DistributedContext = SINGLE_PROCESS  # the ranks over which the batch is sharded


class BatchIndices(NamedTuple):
    """A batch before its features are loaded."""

    caption_indices: np.ndarray  # [captions] indices into the dataset
    item_indices: np.ndarray  # [captions] non-decreasing indices into the batch's items

    @property
    def item_count(self) -> int:
        return int(self.item_indices[-1]) + 1

    def get_shard(self, rank: int, world_size: int) -> "BatchIndices":
        """Return the captions of the contiguous range of items that belongs to `rank`."""
        first_item = self.item_count * rank // world_size
        end_item = self.item_count * (rank + 1) // world_size
        start, end = np.searchsorted(self.item_indices, [first_item, end_item])
        return BatchIndices(self.caption_indices[start:end], self.item_indices[start:end] - first_item)


class CaptionDataset:
    """The tokenized captions of a split, with the feature stores of their items."""

    def __init__(self, split: Split, tokenizer: Tokenizer, features: Sequence[StoredFeatures], max_words: int) -> None:
        self._features = features
        self._item_rows = np.repeat(split.row_indices, list(map(len, split.references)))
        self._captions = tokenizer.encode(list(chain.from_iterable(split.references)), max_words)

    def __len__(self) -> int:
        return len(self._item_rows)

    def compute_log_frequencies(self, vocabulary_size: int) -> Tensor:
        """Compute the [vocabulary] log-frequencies of the target tokens, with add-one smoothing."""
        counts = np.bincount(self._captions[self._captions != PADDING], minlength=vocabulary_size) + 1
        return torch.from_numpy(np.log(counts / counts.sum()))

    def split_into_batches(self, order: np.ndarray, batch_size: int, captions_per_item: int) -> list[BatchIndices]:
        """Batch every caption once, in batches of `batch_size` groups of up to `captions_per_item` captions of an item.

        The groups are sorted by their first caption's position in `order`. With two captions per item, the order
        a1 b1 a2 a3 b2 gives the groups (a1 a2) (b1 b2) (a3). The comments below trace this example.
        """
        indices = np.arange(len(order))
        positions_by_item = np.argsort(self._item_rows[order], kind="stable")  # a1 a2 a3 b1 b2, at 0 2 3 1 4
        item_rows = self._item_rows[order[positions_by_item]]
        offsets_in_group = (indices - np.searchsorted(item_rows, item_rows)) % captions_per_item  # 0 1 0 0 1
        group_positions = positions_by_item[indices - offsets_in_group]  # 0 0 3 1 1
        group_order = np.argsort(group_positions, kind="stable")
        caption_indices = order[positions_by_item[group_order]]  # a1 a2 b1 b2 a3
        group_indices = np.cumsum(offsets_in_group[group_order] == 0) - 1  # 0 0 1 1 2
        group_count = group_indices[-1] + 1
        boundaries = np.searchsorted(group_indices, np.arange(batch_size, group_count, batch_size))
        caption_batches = np.split(caption_indices, boundaries)
        item_batches = np.split(group_indices % batch_size, boundaries)
        return list(map(BatchIndices, caption_batches, item_batches))

    def load_batch(
        self,
        batch_indices: BatchIndices,
        device: torch.device,
        token_dropout: float = 0,
        seed: Sequence[int] = (),
        distributed: DistributedContext = SINGLE_PROCESS,
    ) -> Batch:
        """Load this rank's shard of `batch_indices`. With fewer items than `world_size`, every rank loads them all."""
        if batch_indices.item_count < distributed.world_size:
            distributed = SINGLE_PROCESS
        shard = batch_indices.get_shard(distributed.rank, distributed.world_size)
        is_first_caption = np.diff(shard.item_indices, prepend=-1) > 0
        item_rows = self._item_rows[shard.caption_indices[is_first_caption]]
        captions = torch.from_numpy(self._captions[shard.caption_indices]).to(device, torch.long)
        item_indices = torch.from_numpy(shard.item_indices).to(device)
        items = read_items(self._features, item_rows)
        if token_dropout:
            rng = np.random.default_rng([*seed, shard.caption_indices[0]])
            items = _apply_token_dropout(items, token_dropout, rng)
        return Batch(item_rows, collate_features(items, device), captions, item_indices, distributed)


def _apply_token_dropout(
    items: Iterable[list[np.ndarray]], fraction: float, rng: np.random.Generator
) -> Iterator[list[np.ndarray]]:
    """Drop `fraction` of each encoder's tokens. The last is kept, since it may be the only one or the pooled vector."""
    for item in items:
        arrays = []
        for tokens in item:
            last_index = len(tokens) - 1
            kept_indices = np.sort(rng.permutation(last_index)[round(fraction * last_index) :])
            arrays.append(tokens[[*kept_indices, last_index]])
        yield arrays
