"""Checks that a decoder keeps the contract of `capmake.models.decoder`. Call `check_decoder` from a plug-in's tests."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from pydantic import TypeAdapter
from torch import Tensor

from capmake.backends.context import forward_context
from capmake.backends.optimizations import Optimization, disable_optimizations
from capmake.config.models import DecoderConfig, ModelConfig
from capmake.models import build_decoder
from capmake.models.cache import Cache
from capmake.models.decoder import Decoder, Encoding
from capmake.models.features import collate_features
from capmake.text.tokenizer import PADDING, SpecialIds

VOCABULARY_SIZE = 8
SPECIAL_IDS = SpecialIds(start=5, end=7, unknown=None)  # not the word vocabulary's, to detect hard-coded ids
TOLERANCE = 1e-3
WEIGHT_NOISE_STD = 0.1
ALL_ITEMS = (0, 1, 2)

# Item 1 has no caption. The first two captions share their first token, as the rows of a beam do.
CAPTIONS = ((2, 3, 1, 7), (2, 0, 7, PADDING), (4, 4, 6, 0))
ITEM_INDICES = (0, 0, 2)


def check_decoder(settings: DecoderConfig | dict[str, Any], feature_dims: Sequence[int] = (4, 3)) -> None:
    """Build the registered decoder that `settings` names, on the CPU, and raise AssertionError if it is inconsistent.

    `settings` is the value of an experiment's `model`. Small dimensions are sufficient.
    """
    settings = TypeAdapter(ModelConfig).validate_python(settings)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        checker = _Checker(settings, feature_dims)
        checker.check_parameter_groups()
        for disabled in ([], list(Optimization)):  # the code paths of a CPU and of a GPU
            with disable_optimizations(disabled), forward_context(checker.decoder, "fp32"):
                checker.check_token_losses()
                checker.check_decoding()
                checker.check_decoding_gradients()
        checker.check_training_step()
        checker.check_stored_state()
        if settings.provides("attention_maps"):
            checker.check_attention_weights()


class _Checker:
    def __init__(self, settings: DecoderConfig, feature_dims: Sequence[int]) -> None:
        self.settings = settings
        self.feature_dims = feature_dims
        self.captions = torch.tensor(CAPTIONS)
        self.item_indices = torch.tensor(ITEM_INDICES)
        rng = np.random.default_rng(0)
        self.items = []
        for token_count in (1, 3, 2):
            self.items.append([rng.normal(size=(token_count, dim)) for dim in feature_dims])
        self.decoder = self._build_decoder()
        self.parameters = [parameter for parameter in self.decoder.parameters() if parameter.requires_grad]
        for parameter in self.parameters:  # a layer that is initialized to zero would hide errors
            parameter.data += WEIGHT_NOISE_STD * torch.randn_like(parameter)

    def check_parameter_groups(self) -> None:
        groups = self.decoder.get_parameter_groups()
        grouped = groups.embeddings + groups.hidden_matrices + groups.vectors
        assert sorted(map(id, grouped)) == sorted(map(id, groups.parameters)), "the groups must partition `parameters`"
        assert set(self.parameters) <= set(groups.parameters), "get_parameter_groups omits a trainable parameter"

    @torch.no_grad()
    def check_token_losses(self) -> None:
        losses = self._compute_losses(self.decoder)
        assert losses.shape == self.captions.shape, "compute_token_losses must return [rows, length] losses"
        assert not losses[self.captions == PADDING].any(), "compute_token_losses must be zero at padding"
        for row, item_index in enumerate(ITEM_INDICES):
            encoding = self._encode_items(self.decoder, [item_index])
            single = self.decoder.compute_token_losses(encoding, self.captions[row, None], torch.tensor([0]))
            _assert_close(single.losses[0], losses[row], "a caption's losses depend on the other items of its batch")

    @torch.no_grad()
    def check_decoding(self) -> None:
        expected = self._compute_losses(self.decoder)
        encoding = self._encode_items(self.decoder, ALL_ITEMS)
        cache = self._allocate_cache(encoding)
        _assert_close(self._decode_losses(cache, encoding), expected, "decode_step differs from teacher forcing")
        _assert_close(self._decode_losses(cache, encoding), expected, "prefill_cache does not reset a used cache")

    def check_decoding_gradients(self) -> None:
        expected = self._compute_gradients(self._compute_losses(self.decoder))
        encoding = self._encode_items(self.decoder, ALL_ITEMS)
        losses = self._decode_losses(self._allocate_cache(encoding), encoding)
        assert losses.requires_grad, "decode_step must be differentiable"
        _assert_close(self._compute_gradients(losses), expected, "decode_step's gradient differs from teacher forcing")

    def check_training_step(self) -> None:
        """Check that training mode and bf16 give each parameter a gradient, as distributed training requires."""
        with forward_context(self.decoder.train(), "bf16"):
            loss = self._compute_losses(self.decoder).sum()
        loss.backward()
        self.decoder.eval()
        for name, parameter in self.decoder.named_parameters():
            if parameter.requires_grad:
                assert parameter.grad is not None, f"the parameter {name} gets no gradient"
                assert parameter.grad.isfinite().all(), f"the gradient of {name} is not finite"

    @torch.no_grad()
    def check_stored_state(self) -> None:
        """Check the way in which a model directory is loaded: built on the meta device, then assigned its state."""
        with torch.device("meta"):
            restored = self._build_decoder()
        restored.load_trainable_state(self.decoder.get_trainable_state(), assign=True)
        for name, tensor in [*restored.named_parameters(), *restored.named_buffers()]:
            assert not tensor.is_meta, f"load_trainable_state does not restore {name}"
        _assert_close(
            self._compute_losses(restored), self._compute_losses(self.decoder), "the restored decoder differs"
        )

    @torch.no_grad()
    def check_attention_weights(self) -> None:
        caption = self.captions[:1]
        weights = self.decoder.compute_attention_weights(self._encode_items(self.decoder, [1]), caption)
        expected_shape = (*caption.shape, sum(map(len, self.items[1])))
        assert weights.shape == expected_shape, f"the attention weights are {weights.shape}, not {expected_shape}"
        _assert_close(weights.sum(2), torch.ones(caption.shape), "the attention weights do not sum to 1")

    def _build_decoder(self) -> Decoder:
        return build_decoder(self.settings, self.feature_dims, VOCABULARY_SIZE, SPECIAL_IDS).eval()

    def _encode_items(self, decoder: Decoder, item_indices: Sequence[int]) -> Encoding:
        items = [self.items[index] for index in item_indices]
        return decoder.encode_features(collate_features(items, decoder.device))

    def _compute_losses(self, decoder: Decoder) -> Tensor:
        encoding = self._encode_items(decoder, ALL_ITEMS)
        return decoder.compute_token_losses(encoding, self.captions, self.item_indices).losses

    def _compute_gradients(self, losses: Tensor) -> tuple[Tensor, ...]:
        return torch.autograd.grad(losses.sum(), self.parameters, materialize_grads=True)

    def _allocate_cache(self, encoding: Encoding) -> Cache:
        return self.decoder.allocate_cache(encoding, max_rows=2 * len(ALL_ITEMS), max_steps=self.captions.shape[1])

    def _decode_losses(self, cache: Cache, encoding: Encoding) -> Tensor:
        """Compute the token losses of `CAPTIONS` step by step, with the row operations of the searches."""
        self.decoder.prefill_cache(cache, encoding)
        first_position, *later_positions = torch.arange(self.captions.shape[1]).split(1)
        start_tokens = torch.full((len(ALL_ITEMS),), SPECIAL_IDS.start)
        step_logits = [self.decoder.decode_step(cache, start_tokens, first_position)[self.item_indices]]
        cache.reorder_rows(torch.tensor([[0, 0], [1, 1], [2, 2]]))
        cache.select_rows(torch.tensor([0, 1, 5]))
        caption_indices = torch.arange(len(CAPTIONS))  # of the cache's rows
        swapped_rows = torch.tensor([1, 0, 2])
        for position in later_positions:
            previous_tokens = self.captions[caption_indices, position - 1]
            logits = self.decoder.decode_step(cache, previous_tokens, position)
            step_logits.append(logits[caption_indices.argsort()])
            cache.select_rows(swapped_rows)
            caption_indices = caption_indices[swapped_rows]
        all_logits = torch.stack(step_logits, 2)  # [rows, vocabulary, length]
        return torch.nn.functional.cross_entropy(all_logits, self.captions, ignore_index=PADDING, reduction="none")


def _assert_close(actual: Any, expected: Any, message: str) -> None:
    torch.testing.assert_close(
        actual, expected, atol=TOLERANCE, rtol=TOLERANCE, msg=lambda detail: f"{message}: {detail}"
    )
