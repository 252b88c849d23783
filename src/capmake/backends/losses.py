"""Softmax and cross-entropy in fp32, whatever the precision of the logits."""

import torch
from torch import Tensor
from torch.nn import functional as F


def compute_log_probabilities(logits: Tensor) -> Tensor:
    """Compute the log-softmax of [rows, vocabulary] `logits`."""
    return logits.log_softmax(1, dtype=torch.float32)


def compute_cross_entropy(logits: Tensor, targets: Tensor, label_smoothing: float = 0) -> Tensor:
    """Compute the [rows] losses of [rows] `targets`."""
    return F.cross_entropy(logits.float(), targets, reduction="none", label_smoothing=label_smoothing)
