"""Tiny vision encoders with random weights, and helpers that run an encoder."""

import numpy as np
import torch
import transformers as hf
from torchvision.transforms.functional import normalize, to_tensor

from capmake import media
from capmake.config.encoders import EncoderConfig
from capmake.features.components import build_encoder
from capmake.features.encoder import FeatureEncoder
from capmake.features.recipe_builder import make_recipe

TINY_LAYERS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
TINY_VISION = TINY_LAYERS | {"image_size": 32, "patch_size": 8}
RESIZE = {"size": {"height": 32, "width": 32}}
RESIZE_AND_CROP = {"size": {"shortest_edge": 36}, "crop_size": 32}
FAMILIES = ["dinov2", "vit", "clip", "siglip"]


def create_tiny_encoder(family):
    """Return a seeded transformers model and its image processor."""
    torch.manual_seed(0)
    if family == "dinov2":
        return hf.Dinov2Model(hf.Dinov2Config(**TINY_VISION)), hf.BitImageProcessor(**RESIZE_AND_CROP)
    if family == "vit":
        return hf.ViTForImageClassification(hf.ViTConfig(**TINY_VISION)), hf.ViTImageProcessor(**RESIZE)
    towers = {"vision_config": TINY_VISION, "text_config": TINY_LAYERS}
    if family == "clip":
        return hf.CLIPModel(hf.CLIPConfig(**towers)), hf.CLIPImageProcessor(**RESIZE_AND_CROP)
    assert family == "siglip"
    return hf.SiglipModel(hf.SiglipConfig(**towers)), hf.SiglipImageProcessor(**RESIZE)


def save_tiny_encoder(family, directory):
    """Save a tiny model and its image processor in `directory`, and return both."""
    model, processor = create_tiny_encoder(family)
    model.save_pretrained(directory)
    processor.save_pretrained(directory)
    return model, processor


def create_recipe(weights, architecture="auto", precision="fp32", **settings):
    return make_recipe(EncoderConfig(architecture=architecture, weights=str(weights), precision=precision, **settings))


def load_encoder(weights, architecture):
    return build_encoder(create_recipe(weights, architecture))


def encode_file(path, weights, architecture="auto", **settings):
    """Return the [tokens, dim] features of one media file."""
    encoder = FeatureEncoder(create_recipe(weights, architecture, **settings))
    (features,) = encoder.encode([(path, media.probe(path))])
    return features


def normalize_images(images):
    """Return torchvision's ImageNet input for a sequence of images."""
    return normalize(torch.stack(list(map(to_tensor, images))), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-3 * float(abs(expected).max()))


def assert_close_in_norm(actual, expected):
    """Assert a relative error under 1%, since libraries round a resized pixel differently."""
    assert np.linalg.norm(actual - expected.numpy()) < 0.01 * np.linalg.norm(expected)
