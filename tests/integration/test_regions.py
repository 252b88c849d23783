"""Region features and their detector."""

import numpy as np
import pytest
import torch
from media_files import write_media
from PIL import Image
from tiny_encoders import assert_close, create_recipe, encode_file

from capmake.errors import CapmakeError
from capmake.features.detector import Detector
from capmake.features.encoder import FeatureEncoder
from capmake.inference.attention_maps import compute_cell_coverage


@pytest.fixture
def region_settings(weights):
    return {"tokens": "regions", "detector": str(weights("detr")), "detector_size": 64, "size": 128}


@pytest.mark.parametrize(("threshold", "region_count"), [(0, 100), (1, 10)])
def test_region_count_is_clamped(tmp_path, weights, region_settings, threshold, region_count):
    path = write_media(tmp_path / "video.mp4", 0)
    features = encode_file(path, weights("resnet18"), "resnet18", threshold=threshold, **region_settings)
    assert features.shape == (region_count, 512)


def test_stored_regions_are_matched_to_boxes_in_any_order(tmp_path, weights, region_settings):
    encoder = FeatureEncoder(create_recipe(weights("resnet18"), "resnet18", **region_settings))
    boxes = torch.tensor([[0, 0, 0.5, 0.25], [0.5, 0.5, 1, 1], [0, 0, 1, 1]])
    encoder.detector.detect_boxes = lambda _: boxes
    source = (write_media(tmp_path / "image.png", 0), None)
    (regions,) = encoder.encode([source])
    assert encoder.find_region_boxes(source, regions[[2, 0]]).tolist() == boxes[[2, 0]].tolist()
    expected_coverage = np.zeros((16, 16))
    expected_coverage[:4, :8] = 1 / 32
    assert_close(compute_cell_coverage(boxes.numpy())[0], expected_coverage.ravel())


def test_resnet_weights_are_refused_as_detector(weights):
    with pytest.raises(CapmakeError, match=r"resnet18\.safetensors does not fit DETR"):
        Detector(weights("resnet18"), 0.2, torch.device("cpu"), torch.float32)


@pytest.mark.slow
@torch.no_grad()
def test_boxes_equal_published_detr_with_its_processor(shared, weights):
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    name = "facebook/detr-resnet-50"
    path = shared / "data/flickr8k/images/1000268201_693b08cb0e.jpg"
    processor = AutoImageProcessor.from_pretrained(name)
    image = Image.open(path).resize((800, 800), Image.Resampling.BICUBIC)  # the processor rounds its size differently
    outputs = AutoModelForObjectDetection.from_pretrained(name)(**processor(image, return_tensors="pt"))
    (detections,) = processor.post_process_object_detection(outputs, 0.2)
    expected = detections["boxes"][detections["scores"].argsort(descending=True)].clamp(0, 1)
    encoder = FeatureEncoder(create_recipe(weights("resnet18"), "resnet18", tokens="regions"))
    boxes = encoder._detect_boxes(encoder._read_pixels(path, None))
    assert 10 < len(boxes) < 100
    torch.testing.assert_close(boxes, expected, atol=1e-3, rtol=0)
