"""The training objectives.

They follow both papers' code where it differs from their equations: the policy gradient is divided by the token count,
not the caption count, and drop-worst ranks captions by mean token loss, since a sum would drop the long ones.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from capmake.decoding.stepwise import decode_greedily, sample_sequences
from capmake.models.decoder import Decoder, Encoding
from capmake.text.tokenizer import PADDING, Tokenizer
from capmake.training.batches import Batch
from capmake.training.rewards import Reward

ROUNDING_TOLERANCE = 1e-9  # for example, the mean of equal rewards need not be exactly that reward


class CaptionRanking(NamedTuple):
    """The result of drop-worst for the captions of all ranks."""

    losses: Tensor  # [captions]
    dropped_mask: Tensor  # [captions]


class LossOutput(NamedTuple):
    loss: Tensor  # this rank's summand of a mean over tokens or captions
    term_count: int  # the denominator of that mean; it and the following fields cover all ranks
    metrics: dict[str, float]  # means over the batch's items, for the log
    ranking: CaptionRanking | None = None


class Objective(Protocol):
    def __call__(self, model: Decoder, batch: Batch) -> LossOutput: ...


@dataclass
class CrossEntropy:
    """The mean loss over tokens. With `drop_worst`, the mean over the kept captions of their mean token loss."""

    label_smoothing: float = 0
    drop_worst: float = 0  # the fraction of captions to drop
    prediction_counts: Tensor | None = None  # [vocabulary], updated in place; enables frequency-aware weights

    def __call__(self, model: Decoder, batch: Batch, encoding: Encoding | None = None) -> LossOutput:
        if encoding is None:
            encoding = model.encode_features(batch.features)
        token_mask = batch.captions != PADDING
        losses, predictions = model.compute_token_losses(
            encoding,
            batch.captions,
            batch.item_indices,
            self.label_smoothing,
            return_predictions=self.prediction_counts is not None,
        )
        if self.prediction_counts is not None:
            assert predictions is not None
            all_predictions, _ = batch.distributed.all_gather(predictions[token_mask])
            _count_predictions(self.prediction_counts, all_predictions, model.special_ids.end)
            token_weights = _compute_frequency_weights(self.prediction_counts)
            losses = losses * token_weights[batch.captions.clamp(min=0)]
        if self.drop_worst:
            return self._drop_worst_captions(losses.sum(1) / token_mask.sum(1), batch)
        token_count = int(batch.distributed.all_reduce_sum(int(token_mask.sum())))
        return LossOutput(losses.sum() / token_count, token_count, {})

    def _drop_worst_captions(self, caption_losses: Tensor, batch: Batch) -> LossOutput:
        all_losses, local_slice = batch.distributed.all_gather(caption_losses)
        kept_count = max(1, int(len(all_losses) * (1 - self.drop_worst) + ROUNDING_TOLERANCE))
        dropped_mask = all_losses.argsort(stable=True).argsort() >= kept_count
        # Weighting, unlike indexing, propagates a dropped caption's NaN, which must stop the run.
        caption_weights = torch.where(dropped_mask[local_slice], 0.0, 1.0)
        loss = (caption_losses * caption_weights).sum() / kept_count
        return LossOutput(loss, kept_count, {}, CaptionRanking(all_losses, dropped_mask))


def _count_predictions(prediction_counts: Tensor, predictions: Tensor, end_id: int) -> None:
    """Add `predictions` to `prediction_counts`, except for the end token."""
    prediction_counts.index_add_(0, predictions, (predictions != end_id).long())


def _compute_frequency_weights(prediction_counts: Tensor) -> Tensor:
    """Compute the [vocabulary] weights of Jiang et al. (2019), normalized to a mean of 1."""
    weights = 1 - prediction_counts / prediction_counts.max().clamp(min=1)
    return weights / weights.mean()


@dataclass
class PolicyGradient:
    """REINFORCE. The baseline is the greedy caption's reward, the mean reward of the item's other samples, or zero."""

    method: Literal["scst", "leave_one_out", "reinforce"]
    reward: Reward
    tokenizer: Tokenizer
    max_words: int
    samples_per_item: int = 1
    xe_weight: float = 0

    def __call__(self, model: Decoder, batch: Batch) -> LossOutput:
        max_steps = self.tokenizer.get_max_steps(self.max_words)
        metrics: dict[str, np.ndarray] = {}
        baselines = np.zeros(1)
        if self.method == "scst":  # before sampling, which updates the batch norm statistics
            baselines = self._compute_rewards(batch, _decode_baseline(model, batch, max_steps))
            metrics["greedy_reward"] = baselines
        encoding = model.encode_features(batch.features)
        samples = sample_sequences(model, encoding, self.samples_per_item, max_steps)
        rewards = self._compute_rewards(batch, samples.tokens)
        if self.method == "leave_one_out":
            baselines = (rewards.sum(1, keepdims=True) - rewards) / (self.samples_per_item - 1)
        advantages = (rewards - baselines).ravel()

        local_token_count = int((samples.tokens != PADDING).sum())
        token_count = int(batch.distributed.all_reduce_sum(local_token_count))
        loss = -(torch.from_numpy(advantages).to(samples.scores) * samples.scores).sum() / token_count
        if self.xe_weight:
            loss = loss + self.xe_weight * CrossEntropy()(model, batch, encoding).loss
        metrics["reward"] = rewards
        metrics["zero_advantage"] = abs(advantages) < ROUNDING_TOLERANCE
        return LossOutput(loss, token_count, _average_metrics(metrics, batch))

    def _compute_rewards(self, batch: Batch, tokens: Tensor) -> np.ndarray:
        """Compute the [items, captions per item] rewards of [rows, max_steps] `tokens`."""
        captions = self.tokenizer.decode(tokens.cpu().numpy(), keep_end=True)
        item_count = len(batch.item_rows)
        item_rows = batch.item_rows.repeat(len(captions) // item_count)
        return self.reward(item_rows, captions).reshape(item_count, -1)


@torch.no_grad()
def _decode_baseline(model: Decoder, batch: Batch, max_steps: int) -> Tensor:
    """Decode greedily in evaluation mode."""
    was_training = model.training
    model.eval()
    tokens = decode_greedily(model, model.encode_features(batch.features), max_steps)
    model.train(was_training)
    torch.clear_autocast_cache()  # the cached bf16 weights have no graph, so the samples would get no gradient
    return tokens


def _average_metrics(metrics: dict[str, np.ndarray], batch: Batch) -> dict[str, float]:
    """Average each array over the items of all ranks."""
    local_item_count = len(batch.item_rows)
    item_count = batch.distributed.all_reduce_sum(local_item_count)
    means = {}
    for name, values in metrics.items():
        means[name] = batch.distributed.all_reduce_sum(float(values.mean()) * local_item_count) / item_count
    return means
