"""The I3D encoders. The network is pytorchvideo's I3D R50, not the Inception I3D of Carreira and Zisserman (2017)."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from capmake.features.base import Encoder, EncoderOutput
from capmake.features.networks import build_i3d, freeze_layers, load_backbone_weights, load_resnet
from capmake.features.recipe import Recipe


class I3DEncoder(Encoder):
    """I3D up to its last feature map, which has half as many time steps as the clip has frames."""

    memory_format = torch.channels_last_3d
    keeps_clip_aspect = True
    network: nn.Module

    def encode_clips(self, clips: Tensor) -> EncoderOutput:
        inputs = clips.transpose(1, 2).contiguous(memory_format=self.memory_format)  # [items, 3, frames, height, width]
        maps = self.network(inputs).float().transpose(1, 2)
        return EncoderOutput(maps, maps.mean((3, 4)))


class KineticsI3DEncoder(I3DEncoder):
    """I3D with weights that were trained on Kinetics."""

    mean = (0.45, 0.45, 0.45)
    std = (0.225, 0.225, 0.225)

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        i3d = build_i3d()
        load_backbone_weights(i3d, recipe.find_weights_file(), recipe.architecture, classifier_prefix="blocks.6.")
        self.network = freeze_layers(i3d.blocks[:-1])  # the last block is the classifier, whose pool has a fixed size


class InflatedI3DEncoder(I3DEncoder):
    """I3D with the weights of an ImageNet ResNet-50, each kernel repeated in time and divided by its length.

    Time is padded by replication, so a clip of identical frames gives exactly the ResNet's features.
    """

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        resnet = load_resnet("resnet50", recipe.find_weights_file())
        blocks = build_i3d().to_empty(device="cpu").blocks[:-1]
        for conv_3d, norm_3d, conv_2d, norm_2d in _pair_layers(blocks, resnet):
            _inflate_convolution(conv_3d, conv_2d)
            norm_3d.load_state_dict(norm_2d.state_dict())
        self.network = freeze_layers(blocks)


def _pair_layers(blocks: Any, resnet: Any) -> Iterator[tuple[Any, ...]]:
    """Yield each convolution and batch norm of I3D's `blocks`, followed by their counterparts in `resnet`."""
    yield blocks[0].conv, blocks[0].norm, resnet.conv1, resnet.bn1
    stages_3d = [blocks[1], *blocks[3:]]  # block 2 pools over time
    stages_2d = [resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4]
    for stage_3d, stage_2d in zip(stages_3d, stages_2d, strict=True):
        for block_3d, block_2d in zip(stage_3d.res_blocks, stage_2d, strict=True):
            branch = block_3d.branch2
            yield branch.conv_a, branch.norm_a, block_2d.conv1, block_2d.bn1
            yield branch.conv_b, branch.norm_b, block_2d.conv2, block_2d.bn2
            yield branch.conv_c, branch.norm_c, block_2d.conv3, block_2d.bn3
            if block_2d.downsample:
                yield block_3d.branch1_conv, block_3d.branch1_norm, *block_2d.downsample


def _inflate_convolution(conv_3d: Any, conv_2d: nn.Conv2d) -> None:
    kernel_length = conv_3d.kernel_size[0]
    weight = conv_2d.weight[:, :, None].repeat(1, 1, kernel_length, 1, 1) / kernel_length
    conv_3d.load_state_dict({"weight": weight})
    if kernel_length > 1:  # `padding_mode` would also replicate in space, where the ResNet pads with zeros
        conv_3d.padding = (0, *conv_3d.padding[1:])
        conv_3d.register_forward_pre_hook(_pad_time)


def _pad_time(conv: nn.Conv3d, inputs: tuple[Tensor]) -> Tensor:
    padding = conv.kernel_size[0] // 2
    return nn.functional.pad(inputs[0], (0, 0, 0, 0, padding, padding), mode="replicate")
