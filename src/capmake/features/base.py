"""The interface that each encoder family and each plug-in implements."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from capmake.features.preprocessing import IMAGENET_STATISTICS, ChannelValues, Preprocessing
from capmake.features.recipe import Recipe


class EncoderOutput(NamedTuple):
    """The leading dimensions are [images] from `encode_images`, and [items, time] from `encode_clips`."""

    maps: Tensor  # [..., dim, height, width]; the source of `grid` and `regions` tokens
    vectors: Tensor  # [..., dim]; the source of `pooled` and `time` tokens


class Encoder(nn.Module):
    """A frozen network from normalized pixels to feature maps and pooled vectors.

    Implement `encode_images`, or `encode_clips` for a network that mixes frames. The caller decodes, resizes,
    normalizes and batches the input, selects the device and dtype, and converts the output to tokens.
    """

    mean: ChannelValues = IMAGENET_STATISTICS.mean  # of RGB values in [0, 1]
    std: ChannelValues = IMAGENET_STATISTICS.std
    memory_format = torch.contiguous_format  # of the parameters and the input
    keeps_clip_aspect = False  # whether a clip keeps its aspect ratio, with `size` as its shorter side

    def __init__(self, recipe: Recipe) -> None:
        """Build the network for `recipe`, whose `find_weights_file` returns the verified weights."""
        super().__init__()
        self.recipe = recipe

    def get_preprocessing(self) -> Preprocessing:
        """Return how a frame is resized and normalized for this network."""
        assert self.recipe.size is not None
        return Preprocessing(size=self.recipe.size, resize_side=self.recipe.size, mean=self.mean, std=self.std)

    def encode_images(self, images: Tensor) -> EncoderOutput:
        """Encode [images, 3, height, width] pixels."""
        raise NotImplementedError(f"{type(self).__name__} must implement encode_images or encode_clips")

    def encode_clips(self, clips: Tensor) -> EncoderOutput:
        """Encode [items, frames, 3, height, width] pixels. By default each frame is an image and one time step."""
        images = clips.flatten(0, 1).contiguous(memory_format=self.memory_format)
        maps, vectors = self.encode_images(images)
        return EncoderOutput(maps.unflatten(0, clips.shape[:2]), vectors.unflatten(0, clips.shape[:2]))
