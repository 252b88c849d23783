"""The contract between a decoder and the searches, objectives and trainer.

    encoding = decoder.encode_features(features)

    losses = decoder.compute_token_losses(encoding, captions, item_indices).losses

    cache = decoder.allocate_cache(encoding, max_rows, max_steps)
    decoder.prefill_cache(cache, encoding)
    logits = decoder.decode_step(cache, previous_tokens, position)

A decoder uses plain PyTorch modules. `capmake.backends.context.forward_context` applies precision and device tuning.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capmake.backends.losses import compute_cross_entropy
from capmake.models.cache import Cache
from capmake.models.features import Features
from capmake.models.packing import Packing
from capmake.text.tokenizer import PADDING, SpecialIds, Tokenizer


class Encoding(Protocol):
    """What a decoder computes once per item. Only `item_count` is public."""

    @property
    def item_count(self) -> int: ...


class TokenLosses(NamedTuple):
    losses: Tensor  # [rows, length], zero at padding
    predictions: Tensor | None  # [rows, length] argmax token ids, zero at padding; None unless requested


class ParameterGroups(NamedTuple):
    """The parameters that an optimizer gets. Checkpoints store optimizer state by index, so the order is fixed."""

    parameters: list[nn.Parameter]  # all of them; the other three fields partition this list
    embeddings: list[nn.Parameter]  # embedding tables and the output layer's weight
    hidden_matrices: list[nn.Parameter]
    vectors: list[nn.Parameter]  # biases and normalization gains


class InitializationInputs(NamedTuple):
    """The training inputs that a decoder may derive its initial weights from."""

    tokenizer: Tokenizer
    log_frequencies: Tensor  # [vocabulary], of each token id in the training captions
    word_vectors_path: Path | None = None


class Decoder[EncodingT: Encoding, CacheT: Cache](nn.Module, ABC):
    """A caption model conditioned on features. The defaults for training expect a linear layer named `output`."""

    output: nn.Linear
    special_ids: SpecialIds  # of its tokenizer; `build_decoder` sets them after the constructor has run

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @abstractmethod
    def encode_features(self, features: Features) -> EncodingT:
        """Compute what all captions of an item share."""

    def compute_logits(self, encoding: EncodingT, captions: Tensor, item_indices: Tensor) -> Tensor:
        """Compute the [targets, vocabulary] logits of `captions[captions != PADDING]` by teacher forcing.

        `captions` is [rows, length] token ids. `item_indices` is [rows] and non-decreasing, and gives each row's item.
        The default calls `decode_step` for each position. Override it with a faster parallel computation.
        """
        row_count = len(captions)
        mask = captions != PADDING
        max_length = int(mask.sum(1).max())
        cache = self.create_cache(encoding, max(row_count, encoding.item_count), max_length)
        cache.select_rows(item_indices)
        input_tokens = self.shift_right(captions)
        step_logits = []
        for step, position in enumerate(torch.arange(max_length, device=captions.device).split(1)):
            step_logits.append(self.decode_step(cache, input_tokens[:, step], position))
        return torch.stack(step_logits, 1)[mask[:, :max_length]]

    def shift_right(self, captions: Tensor) -> Tensor:
        """Return the [rows, length] input token of each target: the start token, followed by the caption."""
        return F.pad(captions[:, :-1].clamp(min=0), (1, 0), value=self.special_ids.start)

    def compute_token_losses(
        self,
        encoding: EncodingT,
        captions: Tensor,
        item_indices: Tensor,
        label_smoothing: float = 0,
        return_predictions: bool = False,
    ) -> TokenLosses:
        """Compute the cross-entropy of each token of `captions`, with the arguments of `compute_logits`."""
        tokens_by_row = Packing.from_mask(captions != PADDING)
        logits = self.compute_logits(encoding, captions, item_indices)
        losses = compute_cross_entropy(logits, tokens_by_row.pack_table(captions), label_smoothing)
        predictions = None
        if return_predictions:
            predictions = tokens_by_row.pad_vectors(logits.argmax(1))
        return TokenLosses(tokens_by_row.pad_vectors(losses), predictions)

    @abstractmethod
    def allocate_cache(self, encoding: EncodingT, max_rows: int, max_steps: int) -> CacheT:
        """Allocate a cache for `max_rows` rows in total, at least one per item, of `max_steps` tokens each.

        Only the shapes, dtypes and device of `encoding` are read, so the cache serves any encoding that matches them.
        """

    @abstractmethod
    def prefill_cache(self, cache: CacheT, encoding: EncodingT) -> None:
        """Reset `cache` to one row per item, in the state before the start token."""

    @abstractmethod
    def decode_step(self, cache: CacheT, previous_tokens: Tensor, position: Tensor) -> Tensor:
        """Append the [rows] `previous_tokens` to `cache`, and return the [rows, vocabulary] logits of the next token.

        `position` is a [1] tensor on the device that counts the steps from 0. The step must not synchronize with the
        host. It is differentiable, so a sampler can keep its graph.
        """

    def create_cache(self, encoding: EncodingT, max_rows: int, max_steps: int) -> CacheT:
        """Allocate a cache and prefill it."""
        cache = self.allocate_cache(encoding, max_rows, max_steps)
        self.prefill_cache(cache, encoding)
        return cache

    def compute_attention_weights(self, encoding: EncodingT, captions: Tensor) -> Tensor:
        """Compute the [items, length, feature tokens] attention weights of one unpadded caption per item."""
        raise NotImplementedError(f"{type(self).__name__} provides no attention weights")

    def initialize_weights(self, inputs: InitializationInputs) -> None:
        """Replace random weights by values derived from `inputs`. The trainer calls this once, before any loading."""

    def get_parameter_groups(self) -> ParameterGroups:
        """Classify the parameters for optimizers that treat embeddings, matrices and vectors differently."""
        embedding_weights: set[Tensor] = {self.output.weight}
        for module in self.modules():
            if isinstance(module, nn.Embedding):
                embedding_weights.add(module.weight)
        groups = ParameterGroups(list(self.parameters()), [], [], [])
        for parameter in groups.parameters:
            if parameter in embedding_weights:
                groups.embeddings.append(parameter)
            elif parameter.dim() == 2:
                groups.hidden_matrices.append(parameter)
            else:
                groups.vectors.append(parameter)
        return groups

    def get_trainable_state(self) -> dict[str, Tensor]:
        """Return the tensors to store. Override this to omit frozen weights that the constructor restores."""
        return self.state_dict()

    def load_trainable_state(self, state: Mapping[str, Tensor], assign: bool = False) -> None:
        """Load a result of `get_trainable_state`. With `assign`, adopt its tensors instead of copying them."""
        self.load_state_dict(state, assign=assign)


@torch.no_grad()
def initialize_unigram_bias(output_layer: nn.Linear, inputs: InitializationInputs) -> None:
    """Set the bias to the tokens' log-frequencies. Otherwise the first steps saturate the projection to learn them."""
    output_layer.bias.copy_(inputs.log_frequencies)
