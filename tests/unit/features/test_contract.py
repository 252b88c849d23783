"""check_encoder accepts the built-in image encoders and rejects each violation. I3D is in tests/integration."""

import pytest
import timm
import torch
from timm.models._hub import save_for_hf
from tiny_encoders import save_tiny_encoder

from capmake.features.base import Encoder, EncoderOutput
from capmake.features.contract import check_encoder
from capmake.registry import ENCODERS


class IdentityEncoder(Encoder):
    def encode_images(self, images):
        return EncoderOutput(images, images.mean((2, 3)))


class UnpooledEncoder(Encoder):
    def encode_images(self, images):
        return EncoderOutput(images, images.flatten(1))


class NonFiniteEncoder(IdentityEncoder):
    def encode_images(self, images):
        return super().encode_images(images.log())


class NoisyEncoder(IdentityEncoder):
    def encode_images(self, images):
        return super().encode_images(images + torch.rand_like(images))


class BatchDependentEncoder(IdentityEncoder):
    def encode_images(self, images):
        return super().encode_images(images - images.mean())


class UnseededEncoder(IdentityEncoder):
    def __init__(self, recipe):
        super().__init__(recipe)
        self.projection = torch.nn.Conv2d(3, 4, 1)

    def encode_images(self, images):
        return super().encode_images(self.projection(images))


@pytest.fixture
def isolated_registry(monkeypatch):
    monkeypatch.setattr(ENCODERS, "_components", dict(ENCODERS._components))


def test_resnet_meets_contract(weights):
    check_encoder("resnet18", weights=str(weights("resnet18")), size=32)


def test_transformers_model_meets_contract(tmp_path):
    save_tiny_encoder("clip", tmp_path)
    check_encoder("auto", weights=str(tmp_path))


def test_timm_model_meets_contract(tmp_path):
    save_for_hf(timm.create_model("test_vit"), tmp_path, safe_serialization=True)
    check_encoder("auto", weights=str(tmp_path), size=32)


@pytest.mark.parametrize(
    ("encoder_class", "message"),
    [
        (UnpooledEncoder, r"vectors must be \[2, 1, 3\]"),
        (NonFiniteEncoder, "must be finite"),
        (NoisyEncoder, "must be deterministic"),
        (BatchDependentEncoder, "must not depend on the other items"),
        (UnseededEncoder, "seed or load every parameter"),
    ],
)
def test_contract_violation_is_reported(isolated_registry, encoder_class, message):
    ENCODERS.register("invalid", encoder_class)
    with pytest.raises(AssertionError, match=message):
        check_encoder("invalid", size=32)
