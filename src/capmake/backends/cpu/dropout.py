"""Dropout that draws 16 random bits per element. On a CPU, PyTorch's generator takes a tenth of a training step."""

import math

import torch
from torch import Tensor, nn

from capmake.backends.optimizations import Optimization, is_active

LEVEL_COUNT = 2**16
DRAWS_PER_INT64 = 4


class Dropout16Bit(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p and is_active(Optimization.DROPOUT_16_BIT)):
            return super().forward(input)
        element_count = input.numel()
        random_bits = torch.empty(math.ceil(element_count / DRAWS_PER_INT64), dtype=torch.int64)
        random_bits.random_(-(2**63), None)
        draws = random_bits.view(torch.int16)[:element_count].view(input.shape)
        kept_levels = max(1, round((1 - self.p) * LEVEL_COUNT))
        mask = draws.float().lt_(kept_levels - LEVEL_COUNT // 2)
        mask *= LEVEL_COUNT / kept_levels
        return input * mask.to(input.dtype)
