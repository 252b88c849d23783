"""A linear layer that defers its weight gradient to the end of the backward pass.

In a loop over tokens, autograd allocates and accumulates a weight-sized gradient at every step. Here each step only
records its inputs and output gradients, and one matrix product over all steps gives the weight gradient.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import Function
from torch.nn import functional as F

from capmake.backends.cpu.matmul import Matmul
from capmake.backends.cpu.pass_state import compute_once
from capmake.backends.optimizations import Optimization, is_active

LINEAR_OPTIMIZATIONS = (
    Optimization.DEFERRED_WEIGHT_GRADIENTS,
    Optimization.ONEDNN_MATMUL,
    Optimization.FP32_BF16_EMULATION,
)


class CpuLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return apply_linear(input, self.weight, self.bias)


def apply_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Compute `F.linear`. Only [rows, dim] inputs are optimized."""
    if inputs.dim() != 2 or not any(map(is_active, LINEAR_OPTIMIZATIONS)):
        return F.linear(inputs, weight, bias)
    layer = compute_once(_PreparedLayer, weight, bias)
    inputs = inputs.to(layer.weight.dtype)
    if not torch.is_grad_enabled():
        return layer.matmul(inputs, layer.weight, layer.bias)
    if is_active(Optimization.DEFERRED_WEIGHT_GRADIENTS):
        records, dependency = compute_once(_create_gradient_node, weight, bias, layer.matmul)
    else:
        records, dependency = _create_gradient_node(weight, bias, layer.matmul)
    return _InputGradient.apply(inputs, dependency, layer, records)


class _PreparedLayer:
    """A layer's detached weight and bias in the precision of the pass."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        dtype = weight.dtype
        if torch.is_autocast_enabled("cpu"):
            dtype = torch.bfloat16
        self.matmul = Matmul.from_context()
        self.weight = weight.detach().to(dtype)
        self.bias = None
        if bias is not None:
            self.bias = bias.detach().to(dtype)


class _Records:
    """The inputs and output gradients of a layer's calls."""

    def __init__(self) -> None:
        self.inputs: list[Tensor] = []
        self.output_gradients: list[Tensor] = []


def _create_gradient_node(weight: Tensor, bias: Tensor | None, matmul: Matmul) -> tuple[_Records, Tensor]:
    """Return empty records, and an empty tensor whose backward runs after that of every call that depends on it."""
    records = _Records()
    return records, _WeightGradient.apply(weight, bias, records, matmul)


class _InputGradient(Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, dependency: Tensor, layer: _PreparedLayer, records: _Records) -> Tensor:
        context.save_for_backward(inputs, layer.weight)
        context.matmul = layer.matmul
        context.records = records
        return layer.matmul(inputs, layer.weight, layer.bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, None, None, None]:
        inputs, weight = context.saved_tensors
        (output_gradient,) = gradients
        needs_input_gradient, needs_weight_gradient = context.needs_input_grad[:2]
        if needs_weight_gradient:
            context.records.inputs.append(inputs.detach())
            context.records.output_gradients.append(output_gradient)
        input_gradient = None
        if needs_input_gradient:
            input_gradient = context.matmul(output_gradient, weight.T)
        return input_gradient, None, None, None


class _WeightGradient(Function):
    @staticmethod
    def forward(context: Any, weight: Tensor, bias: Tensor | None, records: _Records, matmul: Matmul) -> Tensor:
        context.records = records
        context.matmul = matmul
        return weight.new_empty(0)

    @staticmethod
    def backward(context: Any, *unused: Tensor) -> tuple[Tensor | None, Tensor | None, None, None]:
        inputs = _drain_tensors(context.records.inputs)
        output_gradients = _drain_tensors(context.records.output_gradients)
        needs_weight_gradient, needs_bias_gradient = context.needs_input_grad[:2]
        weight_gradient = bias_gradient = None
        if needs_weight_gradient:
            weight_gradient = context.matmul(output_gradients.T, inputs.T)
        if needs_bias_gradient:
            bias_gradient = output_gradients.sum(0)
        return weight_gradient, bias_gradient, None, None


def _drain_tensors(tensors: list[Tensor]) -> Tensor:
    """Empty `tensors` and return their concatenation. A single tensor is not copied."""
    if len(tensors) == 1:
        return tensors.pop()
    concatenated = torch.cat(tensors)
    tensors.clear()
    return concatenated
