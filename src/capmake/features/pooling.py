"""Pool an item's [time, dim, height, width] feature maps into [tokens, dim] features."""

import torch
from torch import Tensor
from torchvision.ops import roi_align


def pool_grid(maps: Tensor, side: int) -> Tensor:
    """Return `side` by `side` cells in row-major order. They have equal areas, so their mean is the maps' mean."""
    height, width = maps.shape[2:]
    row_weights = _compute_overlap_weights(height, side).to(maps)
    column_weights = _compute_overlap_weights(width, side).to(maps)
    return torch.kron(row_weights, column_weights) @ maps.mean(0).flatten(1).T


def pool_regions(maps: Tensor, boxes: Tensor) -> Tensor:
    """Return the mean inside each of the [regions, 4] `boxes`, whose corners are fractions of the image's sides."""
    height, width = maps.shape[2:]
    corners = boxes * boxes.new_tensor([width, height, width, height])
    return roi_align(maps.contiguous(), [corners], 1, aligned=True).flatten(1)


def _compute_overlap_weights(length: int, cell_count: int) -> Tensor:
    """Return [cell_count, length]: the fraction of each cell that overlaps each position."""
    return torch.eye(length).repeat_interleave(cell_count, 0).view(cell_count, length, length).mean(1)
