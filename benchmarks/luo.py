"""Prepare ImageCaptioning.pytorch's workloads: its default models, losses and rewards, on a preloaded batch."""

import sys
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from benchmarks import inputs
from benchmarks.measure import Work, WorkloadConfig
from capmake.backends.device import get_default_device

LABEL_LENGTH = 16  # the padded caption length of its preprocessing


def prepare_training_step(row: str, setting: WorkloadConfig) -> Work:
    items = inputs.generate_items(row, setting)
    uses_policy_gradient = row.startswith("scst")
    options = _configure_peer(row, setting, items.references)
    from captioning.modules.loss_wrapper import LossWrapper

    model = _build_model(row, options).train()
    loss_wrapper = LossWrapper(model, options)
    optimizer = torch.optim.Adam(model.parameters(), 5e-5)
    features = _convert_features(items)
    batches = cycle(list(map(_build_labels, inputs.generate_reference_batches(row, items))))

    def run_step() -> float:
        references, labels, mask = next(batches)
        optimizer.zero_grad()
        indices = torch.arange(len(labels))
        with setting.enable_autocast():
            losses = loss_wrapper(
                *features, labels, mask, None, references, indices, False, uses_policy_gradient, False
            )
        losses["loss"].backward()
        torch.nn.utils.clip_grad_value_(model.parameters(), options.grad_clip_value)
        optimizer.step()
        return losses["loss"].item()

    return run_step


def prepare_beam_search(row: str, setting: WorkloadConfig) -> Work:
    items = inputs.generate_items(row, setting)
    options = _configure_peer(row, setting, items.references)
    model = _build_model(row, options).eval()
    features = _convert_features(items)

    def run_search() -> object:
        with torch.no_grad(), setting.enable_autocast():
            return model(*features, None, opt={"beam_size": 5, "sample_n": 1}, mode="sample")

    return run_search


def prepare_reward(row: str, setting: WorkloadConfig) -> Work:
    references, samples = inputs.generate_reward_inputs()
    options = _configure_peer(row, setting, references)
    from captioning.utils.rewards import get_scores

    sample_ids = torch.from_numpy(_pad_captions(samples))
    item_count = len(samples) // inputs.SAMPLES_PER_ITEM
    reference_ids = list(map(_pad_captions, references[:item_count]))
    return partial(get_scores, reference_ids, sample_ids, options)


def _configure_peer(row: str, setting: WorkloadConfig, references: list[list[inputs.Caption]]) -> Any:
    """Add the peer to `sys.path`, load the document frequencies of `references`, and return its options for `row`."""
    sys.path += [str(setting.peers / "ImageCaptioning.pytorch"), str(setting.peers / "cider")]
    from captioning.utils import opts, rewards

    with patch.object(sys, "argv", ["train"]):
        options = opts.parse_opt()
    vocabulary_size = setting.words or inputs.VOCABULARY_SIZE
    vars(options).update(caption_model="att2in2", vocab_size=vocabulary_size - 1, seq_length=LABEL_LENGTH)
    vars(options).update(
        train_sample_n=inputs.SAMPLES_PER_ITEM, structure_loss_type="new_self_critical", structure_loss_weight=1
    )
    options.vocab = {str(word_id): inputs.format_caption([word_id]) for word_id in range(1, vocabulary_size)}
    if row.endswith("transformer"):
        vars(options).update(caption_model="transformer", num_layers=6, rnn_size=2048)
        options.cached_transformer = not row.startswith("xe")
    texts = []
    for captions in references:
        texts.append([rewards.array_to_str([*caption, 0]) for caption in captions])
    inputs.write_frequencies(texts, Path("data/frequencies.p"))
    rewards.init_scorer("frequencies")
    return options


def _build_model(row: str, options: Any) -> Any:
    from captioning import models

    model = models.setup(options).to(get_default_device())
    if not row.startswith("xe"):
        output = model.model.generator.proj if row.endswith("transformer") else model.logit
        inputs.imitate_reference_distribution(model.att_embed, output, end_id=0)
    return model


def _convert_features(items: inputs.Items) -> tuple[torch.Tensor, torch.Tensor]:
    regions = torch.from_numpy(items.features).to(get_default_device())
    return regions.mean(1), regions


def _build_labels(captions: list[list[inputs.Caption]]) -> tuple[list[np.ndarray], torch.Tensor, torch.Tensor]:
    references = list(map(_pad_captions, captions))
    labels = torch.nn.functional.pad(torch.from_numpy(np.stack(references)), (1, 1)).to(get_default_device())
    lengths = (labels > 0).sum(2, keepdim=True) + 2  # with the start and end tokens
    mask = torch.arange(LABEL_LENGTH + 2, device=labels.device) < lengths
    return references, labels, mask.float()


def _pad_captions(captions: list[inputs.Caption]) -> np.ndarray:
    return np.array([caption + [0] * (LABEL_LENGTH - len(caption)) for caption in captions])
