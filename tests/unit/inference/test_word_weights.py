"""The attention weights that the report shows, checked against gradients."""

import numpy as np
import pytest
import torch
from studies import SMALL_MODELS

from capmake.config.models import get_decoder_config_class
from capmake.inference.attention_maps import compute_word_weights
from capmake.models import build_decoder
from capmake.models.features import collate_features
from capmake.text.vocabulary import START_ID, WordTokenizer


@pytest.mark.parametrize("architecture", ["attention_lstm", "transformer"])
def test_word_weights_equal_gradient_of_attended_vector(architecture):
    """The attended vector is linear in the values, so a token's weight is the gradient with respect to its value."""
    torch.manual_seed(0)
    decoder = build_decoder(get_decoder_config_class(architecture)(**SMALL_MODELS[architecture]), [6], 4).eval()
    features = collate_features([[np.random.default_rng(0).normal(size=(5, 6))]], torch.device("cpu"))
    cache = decoder.create_cache(decoder.encode_features(features), max_rows=1, max_steps=2)
    decoder.decode_step(cache, torch.tensor([START_ID]), torch.tensor([0]))
    if architecture == "attention_lstm":
        projection = decoder.from_attended
        buffer = cache.values
    else:
        projection = decoder.layers[0].cross_attention.output
        buffer = cache.layers[0].cross_values
    values = buffer.value.detach().requires_grad_()  # so that only the second step contributes to its gradient
    buffer.write_rows(values)
    attended = []
    with projection.register_forward_pre_hook(lambda _, arguments: attended.append(arguments[0])):
        decoder.decode_step(cache, torch.tensor([3]), torch.tensor([1]))
    (gradient,) = torch.autograd.grad(attended[0].sum(), values)
    _, (word, weights) = compute_word_weights(decoder, features, WordTokenizer("ab"), "b a")
    assert word == "a"
    np.testing.assert_allclose(weights, gradient.movedim(-2, 0).flatten(1).mean(1), atol=1e-6)
