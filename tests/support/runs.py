"""Run settings and hooks that the training tests share."""

from itertools import count

import torch
from safetensors.torch import load_file
from studies import SMALL_MODELS

SCST = {"name": "scst", "start": "xe", "objective": "scst", "rate": 1e-3, "stopping": False}
MUON_WITH_AVERAGING = {
    "frequency_aware": True,
    "average_after": 0,
    "cycle_epochs": 2,
    "optimizer": "muon",
    "token_dropout": 0.5,
}
TRANSFORMER_WITH_DROP_WORST = {
    "model": SMALL_MODELS["transformer"],
    "warmup_steps": 4,
    "accumulate": 2,
    "captions_per_item": 2,
    "rate_decay": 0.5,
    "rate_decay_every": 2,
    "drop_worst": 0.2,
    "drop_worst_after": 0,
}


def load_last_weights(record):
    return load_file(record.get_verified_weights_path(record.settings.last_epoch))


def call_after_step(monkeypatch, step, callback):
    """Call `callback` with the model's parameters after Adam's step number `step`."""
    original_step = torch.optim.Adam.step
    step_numbers = count(1)

    def step_with_callback(optimizer):
        original_step(optimizer)
        if next(step_numbers) == step:
            callback(optimizer.param_groups[0]["params"])

    monkeypatch.setattr(torch.optim.Adam, "step", step_with_callback)
