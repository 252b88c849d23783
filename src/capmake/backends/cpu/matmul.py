"""Selects the faster CPU library for a matrix product."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from capmake.backends.device import has_bf16
from capmake.backends.optimizations import Optimization, is_active

# PyTorch sends fp32 products to MKL, which parallelizes poorly over few rows and does not use AVX-512 on AMD CPUs.
# oneDNN has neither limitation, but needs almost a millisecond to create a primitive for each new shape.
MAX_ROWS_OF_SMALL_BATCH = 256
MIN_ONEDNN_MULTIPLICATIONS = 2**25
MEMORY_BOUND_ROWS = 32  # a product with fewer rows takes as long, because reading the weights dominates

HAS_ONEDNN_LINEAR = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
_CAPABILITIES = torch.cpu.get_capabilities()
IS_AMD_AVX512 = "AMD" in _CAPABILITIES.get("cpu_name", "") and bool(_CAPABILITIES.get("avx512_f"))


class Matmul(NamedTuple):
    """The optimizations of a forward pass, retained for its backward pass, which runs outside `forward_context`."""

    use_onednn: bool
    emulate_bf16: bool

    @classmethod
    def from_context(cls) -> Self:
        use_onednn = is_active(Optimization.ONEDNN_MATMUL) and HAS_ONEDNN_LINEAR
        emulate_bf16 = is_active(Optimization.FP32_BF16_EMULATION) and not has_bf16(torch.device("cpu"))
        return cls(use_onednn, emulate_bf16)

    def __call__(self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """Compute `inputs @ weight.T + bias`."""
        if self.emulate_bf16 and inputs.dtype == torch.bfloat16:  # equals PyTorch's emulation, and is faster
            if bias is not None:
                bias = bias.float()
            with torch.autocast("cpu", enabled=False):
                return self(inputs.float(), weight.float(), bias).bfloat16()
        if self.use_onednn and inputs.dtype == torch.float32 and is_onednn_faster(len(inputs), weight.numel()):
            return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
        return F.linear(inputs, weight, bias)


def is_onednn_faster(row_count: int, weight_count: int) -> bool:
    """Predict whether oneDNN beats MKL on a product of `row_count` rows with `weight_count` weights."""
    if not torch.backends.mkl.is_available():
        return False
    if max(row_count, MEMORY_BOUND_ROWS) * weight_count < MIN_ONEDNN_MULTIPLICATIONS:
        return False
    return IS_AMD_AVX512 or (row_count <= MAX_ROWS_OF_SMALL_BATCH and torch.get_num_threads() > 1)
