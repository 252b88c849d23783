"""The I3D encoders, compared with unmodified pytorchvideo and with the ResNet that is inflated."""

import subprocess
import sys

import pytest
import torch
from media_files import draw_noisy_image, write_video
from tiny_encoders import assert_close, encode_file, load_encoder

from capmake import media
from capmake.errors import CapmakeError
from capmake.features.contract import check_encoder
from capmake.features.networks import build_i3d


@pytest.fixture
def video_path(tmp_path):
    frames = [draw_noisy_image(index, (index * 4, 255 - index * 4, 0)) for index in range(60)]
    return write_video(tmp_path / "video.mp4", frames, fps=10)


@torch.no_grad()
def test_kinetics_features_equal_pytorchvideo(video_path, weights):
    network = build_i3d().eval()
    network.load_state_dict(torch.load(weights("i3d_r50"))["model_state"], assign=True)
    clip = torch.from_numpy(media.centre_clip(video_path)[8::16]).permute(3, 0, 1, 2)[None]
    maps = torch.nn.Sequential(*network.blocks[:-1])((clip / 255 - 0.45) / 0.225)
    (actual,) = encode_file(video_path, weights("i3d_r50"), "i3d_r50", size=48, stride=16)
    assert_close(actual, maps.mean((0, 2, 3, 4)))


def test_inflated_features_equal_resnet_only_without_motion(weights):
    resnet = load_encoder(weights("resnet50"), "resnet50")
    inflated = load_encoder(weights("resnet50"), "i3d_r50_inflated")
    moving_clip = torch.randn(1, 4, 3, 48, 48, generator=torch.Generator().manual_seed(0))
    static_clip = moving_clip[:, :1].expand_as(moving_clip)
    frame_maps = resnet.encode_clips(moving_clip).maps
    assert_close(inflated.encode_clips(static_clip).maps.mean(1), frame_maps[:, 0])
    difference = inflated.encode_clips(moving_clip).maps.mean(1) - frame_maps.mean(1)
    assert difference.abs().max() > 0.05 * frame_maps.mean(1).abs().max()


def test_time_tokens_are_half_the_frame_count(video_path, weights):
    features = encode_file(video_path, weights("resnet50"), "i3d_r50_inflated", tokens="time", stride=32, size=48)
    assert features.shape == (2, 2048)


@pytest.mark.parametrize(("architecture", "weights_name"), [("i3d_r50", "i3d_r50"), ("i3d_r50_inflated", "resnet50")])
def test_i3d_meets_contract(weights, architecture, weights_name):
    check_encoder(architecture, weights=str(weights(weights_name)), size=32)


@pytest.mark.parametrize(("architecture", "weights_name"), [("i3d_r50", "resnet50"), ("i3d_r50_inflated", "i3d_r50")])
def test_weights_of_other_architecture_are_refused(weights, architecture, weights_name):
    with pytest.raises(CapmakeError, match=f"{weights_name}.* does not fit"):
        load_encoder(weights(weights_name), architecture)


def test_i3d_import_leaves_torch_jit_unchanged():
    script = """
import torch
from capmake.features.networks import build_i3d
script_function = getattr(torch.jit, "script", None)
assert len(build_i3d().blocks) == 7
assert getattr(torch.jit, "script", None) is script_function
"""
    subprocess.run([sys.executable, "-c", script], check=True)
