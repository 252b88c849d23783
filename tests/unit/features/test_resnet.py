"""The ResNet encoders, compared with unmodified torchvision."""

import numpy as np
import pytest
import torch
import torchvision
from media_files import draw_noisy_image, write_media, write_video
from PIL import Image
from safetensors.torch import load_file
from tiny_encoders import assert_close, create_recipe, encode_file, load_encoder, normalize_images

from capmake import media
from capmake.errors import CapmakeError
from capmake.features.encoder import FeatureEncoder


@torch.no_grad()
def compute_reference_maps(weights_path, images):
    network = torchvision.models.resnet18().eval()
    network.load_state_dict(load_file(weights_path))
    return torch.nn.Sequential(*list(network.children())[:-2])(normalize_images(images))


def read_resized_image(path, size):
    return Image.open(path).resize((size, size), Image.Resampling.BICUBIC)


def test_pooled_features_equal_torchvision(tmp_path, weights):
    paths = [write_media(tmp_path / f"{color}.png", 0, color) for color in ["red", "blue", "tan"]]
    encoder = FeatureEncoder(create_recipe(weights("resnet18"), "resnet18", size=40))
    features = np.stack(list(encoder.encode((path, None) for path in paths)))
    maps = compute_reference_maps(weights("resnet18"), [read_resized_image(path, 40) for path in paths])
    assert features.shape == (3, 1, 512)
    assert_close(features[:, 0], maps.mean((2, 3)))


def test_grid_tokens_equal_last_map_in_row_major_order(tmp_path, weights):
    path = write_media(tmp_path / "image.png", 0, "tan")
    (expected,) = compute_reference_maps(weights("resnet18"), [read_resized_image(path, 96)])
    actual = encode_file(path, weights("resnet18"), "resnet18", size=96, tokens="grid", grid=3)
    assert_close(actual, expected.flatten(1).T)


def test_clip_has_one_time_token_per_frame_and_pools_to_their_mean(tmp_path, weights):
    frames = [draw_noisy_image(index, (index * 4, 255 - index * 4, 0)) for index in range(60)]
    path = write_video(tmp_path / "video.mp4", frames, fps=10)
    expected = compute_reference_maps(weights("resnet18"), media.centre_clip(path)[16::32]).mean((2, 3))
    settings = {"frames": "clip", "stride": 32, "size": 48}
    assert_close(encode_file(path, weights("resnet18"), "resnet18", tokens="time", **settings), expected)
    assert_close(encode_file(path, weights("resnet18"), "resnet18", **settings)[0], expected.mean(0))


def test_image_has_one_time_token(tmp_path, weights):
    path = write_media(tmp_path / "image.png", 0)
    assert encode_file(path, weights("resnet18"), "resnet18", tokens="time", size=48).shape == (1, 512)


def test_bf16_features_approximate_fp32(tmp_path, weights):
    path = write_media(tmp_path / "image.png", 0)
    (bf16,) = encode_file(path, weights("resnet18"), "resnet18", size=32, precision="bf16")
    (fp32,) = encode_file(path, weights("resnet18"), "resnet18", size=32, precision="fp32")
    assert bf16 @ fp32 / np.linalg.norm(bf16) / np.linalg.norm(fp32) > 0.995
    assert not np.array_equal(bf16, fp32)


def test_weights_of_other_depth_are_refused(weights):
    with pytest.raises(CapmakeError, match=r"resnet18.* does not fit resnet34"):
        load_encoder(weights("resnet18"), "resnet34")


def test_html_file_is_refused_as_weights(tmp_path):
    (tmp_path / "page.pth").write_text("<html>")
    with pytest.raises(CapmakeError, match=r"page\.pth is not a file of weights"):
        load_encoder(tmp_path / "page.pth", "resnet18")
