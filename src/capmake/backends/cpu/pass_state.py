"""Values that the CPU modules share during one forward pass, in which no weight changes."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import torch

from capmake.backends.optimizations import set_context_variable

_pass_state: ContextVar[dict[Hashable, Any]] = ContextVar("pass_state")


def create_pass_state() -> AbstractContextManager[None]:
    """Return a context whose pass state starts empty and is released on exit."""
    return set_context_variable(_pass_state, {})


def compute_once[T](function: Callable[..., T], *arguments: Hashable) -> T:
    """Return `function(*arguments)`, computed once per pass. Tensor arguments are compared by identity."""
    state = _pass_state.get()
    key = (function, *arguments)
    if key not in state:
        with torch.enable_grad():  # a greedy baseline without gradients may precede the samples
            state[key] = function(*arguments)
    return state[key]
