"""Build the torchvision and pytorchvideo networks, load their weights, and prepare them for inference."""

from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from capmake.errors import CapmakeError, summarize_exception
from capmake.utils.state_dict import read_weights


def load_resnet(architecture: str, weights_path: Path) -> Any:
    """Load torchvision's `architecture`, except for its classifier's parameters."""
    with torch.device("meta"):  # random initialization would take seconds
        network = torchvision.models.get_model(architecture)
    load_backbone_weights(network, weights_path, architecture, classifier_prefix="fc.")
    return network


def build_i3d() -> Any:
    """Build pytorchvideo's I3D R50 on the meta device."""
    from unittest.mock import patch

    # pytorchvideo imports fvcore, which passes two losses that I3D never calls to `torch.jit.script`. PyTorch 2.16
    # removed that function, so an identity replaces it for the duration of the import.
    with patch.object(torch.jit, "script", lambda function: function, create=True):
        from pytorchvideo.models.hub import i3d_r50
    with torch.device("meta"):
        return i3d_r50()


def load_backbone_weights(network: nn.Module, weights_path: Path, architecture: str, classifier_prefix: str) -> None:
    """Load all weights but the classifier's. It never runs, so it may be absent or have another number of classes."""
    state = {}
    for key, tensor in read_weights(weights_path).items():
        if not key.startswith(classifier_prefix):
            state[key] = tensor
    for key, tensor in network.state_dict().items():
        if key.startswith(classifier_prefix):
            state[key] = tensor
    try:
        network.load_state_dict(state, assign=True)
    except RuntimeError as error:
        raise CapmakeError(f"{weights_path} does not fit {architecture}: {summarize_exception(error)}") from None


def freeze_layers(layers: Iterable[nn.Module]) -> nn.Module:
    """Return `layers` as one frozen network, with each batch norm folded into its convolution."""
    network = nn.Sequential(*layers).eval().requires_grad_(False)
    for parent in list(network.modules()):
        # Both libraries register each batch norm directly after its convolution.
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d | nn.Conv3d) and isinstance(norm, nn.BatchNorm2d | nn.BatchNorm3d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
    return network
