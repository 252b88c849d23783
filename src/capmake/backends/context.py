"""Applies precision and device tuning from outside a model that is written in plain PyTorch modules."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from capmake.backends.cpu.dropout import Dropout16Bit
from capmake.backends.cpu.embedding import CpuEmbedding
from capmake.backends.cpu.linear import CpuLinear
from capmake.backends.cpu.lstm import UnrolledLSTM
from capmake.backends.cpu.pass_state import create_pass_state
from capmake.backends.optimizations import activate_optimizations
from capmake.config.section import Precision

# Excludes cuDNN attention, which builds an execution plan for each new shape.
ATTENTION_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

# Each subclass overrides only `forward`, and calls its base class while its optimizations are inactive.
TUNED_CLASSES: dict[type[nn.Module], type[nn.Module]] = {
    nn.Dropout: Dropout16Bit,
    nn.Embedding: CpuEmbedding,
    nn.Linear: CpuLinear,
    nn.LSTM: UnrolledLSTM,
}


@contextmanager
def forward_context(model: nn.Module, precision: Precision) -> Iterator[None]:
    """Run one loss or one search of `model` in `precision`, with the optimizations of the model's device.

    The weights must not change inside the context. Call `backward` after leaving it.
    """
    device = next(model.parameters()).device
    _install_tuned_classes(model)
    with (
        activate_optimizations(device),
        create_pass_state(),
        torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16"),
        sdpa_kernel(ATTENTION_BACKENDS),
    ):
        yield


def _install_tuned_classes(model: nn.Module) -> None:
    """Change each module's class in place, which preserves its parameters, state dict keys and hooks."""
    for module in model.modules():
        if type(module) in TUNED_CLASSES:
            module.__class__ = TUNED_CLASSES[type(module)]
