"""The collective operations under torchrun. Gradients use the device backend, and counts and messages use Gloo."""

import atexit
import os
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from capmake.backends.distributed import DistributedContext

# The other ranks wait while the main process validates, or waits for another job's lock.
COLLECTIVE_TIMEOUT = timedelta(days=14)


class TorchrunContext(DistributedContext):
    def __init__(self) -> None:
        if not distributed.is_initialized():
            _initialize_process_group()
        self.rank = distributed.get_rank()
        self.world_size = distributed.get_world_size()

    def all_reduce_sum(self, value: float) -> float:
        total = torch.tensor(value, dtype=torch.float64)
        distributed.all_reduce(total)
        return total.item()

    def all_gather(self, values: Tensor) -> tuple[Tensor, slice]:
        shards: list[Any] = [None] * self.world_size
        distributed.all_gather_object(shards, values.detach().cpu())
        offset = sum(map(len, shards[: self.rank]))
        return torch.cat(shards).to(values.device), slice(offset, offset + len(values))

    def broadcast_object(self, message: Any = None) -> Any:
        messages = [message]
        distributed.broadcast_object_list(messages, 0, device=torch.device("cpu"))
        return messages[0]

    def wrap_ddp(self, module: nn.Module) -> nn.Module:
        return DistributedDataParallel(module)

    def skip_gradient_sync(self, wrapped_module: nn.Module) -> AbstractContextManager[None]:
        assert isinstance(wrapped_module, DistributedDataParallel)
        return wrapped_module.no_sync()


def _initialize_process_group() -> None:
    backend = "gloo"
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        backend = "cpu:gloo,cuda:nccl"
    distributed.init_process_group(backend, timeout=COLLECTIVE_TIMEOUT)
    atexit.register(distributed.destroy_process_group)
