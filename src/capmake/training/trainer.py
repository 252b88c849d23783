"""A model and its optimizers. Batch order and randomness depend on seed, epoch and step, so resuming is exact."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import batched, chain
from math import isfinite
from typing import Any

import numpy as np
import torch
from torch import nn

from capmake.backends.context import forward_context
from capmake.backends.device import get_default_device, resolve_precision
from capmake.backends.distributed import SINGLE_PROCESS, DistributedContext
from capmake.config.runs import RunConfig
from capmake.errors import CapmakeError
from capmake.models import build_decoder
from capmake.models.decoder import Decoder, InitializationInputs
from capmake.training.averaging import WeightAverage
from capmake.training.batches import Batch, BatchIndices, CaptionDataset
from capmake.training.epoch_state import EpochState
from capmake.training.inputs import TrainingInputs
from capmake.training.objectives import CrossEntropy, LossOutput, Objective, PolicyGradient
from capmake.training.optimizers import compute_learning_rate, create_optimizers
from capmake.training.rewards import MetricReward
from capmake.utils.prefetch import prefetch_items
from capmake.utils.progress import show_progress
from capmake.utils.state_dict import read_weights

BATCH_NORM_UPDATE_BATCHES = 200

Step = tuple[BatchIndices, ...]  # the batches whose gradients one optimizer step accumulates


class Trainer:
    def __init__(
        self, name: str, run: RunConfig, inputs: TrainingInputs, distributed: DistributedContext = SINGLE_PROCESS
    ) -> None:
        self.name = name
        self.run = run
        self.inputs = inputs
        self.distributed = distributed
        self.device = get_default_device()
        self.precision = resolve_precision(run.precision, self.device)
        self.seed_generators(0, 0)
        self.dataset = CaptionDataset(inputs.train, inputs.vocabulary, inputs.features, run.max_words)
        self.model = self._create_model()
        self.optimizers = create_optimizers(run, self.model.get_parameter_groups())
        self.average: WeightAverage | None = None
        if run.average_after is not None:
            self.average = WeightAverage(self.model)
        self.prediction_counts = torch.zeros(len(inputs.vocabulary), dtype=torch.long, device=self.device)
        self.policy_gradient: PolicyGradient | None = None
        if run.objective != "xe":
            reward = MetricReward(run.reward, inputs.train, inputs.val, run.reward_end_token)
            self.policy_gradient = PolicyGradient(
                run.objective, reward, inputs.vocabulary, run.max_words, run.samples, run.xe_weight
            )
        self._loss_module = distributed.wrap_ddp(_LossModule(self.model))

    def _create_model(self) -> Decoder:
        inputs = self.inputs
        vocabulary_size = len(inputs.vocabulary)
        feature_dims = [store.dim for store in inputs.features]
        model = build_decoder(self.run.model, feature_dims, vocabulary_size, inputs.vocabulary.special_ids)
        model.to(self.device)
        log_frequencies = self.dataset.compute_log_frequencies(vocabulary_size)
        model.initialize_weights(InitializationInputs(inputs.vocabulary, log_frequencies, inputs.word_vectors))
        if inputs.start_weights:  # the optimizer state is not loaded, so this run's learning rate applies
            model.load_trainable_state(read_weights(inputs.start_weights))
        return model

    def run_steps(self, state: EpochState) -> Iterator[None]:
        """Run the remaining steps of `state.epoch`, and yield after each, when a checkpoint can be saved."""
        epoch = state.epoch
        start_time = time.perf_counter() - state.seconds
        self.model.train()
        objective = self._create_objective(epoch)
        steps = list(batched(self._shuffle_batches(epoch), self.run.accumulate))[: self.run.steps_per_epoch]
        step_offset = (epoch - 1 - (self.run.start_epoch or 0)) * len(steps)
        remaining_steps = steps[state.step_count :]
        batches = prefetch_items(self._load_batches(remaining_steps, epoch))
        for step in show_progress(remaining_steps, f"{self.name}, epoch {epoch}", unit="step"):
            state.step_count += 1
            state.is_complete = state.step_count == len(steps)
            self.seed_generators(epoch, state.step_count, self.distributed.rank)
            self._accumulate_gradients(objective, step, batches, state)
            state.learning_rate = compute_learning_rate(self.run, step_offset + state.step_count, len(steps))
            self._update_parameters(state.learning_rate)
            if self.average and epoch > (self.run.average_after or 0):
                self.average.update_parameters(self.model)
            state.seconds = time.perf_counter() - start_time
            yield

    def _create_objective(self, epoch: int) -> Objective:
        if self.policy_gradient:
            return self.policy_gradient
        objective = CrossEntropy(self.run.label_smoothing)
        if epoch > self.run.drop_worst_after:
            objective.drop_worst = self.run.drop_worst
        if self.run.frequency_aware:
            objective.prediction_counts = self.prediction_counts
        return objective

    def _shuffle_batches(self, epoch: int) -> list[BatchIndices]:
        order = np.random.default_rng([self.run.seed, epoch]).permutation(len(self.dataset))
        return self.dataset.split_into_batches(order, self.run.batch_size, self.run.captions_per_item)

    def _load_batches(self, steps: list[Step], epoch: int) -> Iterator[Batch]:
        seed = (self.run.seed, epoch)
        for batch_indices in chain.from_iterable(steps):
            yield self.dataset.load_batch(batch_indices, self.device, self.run.token_dropout, seed, self.distributed)

    def _accumulate_gradients(
        self, objective: Objective, step: Step, batches: Iterator[Batch], state: EpochState
    ) -> None:
        """Compute the gradient of the mean over the terms of all batches in `step`.

        The total term count is known only after the last batch, so the losses are scaled relative to the first batch,
        and the gradients are rescaled at the end.
        """
        self.model.zero_grad()
        term_counts = []
        for batch_indices, batch in zip(step, batches, strict=False):
            with self._get_sync_context(is_last_batch=batch_indices is step[-1]):
                with forward_context(self.model, self.precision):
                    output = self._loss_module(objective, batch)
                term_counts.append(output.term_count)
                scale = batch.distributed.world_size * output.term_count / term_counts[0]  # DDP averages over ranks
                (output.loss * scale).backward()
            loss = batch.distributed.all_reduce_sum(output.loss.item())  # synchronizes after `backward` is enqueued
            self.check_finite_loss(loss, f"at step {state.step_count} of epoch {state.epoch}")
            state.add_batch(loss, output, batch_indices)
            if batch.distributed is not self.distributed:
                # Every rank had the whole batch, and counted its predictions under different dropout masks.
                self.prediction_counts.copy_(self.distributed.broadcast_object(self.prediction_counts.cpu()))
        if len(term_counts) > 1:
            for parameter in self.model.parameters():
                if parameter.grad is not None:
                    parameter.grad *= term_counts[0] / sum(term_counts)

    def _get_sync_context(self, is_last_batch: bool) -> AbstractContextManager[None]:
        if is_last_batch:
            return nullcontext()
        return self.distributed.skip_gradient_sync(self._loss_module)

    def _update_parameters(self, learning_rate: float) -> None:
        if self.run.clip:
            nn.utils.clip_grad_value_(self.model.parameters(), self.run.clip, foreach=self.device.type == "cuda")
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate
            optimizer.step()

    def prepare_validation_model(self, epoch: int) -> Decoder:
        """Return the model to validate and save for `epoch`: the weight average once it exists, or else the model."""
        if not (self.average and self.average.n_averaged):
            return self.model
        self.seed_generators(epoch, 0)
        all_indices = self._shuffle_batches(epoch)[:BATCH_NORM_UPDATE_BATCHES]
        self.average.update_batch_norm(self.dataset.load_batch(indices, self.device) for indices in all_indices)
        return self.average.module

    def get_checkpoint(self) -> dict[str, Any]:
        """Return the state that resuming needs. The keys and the order of `parts` are the format of state.pt."""
        parts = [self.model.get_trainable_state()]
        for optimizer in self.optimizers:
            parts.append(optimizer.state_dict())
        if self.average:
            parts.append(self.average.get_trainable_state())
        return {"parts": parts, "said": self.prediction_counts}

    def load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Restore a result of `get_checkpoint`."""
        model_state, *optimizer_states = checkpoint["parts"]
        self.model.load_trainable_state(model_state)
        if self.average:
            self.average.load_trainable_state(optimizer_states.pop())
        for optimizer, optimizer_state in zip(self.optimizers, optimizer_states, strict=True):
            optimizer.load_state_dict(optimizer_state)
        self.prediction_counts.copy_(checkpoint["said"])

    def seed_generators(self, *keys: int) -> None:
        """Seed PyTorch's generators from the run's seed and `keys`, such as the epoch, step and rank."""
        seed = int(np.random.SeedSequence([self.run.seed, *keys]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)  # `torch.manual_seed` seeds every device type, which is slow
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def check_finite_loss(self, loss: float, location: str) -> None:
        if not isfinite(loss):
            raise CapmakeError(
                f"{self.name}: the loss became {loss} {location} (rate={self.run.rate:g}, clip={self.run.clip:g}). "
                "The best earlier epoch is kept. Lower `rate`, or set `clip`."
            )


class _LossModule(nn.Module):
    """Wraps an objective's many model calls in the one `forward` per backward pass that DDP requires."""

    def __init__(self, model: Decoder) -> None:
        super().__init__()
        self.model = model

    def forward(self, objective: Objective, batch: Batch) -> LossOutput:
        return objective(self.model, batch)
