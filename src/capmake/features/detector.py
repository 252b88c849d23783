"""Detect regions with DETR (Carion et al., 2020).

DETR was trained on COCO's classes, unlike the Faster R-CNN of bottom-up attention, which was trained on Visual Genome.
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import box_convert
from transformers import DetrConfig, DetrForObjectDetection
from transformers.utils import logging

from capmake.errors import CapmakeError
from capmake.utils.state_dict import read_weights

MIN_REGIONS = 10
MAX_REGIONS = 100
CLASSIFIER_BIAS_KEY = "class_labels_classifier.bias"  # it has an element for each class, and a last one for no object


class Detector:
    def __init__(self, weights_path: Path, threshold: float, device: torch.device, dtype: torch.dtype) -> None:
        self.threshold = threshold
        state = read_weights(weights_path)
        mismatch_message = f"{weights_path} does not fit DETR with a ResNet-50, as in facebook/detr-resnet-50"
        if CLASSIFIER_BIAS_KEY not in state:
            raise CapmakeError(mismatch_message)
        logging.disable_progress_bar()
        logging.set_verbosity_error()  # it would list batch norm's unused counters
        config = DetrConfig()  # the defaults are those of facebook/detr-resnet-50
        config.num_labels = len(state[CLASSIFIER_BIAS_KEY]) - 1
        load_model: Any = DetrForObjectDetection.from_pretrained  # it maps the parameter names of earlier versions
        network, loading_info = load_model(None, config=config, state_dict=state, output_loading_info=True)
        if loading_info["missing_keys"]:
            raise CapmakeError(mismatch_message)
        self.network = network.to(device, dtype, memory_format=torch.channels_last).eval()

    def detect_boxes(self, image: Tensor) -> Tensor:
        """Return [regions, 4] corners for a normalized [1, 3, height, width] `image`, by decreasing confidence.

        The coordinates are fractions of the image's width and height.
        """
        outputs = self.network(image)
        confidences = outputs.logits[0].float().softmax(1)[:, :-1].amax(1)
        region_count = int((confidences > self.threshold).sum().clamp(MIN_REGIONS, MAX_REGIONS))
        boxes = outputs.pred_boxes[0, confidences.topk(region_count).indices].float()
        return box_convert(boxes, "cxcywh", "xyxy").clamp(0, 1)
