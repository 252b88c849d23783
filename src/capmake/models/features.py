"""Batches of encoder features, which are a decoder's input."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from capmake.models.packing import Packing


class FeatureBatch(NamedTuple):
    """One encoder's output for a batch of items."""

    values: Tensor  # [tokens of all items, dim]
    tokens_by_item: Packing

    def compute_mean(self) -> Tensor:
        """Compute each item's mean token, as [items, dim]."""
        sums = self.tokens_by_item.pad_vectors(self.values).sum(1)
        return sums / self.tokens_by_item.create_mask().sum(1, keepdim=True)


Features = Sequence[FeatureBatch]  # one per encoder of the feature set


def collate_features(items: Iterable[Sequence[np.ndarray]], device: torch.device) -> Features:
    """Batch `items`, each of which has one [tokens, dim] array per encoder."""
    return [_collate_arrays(arrays, device) for arrays in zip(*items, strict=True)]


def _collate_arrays(arrays: Sequence[np.ndarray], device: torch.device) -> FeatureBatch:
    token_counts = np.array(list(map(len, arrays)))
    max_tokens = int(token_counts.max())
    mask = np.arange(max_tokens) < token_counts[:, None]
    flat_indices = torch.from_numpy(np.flatnonzero(mask)).to(device)
    values = torch.from_numpy(np.concatenate(arrays, dtype=np.float32)).to(device)
    return FeatureBatch(values, Packing(flat_indices, len(arrays), max_tokens))
