"""The validation loss and caption scores of an epoch."""

from dataclasses import replace

import numpy as np
import torch

from capmake.artifacts.run_record import EpochMetrics
from capmake.backends.context import forward_context
from capmake.config.decoding import DecodingConfig
from capmake.config.metric_names import EPOCH_METRICS
from capmake.decoding.search import ROWS_PER_BATCH, Search
from capmake.features.store import read_items
from capmake.metrics.scorer import Scorer
from capmake.models.decoder import Decoder
from capmake.training.batches import CaptionDataset
from capmake.training.epoch_state import EpochState
from capmake.training.objectives import CrossEntropy, Objective
from capmake.training.trainer import Trainer

CAPTIONS_PER_ITEM = 5


class Validator:
    def __init__(self, trainer: Trainer) -> None:
        inputs = trainer.inputs
        self.trainer = trainer
        self.dataset = CaptionDataset(inputs.val, inputs.vocabulary, inputs.features, trainer.run.max_words)
        self.scorer = Scorer(inputs.val.references)

    @torch.no_grad()
    def evaluate_model(self, model: Decoder, epoch: int) -> tuple[EpochMetrics, list[str]]:
        """Return the validation metrics, and the unconstrained greedy captions that were scored."""
        model.eval()
        self.trainer.seed_generators(0, 1)  # the same samples at every epoch, so that curves show no sampling noise
        metrics = self._evaluate_objective(model, epoch)
        captions = self._generate_captions(model)
        return metrics | self.scorer.score(captions, EPOCH_METRICS).corpus, captions

    def _evaluate_objective(self, model: Decoder, epoch: int) -> EpochMetrics:
        """Compute plain cross-entropy, or the policy gradient's loss and rewards."""
        trainer = self.trainer
        objective: Objective = CrossEntropy()
        captions_per_item = rows_per_item = CAPTIONS_PER_ITEM
        if trainer.policy_gradient:
            objective = replace(trainer.policy_gradient, xe_weight=0)
            captions_per_item = len(self.dataset)  # so that each item is sampled only once
            rows_per_item = trainer.run.samples
        batch_size = max(1, ROWS_PER_BATCH // rows_per_item)
        order = np.arange(len(self.dataset))
        state = EpochState(epoch)
        for batch_indices in self.dataset.split_into_batches(order, batch_size, captions_per_item):
            with forward_context(model, trainer.precision):
                output = objective(model, self.dataset.load_batch(batch_indices, trainer.device))
            loss = output.loss.item()
            trainer.check_finite_loss(loss, f"in validation after the last step of epoch {epoch}")
            state.add_batch(loss, output, batch_indices)
        return state.compute_means("val")

    def _generate_captions(self, model: Decoder) -> list[str]:
        inputs = self.trainer.inputs
        settings = DecodingConfig(forbid=[], precision=self.trainer.precision)
        search = Search(model, inputs.vocabulary, self.trainer.run.max_words, settings, bad_endings=())
        return list(search.generate_captions(read_items(inputs.features, inputs.val.row_indices)))
