"""Test the synthetic inputs of the benchmarks."""

import numpy as np
import pytest
import torch

from benchmarks import inputs
from capmake.config.models import AttentionLSTMConfig
from capmake.decoding.stepwise import sample_sequences
from capmake.models import build_decoder
from capmake.models.features import collate_features
from capmake.text.vocabulary import END_ID


@torch.no_grad()
def test_untrained_model_matches_mean_reference_length():
    torch.manual_seed(0)
    model = build_decoder(AttentionLSTMConfig(embedding=4, hidden=4, attention=4), [3], 100).eval()
    inputs.imitate_reference_distribution(model.tokens, model.output, END_ID)
    expected = np.mean([len(caption) for (caption,) in inputs.generate_captions(3000, 1)])
    for _ in range(2):
        encoding = model.encode_features(collate_features([[np.ones((2, 3))]], torch.device("cpu")))
        tokens = sample_sequences(model, encoding, 3000, 20).tokens
        assert (tokens > END_ID).sum() / 3000 == pytest.approx(expected, abs=0.4)
