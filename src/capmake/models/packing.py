"""Converts between packed vectors, which linear layers use, and the padded tables that attention needs."""

from typing import NamedTuple, Self

import torch
from torch import Tensor


class Packing(NamedTuple):
    """The locations of n packed vectors in a padded [group_count, slot_count] table."""

    flat_indices: Tensor  # [n], increasing indices into the flattened table
    group_count: int
    slot_count: int

    @classmethod
    def from_shape(cls, group_count: int, slot_count: int, device: torch.device) -> Self:
        """Create the packing of a table without padding."""
        return cls(torch.arange(group_count * slot_count, device=device), group_count, slot_count)

    @classmethod
    def from_mask(cls, mask: Tensor) -> Self:
        """Create the packing of the true entries of a [groups, slots] `mask`."""
        return cls(mask.flatten().nonzero()[:, 0], *mask.shape)

    @classmethod
    def from_group_indices(cls, group_indices: Tensor, group_count: int) -> Self:
        """Create the packing with the fewest slots for [n] non-decreasing `group_indices`."""
        group_offsets = torch.searchsorted(group_indices, group_indices)
        slot_indices = torch.arange(len(group_indices), device=group_indices.device) - group_offsets
        slot_count = int(slot_indices.max()) + 1
        return cls(group_indices * slot_count + slot_indices, group_count, slot_count)

    @property
    def group_indices(self) -> Tensor:
        return self.flat_indices // self.slot_count

    @property
    def slot_indices(self) -> Tensor:
        return self.flat_indices % self.slot_count

    @property
    def has_padding(self) -> bool:
        return len(self.flat_indices) < self.group_count * self.slot_count

    def create_mask(self) -> Tensor:
        """Create the [groups, slots] mask that is false at padding."""
        return self.pad_vectors(torch.ones_like(self.flat_indices, dtype=torch.bool))

    def pad_vectors(self, vectors: Tensor) -> Tensor:
        """Convert [n, ...] `vectors` to a [groups, slots, ...] table that is zero at padding."""
        if self.has_padding:
            table = vectors.new_zeros(self.group_count * self.slot_count, *vectors.shape[1:])
            vectors = table.index_copy_(0, self.flat_indices, vectors)
        return vectors.unflatten(0, (self.group_count, self.slot_count))

    def pack_table(self, table: Tensor) -> Tensor:
        """Convert a [groups, slots, ...] `table` to [n, ...] vectors."""
        vectors = table.flatten(0, 1)
        if self.has_padding:
            return vectors.index_select(0, self.flat_indices)
        return vectors
