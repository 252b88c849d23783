"""The optimizers and the learning rate schedule. It ignores the run's length, so a run can be extended."""

import math
from typing import Any, assert_never

from torch import optim

from capmake.config.runs import RunConfig
from capmake.models.decoder import ParameterGroups
from capmake.training.muon import Muon


def create_optimizers(run: RunConfig, groups: ParameterGroups) -> list[optim.Optimizer]:
    """Create the optimizers of `run`. Each parameter belongs to exactly one of them."""
    if run.optimizer == "rmsprop":
        return [
            optim.RMSprop(groups.parameters, run.rate, eps=run.epsilon, weight_decay=run.weight_decay, centered=True)
        ]
    if run.optimizer == "adam":
        return [optim.Adam(groups.parameters, run.rate, run.betas, run.epsilon, run.weight_decay, fused=True)]
    if run.optimizer != "muon":
        assert_never(run.optimizer)
    adamw_groups: list[dict[str, Any]] = [{"params": groups.embeddings}, {"params": groups.vectors, "weight_decay": 0}]
    return [
        optim.AdamW(adamw_groups, run.rate, run.betas, run.epsilon, run.weight_decay, fused=True),
        Muon(groups.hidden_matrices, run.rate, run.weight_decay),
    ]


def compute_learning_rate(run: RunConfig, step: int, steps_per_epoch: int) -> float:
    """Compute the learning rate at `step`, which counts from 1 at the start of this run."""
    completed_epochs = (step - 1) // steps_per_epoch
    learning_rate = run.rate * run.rate_decay ** (completed_epochs // run.rate_decay_every)
    warmup_progress = 1.0
    if run.warmup_steps:
        warmup_progress = step / run.warmup_steps
    if run.cycle_epochs:  # cosine annealing with warm restarts (Loshchilov and Hutter, 2017)
        cycle_steps = run.cycle_epochs * steps_per_epoch
        phase = (step - 1) % cycle_steps / cycle_steps
        return learning_rate * min(1, warmup_progress) * (1 + math.cos(math.pi * phase)) / 2
    return learning_rate * min(warmup_progress, warmup_progress**-0.5)
