import huggingface_hub
import pytest

from capmake.config.encoders import EncoderConfig
from capmake.config.section import validate_section
from capmake.errors import CapmakeError
from capmake.features.recipe_builder import make_recipe


def test_missing_kinetics_weights_error_names_url_and_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(CapmakeError, match=f"Download https://.*I3D_8x8_R50.pyth and put it at {tmp_path}/w/i3d.pyth"):
        make_recipe(EncoderConfig(architecture="i3d_r50", weights="w/i3d.pyth"))


def test_failed_download_error_names_local_path(tmp_path, monkeypatch):
    def raise_connection_error(*_, **__):
        raise ConnectionError

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", raise_connection_error)
    with pytest.raises(CapmakeError, match=f"could not be downloaded.* as {tmp_path}/weights/nothing.safetensors"):
        make_recipe(EncoderConfig(architecture="resnet152", weights="nobody/nothing"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"architecture": "resnet"}, "architecture: unknown encoder 'resnet'; choose from auto, resnet18, .*i3d_r50"),
        ({}, "`weights` is required with `architecture: auto`"),
        ({"architecture": "resnet18", "weights": ""}, "`weights` is required"),
        ({"architecture": "i3d_r50", "weights": "a.pth", "frames": "whole"}, "i3d_r50 needs `frames: clip`"),
    ],
)
def test_settings_are_validated_against_registry(settings, message):
    with pytest.raises(CapmakeError, match=message):
        validate_section(EncoderConfig, settings)
