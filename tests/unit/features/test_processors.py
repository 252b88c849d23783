"""A network's input equals its own processor's output, and recipes whose pixels were correct keep their keys."""

import json

import numpy as np
import pytest
import timm
import torch
import transformers as hf
from media_files import write_video
from PIL import Image
from timm.models._hub import save_for_hf
from tiny_encoders import assert_close_in_norm, create_tiny_encoder, encode_file, save_tiny_encoder

from capmake import media
from capmake.config.encoders import EncoderConfig
from capmake.errors import CapmakeError
from capmake.features.encoder import FeatureEncoder
from capmake.features.pixels import read_pixels
from capmake.features.processors import load_processor
from capmake.features.recipe import RECIPES, Recipe
from capmake.features.recipe_builder import make_recipe
from capmake.utils.files import compute_digest, compute_file_digest

SQUARE_224, SQUARE_256 = {"height": 224, "width": 224}, {"height": 256, "width": 256}
# Each processor with its version, which is 1 where the first release gave its pixels.
PROCESSORS = {
    "dinov2": (lambda: hf.BitImageProcessor(size={"shortest_edge": 256}, crop_size=SQUARE_224), 1),
    "vit": (lambda: hf.ViTImageProcessor(), 1),
    "clip": (lambda: hf.CLIPImageProcessor(), 1),
    "siglip": (lambda: hf.SiglipImageProcessor(), 1),
    "convnext-224": (lambda: hf.ConvNextImageProcessor(size={"shortest_edge": 224}), 1),
    "convnext-384": (lambda: hf.ConvNextImageProcessor(), 2),
    "mobilevit": (lambda: hf.MobileViTImageProcessor(size={"shortest_edge": 288}), 2),
    "efficientnet": (lambda: hf.EfficientNetImageProcessor(size=SQUARE_224, resample=0), 2),
    "efficientnet-offset": (lambda: hf.EfficientNetImageProcessor(rescale_offset=True, rescale_factor=1 / 127.5), 2),
    "levit": (lambda: hf.LevitImageProcessor(), 2),
    "poolformer": (lambda: hf.PoolFormerImageProcessor(), 2),
    "deit": (lambda: hf.DeiTImageProcessor(size=SQUARE_256, crop_size=SQUARE_224), 2),
    "lanczos": (lambda: hf.CLIPImageProcessor(resample=1), 2),
    "unscaled": (lambda: hf.ViTImageProcessor(do_rescale=False, do_normalize=False), 2),
}
SIDE_64 = {"size": {"shortest_edge": 64}, "crop_size": {"height": 64, "width": 64}}
NETWORKS = {
    "convnext": lambda: (
        hf.ConvNextConfig(hidden_sizes=[4, 4, 4, 8], depths=[1] * 4, initializer_range=0.5),
        hf.ConvNextImageProcessor(),
    ),
    "mobilevit": lambda: (
        hf.MobileViTConfig(hidden_sizes=[8] * 3, neck_hidden_sizes=[8] * 7, initializer_range=0.3),
        hf.MobileViTImageProcessor(**SIDE_64 | {"size": {"shortest_edge": 72}}),
    ),
    "efficientnet": lambda: (
        hf.EfficientNetConfig(width_coefficient=0.1, depth_coefficient=0.1, hidden_dim=128, initializer_range=0.5),
        hf.EfficientNetImageProcessor(size={"height": 64, "width": 64}, resample=0),
    ),
    "levit": lambda: (
        hf.LevitConfig(image_size=64, hidden_sizes=[16, 32, 48], depths=[1] * 3, initializer_range=0.1),
        hf.LevitImageProcessor(**SIDE_64),
    ),
    "poolformer": lambda: (
        hf.PoolFormerConfig(hidden_sizes=[4, 4, 4, 8], depths=[1] * 4, initializer_range=0.3),
        hf.PoolFormerImageProcessor(**SIDE_64),
    ),
}


