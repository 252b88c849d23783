"""`check_decoder` accepts the built-in decoders, and rejects each kind of violation."""

import pytest
import torch
from equations import ARCHITECTURES

from capmake.config.models import LanguageModelConfig
from capmake.models.contract import check_decoder
from capmake.models.lstm import LSTMDecoder
from capmake.models.transformer import TransformerDecoder

GPT2_SHAPE = {"hidden": 8, "layers": 1, "heads": 2, "feedforward": 8, "positions": 9}


@pytest.mark.parametrize(
    "settings", [*ARCHITECTURES.values(), LanguageModelConfig(shape=GPT2_SHAPE)], ids=[*ARCHITECTURES, "language_model"]
)
def test_builtin_decoder_passes(settings):
    check_decoder(settings)


def wrap_method(monkeypatch, owner, name, transform):
    """Apply `transform` to the method's instance and result."""
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda self, *arguments: transform(self, original(self, *arguments)))


@pytest.mark.parametrize(
    ("method", "transform", "message"),
    [
        ("shift_right", lambda _, tokens: tokens.index_fill(1, torch.tensor(0), 0), "decode_step differs"),
        ("decode_step", lambda _, logits: logits.detach(), "must be differentiable"),
        ("decode_step", lambda _, logits: (logits + logits.detach()) / 2, "gradient differs"),
        ("compute_logits", lambda _, logits: logits - logits.mean(0), "depend on the other items"),
        ("get_parameter_groups", lambda _, groups: groups._replace(vectors=[]), "must partition"),
        ("__init__", lambda self, _: self.register_buffer("table", torch.ones(1), False), "does not restore table"),
        (
            "__init__",
            lambda self, _: self.add_module("unused", torch.nn.Linear(1, 1)),
            "unused.weight gets no gradient",
        ),
    ],
)
def test_violation_is_named(monkeypatch, method, transform, message):
    wrap_method(monkeypatch, LSTMDecoder, method, transform)
    with pytest.raises(AssertionError, match=message):
        check_decoder(ARCHITECTURES["lstm"])


def test_unnormalized_attention_weights_are_rejected(monkeypatch):
    wrap_method(monkeypatch, TransformerDecoder, "compute_attention_weights", lambda _, weights: 2 * weights)
    with pytest.raises(AssertionError, match="do not sum to 1"):
        check_decoder(ARCHITECTURES["transformer"])
