"""The ResNet encoders, in torchvision's layout."""

import torch
from torch import Tensor

from capmake.features.base import Encoder, EncoderOutput
from capmake.features.networks import freeze_layers, load_resnet
from capmake.features.recipe import Recipe


class ResNetEncoder(Encoder):
    """A ResNet up to its last feature map."""

    memory_format = torch.channels_last
    keeps_clip_aspect = True

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        resnet = load_resnet(recipe.architecture, recipe.find_weights_file())
        *layers, _average_pool, _classifier = resnet.children()
        self.network = freeze_layers(layers)

    def encode_images(self, images: Tensor) -> EncoderOutput:
        maps = self.network(images).float()
        return EncoderOutput(maps, maps.mean((2, 3)))
