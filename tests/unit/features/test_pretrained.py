"""The `auto` encoder, compared with the preprocessing and networks of timm and transformers."""

import math

import pytest
import timm
import torch
import transformers as hf
from media_files import write_media
from PIL import Image
from timm.models._hub import save_for_hf
from tiny_encoders import FAMILIES, TINY_LAYERS, assert_close_in_norm, create_recipe, encode_file, save_tiny_encoder

from capmake.errors import CapmakeError
from capmake.features.encoder import FeatureEncoder


@pytest.fixture
def image_path(tmp_path):
    return write_media(tmp_path / "image.png", 0, "tan")


@torch.no_grad()
@pytest.mark.parametrize("family", FAMILIES)
def test_transformers_tokens_equal_patches_and_pooled_vector(family, image_path, tmp_path):
    directory = tmp_path / family
    model, processor = save_tiny_encoder(family, directory)
    network = getattr(model, "vision_model", model.base_model).eval()
    outputs = network(pixel_values=processor(Image.open(image_path), return_tensors="pt").pixel_values)
    pooled = outputs.last_hidden_state[:, 0] if family == "vit" else outputs.pooler_output
    tokens = encode_file(image_path, directory, tokens="grid", grid=4, with_pooled=True)
    assert_close_in_norm(tokens[:16], outputs.last_hidden_state[0, -16:])
    assert_close_in_norm(tokens[16:], pooled)

    video_path = write_media(tmp_path / "video.mp4", 0)
    tokens = encode_file(video_path, directory, tokens="time", frames="whole", count=4, size=48, crop=False)
    assert tokens.shape == (4, 16)


@torch.no_grad()
@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
def test_timm_tokens_equal_last_map_and_pooled_vector(name, image_path, tmp_path):
    directory = tmp_path / name
    model = timm.create_model(name).eval()
    save_for_hf(model, directory, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    hidden_states = model.forward_features(transform(Image.open(image_path))[None])
    assert_close_in_norm(encode_file(image_path, directory), model.forward_head(hidden_states, pre_logits=True))
    assert len(encode_file(image_path, directory, tokens="grid", grid=2, size=64)) == 4
    cells = hidden_states[0, 1:] if name == "test_vit" else hidden_states[0].flatten(1).T
    assert_close_in_norm(encode_file(image_path, directory, tokens="grid", grid=math.isqrt(len(cells))), cells)


@torch.no_grad()
@pytest.mark.slow
@pytest.mark.parametrize("name", ["facebook/dinov2-small", "google/vit-base-patch16-224"])
def test_published_model_features_equal_class_token(name, image_path):
    Image.open(image_path).resize((512, 256)).save(image_path)
    inputs = hf.AutoImageProcessor.from_pretrained(name)(Image.open(image_path), return_tensors="pt")
    expected = hf.AutoModel.from_pretrained(name)(**inputs).last_hidden_state[:, 0]
    assert_close_in_norm(encode_file(image_path, name), expected)


def test_edited_processor_changes_key_and_invalidates_recipe(tmp_path):
    _, processor = save_tiny_encoder("vit", tmp_path)
    previous_recipe = create_recipe(tmp_path)
    processor.image_mean = [0, 0, 0]
    processor.save_pretrained(tmp_path)
    assert create_recipe(tmp_path).key != previous_recipe.key
    with pytest.raises(CapmakeError, match="are not those that these features came from"):
        FeatureEncoder(previous_recipe)


def test_text_model_is_refused(tmp_path):
    save_tiny_encoder("vit", tmp_path)
    hf.BertModel(hf.BertConfig(**TINY_LAYERS)).save_pretrained(tmp_path)
    with pytest.raises(CapmakeError, match="not an image encoder"):
        FeatureEncoder(create_recipe(tmp_path))
