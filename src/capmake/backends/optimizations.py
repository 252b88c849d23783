"""The optimizations that `forward_context` activates. `python -m benchmarks.ablation` measures each one alone.

To delete an optimization, delete its member here and the code that names it.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import StrEnum, auto

import torch


class Optimization(StrEnum):
    DEFERRED_WEIGHT_GRADIENTS = auto()
    ONEDNN_MATMUL = auto()
    FP32_BF16_EMULATION = auto()
    SPARSE_EMBEDDING_GRADIENTS = auto()
    DROPOUT_16_BIT = auto()
    UNROLLED_LSTM = auto()
    DROP_FINISHED_ROWS = auto()
    DROP_FINISHED_ITEMS = auto()
    TRIMMED_CACHE = auto()


_active: ContextVar[frozenset[Optimization]] = ContextVar("active_optimizations", default=frozenset())
_disabled: ContextVar[frozenset[Optimization]] = ContextVar("disabled_optimizations", default=frozenset())


def is_active(optimization: Optimization) -> bool:
    """Return whether the enclosing `forward_context` uses `optimization`. Outside one, none is active."""
    return optimization in _active.get()


@contextmanager
def activate_optimizations(device: torch.device) -> Iterator[None]:
    """Activate the optimizations on a CPU, except the disabled ones. On a GPU they would add launches and waits."""
    available: frozenset[Optimization] = frozenset()
    if device.type == "cpu":
        available = frozenset(Optimization)
    with set_context_variable(_active, available - _disabled.get()):
        yield


@contextmanager
def disable_optimizations(optimizations: Iterable[Optimization]) -> Iterator[None]:
    """Keep `optimizations` inactive in every `forward_context` that is entered inside this context."""
    with set_context_variable(_disabled, frozenset(optimizations)):
        yield


@contextmanager
def set_context_variable[T](variable: ContextVar[T], value: T) -> Iterator[None]:
    """Set `variable` to `value`, and restore its previous value on exit."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