def write_image(path, width, height):
    """Write random cells of 20 pixels, so that another crop or channel order gives other values."""
    cells = np.random.default_rng(1).integers(30, 226, (height // 20, width // 20, 3), np.uint8)
    Image.fromarray(cells).resize((width, height), Image.Resampling.BILINEAR).save(path)
    return path


def save_processor(processor, directory):
    """Save a model directory that has enough for a recipe, and no network."""
    hf.ViTConfig().save_pretrained(directory)
    processor.save_pretrained(directory)
    (directory / "model.safetensors").write_bytes(b"weights")
    return directory


def save_timm_model(directory, **pretrained_config):
    model = timm.create_model("test_resnet", pretrained_cfg_overlay=pretrained_config)
    save_for_hf(model, directory, safe_serialization=True)
    return timm.data.create_transform(**timm.data.resolve_model_data_config(model))


def create_recipe(directory, **settings):
    """Return the recipe as a later job reads it."""
    recipe = make_recipe(EncoderConfig(weights=str(directory), precision="fp32", **settings))
    return RECIPES.validate_json(recipe.model_dump_json())


def create_released_recipe(directory, **settings):
    """Return the recipe that the first release wrote for a transformers directory."""
    configs = [compute_file_digest(directory / name) for name in ("config.json", "preprocessor_config.json")]
    checksums = {
        "sha256": compute_file_digest(directory / "model.safetensors"),
        "configs_digest": compute_digest(configs),
    }
    return Recipe(weights=str(directory), precision="fp32", preprocessing=1, **checksums, **settings)


def assert_input_equals(recipe, path, expected):
    """Assert that the normalized input is within a mean of one 8-bit level of the processor's."""
    directory = recipe.find_weights_file().parent
    preprocessing = recipe.measured_preprocessing or load_processor(directory).read_version_1(recipe.size)
    (frame,) = read_pixels(path, None, recipe, preprocessing).frames
    actual = (frame / 255 - preprocessing.mean) / preprocessing.std
    errors = np.abs(actual - expected.permute(1, 2, 0).numpy()) * preprocessing.std * 255
    assert errors.mean() < 1


@pytest.mark.parametrize("name", PROCESSORS)
def test_transformers_input_equals_processor_and_key_changes_only_with_pixels(name, tmp_path):
    create_processor, version = PROCESSORS[name]
    processor = create_processor()
    recipe = create_recipe(save_processor(processor, tmp_path / "model"))
    for width, height in [(600, 400), (150, 300)]:
        path = write_image(tmp_path / "image.png", width, height)
        assert_input_equals(recipe, path, processor(Image.open(path), return_tensors="pt").pixel_values[0])
    assert recipe.preprocessing == version
    assert (recipe.key == create_released_recipe(tmp_path / "model").key) == (version == 1)


@pytest.mark.parametrize(
    ("pretrained_config", "version"),
    [
        ({"crop_pct": 0.95}, 1),
        ({"crop_pct": 0.8, "interpolation": "bilinear"}, 1),
        ({"crop_pct": 1.0, "crop_mode": "squash"}, 1),
        ({"crop_pct": 0.8, "crop_mode": "squash"}, 2),
        ({"crop_pct": 1.0, "interpolation": "lanczos"}, 2),
    ],
)
def test_timm_input_equals_transform(pretrained_config, version, tmp_path):
    transform = save_timm_model(tmp_path / "model", **pretrained_config)
    recipe = create_recipe(tmp_path / "model")
    path = write_image(tmp_path / "image.png", 600, 400)
    assert_input_equals(recipe, path, transform(Image.open(path)))
    assert recipe.preprocessing == version


@torch.no_grad()
@pytest.mark.parametrize("name", NETWORKS)
def test_features_equal_network_on_processor_output(name, tmp_path):
    torch.manual_seed(0)
    config, processor = NETWORKS[name]()
    model = hf.AutoModel.from_config(config).eval()
    model.save_pretrained(tmp_path / "model")
    processor.save_pretrained(tmp_path / "model")
    path = write_image(tmp_path / "image.png", 300, 150)
    outputs = model(processor(Image.open(path), return_tensors="pt").pixel_values)
    expected = outputs.last_hidden_state.mean((2, 3)) if name == "poolformer" else outputs.pooler_output
    assert_close_in_norm(encode_file(path, tmp_path / "model"), expected.flatten(1))


def test_released_recipe_keeps_its_incorrect_pixels(tmp_path):
    save_tiny_encoder("dinov2", tmp_path)
    hf.LevitImageProcessor(size={"shortest_edge": 32}, crop_size=32).save_pretrained(tmp_path)
    path = write_image(tmp_path / "image.png", 200, 100)
    released, current = FeatureEncoder(create_released_recipe(tmp_path)), FeatureEncoder(create_recipe(tmp_path))
    expected = Image.open(path).resize((64, 32), Image.Resampling.BICUBIC).crop((16, 0, 48, 32))
    np.testing.assert_array_equal(read_pixels(path, None, released.recipe, released.preprocessing).frames[0], expected)
    assert not np.array_equal(read_pixels(path, None, current.recipe, current.preprocessing).frames[0], expected)


@pytest.mark.parametrize(
    ("name", "settings", "version"),
    [
        ("convnext-384", {"crop": False}, 1),
        ("levit", {"crop": False, "size": 96}, 1),
        ("dinov2", {"size": 1000}, 1),
        ("mobilevit", {"crop": False}, 2),
        ("levit", {"size": 96}, 2),
    ],
)
def test_version_depends_only_on_steps_that_the_settings_use(name, settings, version, tmp_path):
    recipe = create_recipe(save_processor(PROCESSORS[name][0](), tmp_path), **settings)
    assert recipe.preprocessing == version
    if settings == {"size": 96}:
        assert (recipe.measured_preprocessing.size, recipe.measured_preprocessing.resize_side) == (96, 110)


def test_video_frames_get_nearest_filter_and_channel_order(tmp_path):
    processor = hf.MobileViTImageProcessor(size={"shortest_edge": 36}, crop_size=32, resample=0)
    recipe = create_recipe(save_processor(processor, tmp_path / "model"), frames="whole", count=11)
    frames = np.random.default_rng(0).integers(0, 256, (12, 108, 216, 3), np.uint8)  # no sampling ties at 3:1
    path = write_video(tmp_path / "video.mp4", list(frames))
    timeline = media.probe(path)
    expected = processor(
        list(media.read_frames(path, timeline.get_uniform_times(11))), return_tensors="pt"
    ).pixel_values
    actual = read_pixels(path, timeline, recipe, recipe.measured_preprocessing).frames
    assert np.isclose(actual / 255, expected.permute(0, 2, 3, 1), atol=1e-4).mean() > 0.99


@pytest.mark.parametrize(
    ("create_processor", "message"),
    [
        (lambda: hf.MobileViTImageProcessor(), "MobileViTImageProcessor does not reduce to one resize"),
        (lambda: hf.DetrImageProcessor(size={"shortest_edge": 64, "longest_edge": 99}), "Detr.* depends on the image"),
        (lambda: hf.ViTImageProcessor(size={"height": 64, "width": 32}), "ViTImageProcessor returns 32x64 pixels"),
        (lambda: hf.CLIPImageProcessor(do_resize=False), "CLIPImageProcessor does not reduce"),
    ],
)
def test_irreproducible_geometry_is_refused_unless_unused(create_processor, message, tmp_path):
    save_processor(create_processor(), tmp_path)
    with pytest.raises(CapmakeError, match=f"{message}.*`crop: false`"):
        create_recipe(tmp_path)
    assert create_recipe(tmp_path, crop=False, size=64).size == 64


def test_padding_transform_and_patch_sequence_are_refused(tmp_path):
    save_timm_model(tmp_path / "timm", crop_mode="border")
    with pytest.raises(CapmakeError, match="timm's transform for test_resnet does not reduce"):
        create_recipe(tmp_path / "timm")
    with pytest.raises(CapmakeError, match="Siglip2ImageProcessor returns an array of shape"):
        create_recipe(save_processor(hf.Siglip2ImageProcessor(), tmp_path / "siglip2"), crop=False)


def test_clip_saved_by_transformers_5_gives_same_features(tmp_path):
    _, image_processor = save_tiny_encoder("clip", tmp_path / "separate")
    model, _ = create_tiny_encoder("clip")
    model.save_pretrained(tmp_path / "nested")
    hf.CLIPProcessor(image_processor, hf.CLIPTokenizer()).save_pretrained(tmp_path / "nested")
    assert not (tmp_path / "nested/preprocessor_config.json").exists()
    path = write_image(tmp_path / "image.png", 200, 100)
    np.testing.assert_array_equal(encode_file(path, tmp_path / "nested"), encode_file(path, tmp_path / "separate"))


def test_nested_settings_that_override_preprocessor_config_enter_the_key(tmp_path):
    before = create_recipe(save_processor(hf.CLIPImageProcessor(), tmp_path))
    settings = json.loads((tmp_path / "preprocessor_config.json").read_text())
    (tmp_path / "processor_config.json").write_text(json.dumps({"image_processor": settings}))
    assert create_recipe(tmp_path).key == before.key
    (tmp_path / "processor_config.json").write_text(json.dumps({"image_processor": settings | {"image_mean": [0] * 3}}))
    after = create_recipe(tmp_path)
    assert after.key != before.key
    assert after.measured_preprocessing.mean == (0, 0, 0)
