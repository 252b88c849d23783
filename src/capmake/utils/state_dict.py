"""Read a weights file without executing pickled code."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from capmake.errors import CapmakeError


def read_weights(path: Path) -> dict[str, Tensor]:
    """Return the state dict in `path`, with its floating-point tensors in float32."""
    try:
        state: Any = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        state = dict(state.get("model_state", state))  # pytorchvideo nests the state dict under this key
        for key, tensor in state.items():
            if tensor.is_floating_point():
                state[key] = tensor.float()
        return state
    except Exception as error:  # pickle, zip and safetensors have no common error class for corrupt input
        raise CapmakeError(f"{path} is not a file of weights ({type(error).__name__})") from error
