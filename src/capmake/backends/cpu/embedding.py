"""An embedding whose per-step gradients stay sparse until the end of the backward pass."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import Function
from torch.nn import functional as F

from capmake.backends.cpu.pass_state import compute_once
from capmake.backends.optimizations import Optimization, is_active


class CpuEmbedding(nn.Embedding):
    def forward(self, input: Tensor) -> Tensor:
        has_default_options = self.max_norm is None and not self.scale_grad_by_freq and not self.sparse
        if is_active(Optimization.SPARSE_EMBEDDING_GRADIENTS) and torch.is_grad_enabled() and has_default_options:
            weight = compute_once(_DensifyGradient.apply, self.weight)
            return F.embedding(input, weight, self.padding_idx, sparse=True)
        return super().forward(input)


class _DensifyGradient(Function):
    @staticmethod
    def forward(context: Any, weight: Tensor) -> Tensor:
        return weight.view_as(weight)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        return gradients[0].to_dense()
