"""The input of the decoders with attention: a feature set as one token sequence, and sinusoidal positions."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from capmake.models.features import Features

SINUSOID_BASE = 10_000


class FeatureTokens(nn.Module):
    """Applies a separate projection, ReLU and dropout to each encoder's tokens, and concatenates the sequences."""

    def __init__(self, feature_dims: Sequence[int], dim: int, dropout: float, add_positions: bool) -> None:
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(feature_dim, dim) for feature_dim in feature_dims)
        self.dropout = nn.Dropout(dropout)
        self.add_positions = add_positions

    def forward(self, features: Features) -> tuple[Tensor, Tensor]:
        """Return the [items, tokens, dim] tokens, and the [items, tokens] mask that is false at padding."""
        sequences = []
        masks = []
        for projection, (values, tokens_by_item) in zip(self.projections, features, strict=True):
            tokens = self.dropout(projection(values).relu())
            if self.add_positions:
                tokens = add_sinusoidal_positions(tokens, tokens_by_item.slot_indices)
            sequences.append(tokens_by_item.pad_vectors(tokens))
            masks.append(tokens_by_item.create_mask())
        return torch.cat(sequences, 1), torch.cat(masks, 1)


def add_sinusoidal_positions(vectors: Tensor, positions: Tensor) -> Tensor:
    """Add the interleaved sine and cosine encoding of [n] or [1] `positions` to [n, dim] `vectors`."""
    dim = vectors.shape[-1]
    frequencies = torch.exp(torch.arange(0, dim, 2, device=vectors.device) * -math.log(SINUSOID_BASE) / dim)
    angles = positions[:, None] * frequencies
    sinusoids = torch.stack([angles.sin(), angles.cos()], 2).flatten(1)
    return vectors + sinusoids[:, :dim].to(vectors.dtype)
