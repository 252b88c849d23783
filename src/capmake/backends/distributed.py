"""The processes that train one run. Each takes a shard of every batch, and their gradient equals one process's."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor, nn


class DistributedContext:
    """The collective operations, implemented for a single process. Every rank must make the same calls."""

    rank = 0
    world_size = 1

    @property
    def is_main_process(self) -> bool:
        """Return whether this is rank 0, the only process that validates and writes files."""
        return self.rank == 0

    def all_reduce_sum(self, value: float) -> float:
        return value

    def all_gather(self, values: Tensor) -> tuple[Tensor, slice]:
        """Return every rank's detached `values`, concatenated in rank order, and the slice that holds this rank's."""
        return values.detach(), slice(None)

    def broadcast_object(self, message: Any = None) -> Any:
        """Return the main process's `message`."""
        return message

    def wrap_ddp(self, module: nn.Module) -> nn.Module:
        """Wrap `module` so that its gradients are averaged over the ranks."""
        return module

    def skip_gradient_sync(self, wrapped_module: nn.Module) -> AbstractContextManager[None]:
        """Return a context in which the gradients of a result of `wrap_ddp` accumulate locally."""
        return nullcontext()


SINGLE_PROCESS = DistributedContext()


def get_distributed_context() -> DistributedContext:
    """Join torchrun's process group, or return `SINGLE_PROCESS` if torchrun did not start this process."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return SINGLE_PROCESS
    from capmake.backends.torchrun import TorchrunContext  # PyTorch takes seconds to import

    return TorchrunContext()
