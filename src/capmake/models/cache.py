"""The state of incremental decoding: one row per caption, in tensors that are allocated once.

Without gradients, every update overwrites the preallocated storage, so addresses are stable. With gradients, autograd
has saved the earlier values, so an update that would overwrite them binds a new tensor instead. Use a cache in only one
of the two modes.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from capmake.backends.optimizations import Optimization, is_active
from capmake.models.packing import Packing

# Compacting the item buffers copies them, which pays only once at most this fraction of the items is active.
MAX_ACTIVE_FRACTION_TO_COMPACT = 0.75


class Cache(ABC):
    """The operations that a search applies to a cache. Its contents are private to the decoder that allocated it.

    An item's rows are always adjacent, and the items keep their order.
    """

    @abstractmethod
    def reorder_rows(self, parent_rows: Tensor) -> None:
        """Replace the rows by copies of the [items, rows per item] `parent_rows`.

        No shape depends on tensor values, so there is no host-device synchronization. Every item must be present, so
        this cannot follow `select_rows`.
        """

    @abstractmethod
    def select_rows(self, row_indices: Tensor) -> None:
        """Replace the rows by copies of the [rows] `row_indices`, which may drop, repeat and reorder rows."""


class Buffer:
    """A preallocated tensor, of which `value` is the leading rows that are in use."""

    def __init__(self, storage: Tensor) -> None:
        self._storage = storage
        self.value = storage

    def write_rows(self, rows: Tensor) -> None:
        """Replace `value` by `rows`."""
        if torch.is_grad_enabled():
            self.value = rows
        else:
            self.value = self._storage[: len(rows)].copy_(rows)

    def gather_rows(self, row_indices: Tensor) -> None:
        self.write_rows(self.value.index_select(0, row_indices))


class SequenceBuffer(Buffer):
    """A [rows, max_steps, dim] buffer that gets one position per step, such as self-attention's keys.

    The reader must mask the positions after the current one. With `TRIMMED_CACHE`, `value` excludes them.
    """

    def __init__(self, storage: Tensor) -> None:
        super().__init__(storage)
        self._is_trimmed = is_active(Optimization.TRIMMED_CACHE)

    def clear_rows(self, row_count: int) -> None:
        """Start `row_count` empty sequences."""
        _, length, dim = self._storage.shape
        if self._is_trimmed:
            length = 0
        self.write_rows(self._storage.new_zeros(row_count, length, dim))  # a mask would not hide uninitialized NaNs

    def write_rows(self, rows: Tensor) -> None:
        row_count, length, _ = rows.shape
        if torch.is_grad_enabled():
            self._storage = self._storage.new_empty(row_count, *self._storage.shape[1:])
            self._storage[:row_count, :length] = rows.detach()
            self.value = rows
        else:
            self.value = self._storage[:row_count, :length].copy_(rows)

    def write_position(self, position: Tensor, vectors: Tensor) -> Tensor:
        """Write [rows, 1, dim] `vectors` at the [1] `position`, in place, and return the new `value`."""
        length = self._storage.shape[1]
        if self._is_trimmed:
            length = int(position) + 1
        # `.data` has a separate version counter. Earlier steps saved views of this storage for their backward pass,
        # but exclude or mask this position, so the write does not affect their gradients.
        window = self._storage.data[: len(vectors), :length]
        window.index_copy_(1, position, vectors.detach())
        if torch.is_grad_enabled():
            window = _AttachGradient.apply(window, self.value, vectors, position)
        self.value = window
        return window


class _AttachGradient(Function):
    """Routes the gradient of `window` to the earlier positions and to the `vectors` that were written in place."""

    @staticmethod
    def forward(context: Any, window: Tensor, previous_window: Tensor, vectors: Tensor, position: Tensor) -> Tensor:
        context.previous_length = previous_window.shape[1]
        context.save_for_backward(position)
        return window

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, Tensor, Tensor, None]:
        (position,) = context.saved_tensors
        (gradient,) = gradients
        return None, gradient[:, : context.previous_length], gradient.index_select(1, position), None


class BufferCache(Cache):
    """A cache made of buffers. `item_buffers` hold what an item's rows share, so five beams need one encoding."""

    rows_by_item: Packing

    def __init__(self, row_buffers: Sequence[Buffer], item_buffers: Sequence[Buffer] = ()) -> None:
        self._row_buffers = row_buffers
        self._item_buffers = item_buffers

    def reset_rows(self, item_count: int, device: torch.device) -> None:
        """Record that the buffers hold one row per item. `prefill_cache` must call this."""
        self.rows_by_item = Packing.from_shape(item_count, 1, device)

    def reorder_rows(self, parent_rows: Tensor) -> None:
        item_count, rows_per_item = parent_rows.shape
        for buffer in self._row_buffers:
            buffer.gather_rows(parent_rows.flatten())
        self.rows_by_item = Packing.from_shape(item_count, rows_per_item, parent_rows.device)

    def select_rows(self, row_indices: Tensor) -> None:
        for buffer in self._row_buffers:
            buffer.gather_rows(row_indices)
        item_indices = self.rows_by_item.group_indices[row_indices]
        self.rows_by_item = Packing.from_group_indices(item_indices, self.rows_by_item.group_count)
        if is_active(Optimization.DROP_FINISHED_ITEMS):
            self._drop_finished_items()

    def _drop_finished_items(self) -> None:
        active_items, item_indices = self.rows_by_item.group_indices.unique_consecutive(return_inverse=True)
        if len(active_items) > MAX_ACTIVE_FRACTION_TO_COMPACT * self.rows_by_item.group_count:
            return
        for buffer in self._item_buffers:
            buffer.gather_rows(active_items)
        self.rows_by_item = Packing.from_group_indices(item_indices, len(active_items))
