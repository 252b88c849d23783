"""The `auto` encoder: a network that timm or transformers builds from a repository, such as DINOv2, CLIP or SigLIP."""

import inspect
import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from capmake.errors import CapmakeError, summarize_exception
from capmake.features.base import Encoder, EncoderOutput
from capmake.features.preprocessing import Preprocessing
from capmake.features.processors import load_processor
from capmake.features.recipe import Recipe
from capmake.utils.files import read_json
from capmake.utils.weights import is_timm_config


class PretrainedEncoder(Encoder):
    """A repository's network with its own preprocessing and its own pooling."""

    memory_format = torch.channels_last

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        directory = recipe.find_weights_file().parent
        self.network, self._preprocessing = load_pretrained(directory, recipe.size, recipe.measured_preprocessing)

    def get_preprocessing(self) -> Preprocessing:
        return self._preprocessing

    def encode_images(self, images: Tensor) -> EncoderOutput:
        return EncoderOutput(*self.network(images))


def load_pretrained(
    directory: Path, size: int | None, preprocessing: Preprocessing | None = None
) -> tuple[nn.Module, Preprocessing]:
    """Load the network in `directory`, and return it with `preprocessing`, or with version 1 if that is None.

    The network maps [images, 3, h, w] to its [images, dim, h', w'] maps and its [images, dim] pooled vectors.
    """
    network: nn.Module
    try:
        if preprocessing is None:
            preprocessing = load_processor(directory).read_version_1(size)
        if is_timm_config(directory / "config.json"):
            network = TimmNetwork(directory, preprocessing.size)
        else:
            network = TransformersNetwork(directory)
        with torch.inference_mode():  # an incompatible network must fail here, with this message
            network.eval()(torch.zeros(1, 3, preprocessing.size, preprocessing.size))
    except Exception as error:  # the repository selects the model class, and each one raises different errors
        raise CapmakeError(
            f"{directory} is not an image encoder that can be run: {summarize_exception(error)}"
        ) from error
    return network.requires_grad_(False), preprocessing


class TimmNetwork(nn.Module):
    def __init__(self, directory: Path, size: int) -> None:
        import timm

        super().__init__()
        options: dict[str, Any] = {}
        if read_json(directory / "config.json")["pretrained_cfg"].get("fixed_input_size"):
            options["img_size"] = size
        self.network: Any = timm.create_model(f"local-dir:{directory}", pretrained=True, num_classes=0, **options)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        hidden_states = self.network.forward_features(images)
        vectors = self.network.forward_head(hidden_states, pre_logits=True)
        if hidden_states.dim() == 3:
            prefix_length = getattr(self.network, "num_prefix_tokens", 0)
            return _reshape_patches(hidden_states[:, prefix_length:]), vectors
        if getattr(self.network, "output_fmt", "") == "NHWC":
            return hidden_states.movedim(3, 1), vectors
        return hidden_states, vectors


class TransformersNetwork(nn.Module):
    def __init__(self, directory: Path) -> None:
        import transformers

        super().__init__()
        transformers.logging.disable_progress_bar()
        transformers.logging.set_verbosity_error()  # it would list the classifier's unused weights
        options: Any = {"dtype": torch.float32, "output_loading_info": True, "trust_remote_code": False}
        model, loading_info = transformers.AutoModel.from_pretrained(directory, **options)
        for key in sorted(loading_info["missing_keys"]):
            if "pooler" not in key:
                raise ValueError(f"its weights lack {key}")
        # A ViT classifier has no pooler, and transformers initializes a random one.
        self.has_pooler = not loading_info["missing_keys"]
        self.network = getattr(model, "vision_model", model)  # CLIP and SigLIP also have a text tower
        self.forward_options = {}
        if "interpolate_pos_encoding" in inspect.signature(self.network.forward).parameters:
            self.forward_options["interpolate_pos_encoding"] = True

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.network(pixel_values=images, **self.forward_options)
        hidden_states = outputs.last_hidden_state
        if hidden_states.dim() == 3:
            if self.has_pooler:
                return _reshape_patches(hidden_states), outputs.pooler_output.flatten(1)
            return _reshape_patches(hidden_states), hidden_states[:, 0]
        if self.has_pooler and outputs.get("pooler_output") is not None:
            return hidden_states, outputs.pooler_output.flatten(1)
        return hidden_states, hidden_states.mean((2, 3))  # PoolFormer has no pooler; its classifier averages the map


def _reshape_patches(tokens: Tensor) -> Tensor:
    """Return the patches of [images, tokens, dim] as square maps. Class and register tokens precede the patches."""
    side = math.isqrt(tokens.shape[1])
    return tokens[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))
