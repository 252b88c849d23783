"""The tuned modules that `forward_context` installs, against PyTorch's."""

import copy
import runpy

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_sequence

from capmake.backends.context import forward_context
from capmake.backends.cpu import matmul
from capmake.backends.optimizations import Optimization, is_active


def create_lstm_inputs(layout):
    if layout == "single_step":
        return torch.randn(1, 3, 4)
    if layout == "padded":
        return torch.randn(2, 3, 4)
    lengths = {"sorted": [4, 2, 1], "unsorted": [2, 4, 1]}[layout]
    return pack_sequence([torch.randn(length, 4) for length in lengths], enforce_sorted=layout == "sorted")


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("layout", ["single_step", "padded", "sorted", "unsorted"])
@pytest.mark.parametrize("options", [{}, {"num_layers": 2}, {"bidirectional": True}, {"bias": False}], ids=str)
def test_tuned_lstm_matches_pytorch_outputs_and_final_state(layout, options):
    torch.manual_seed(0)
    reference = nn.LSTM(4, 5, **options)
    tuned = copy.deepcopy(reference)
    inputs = create_lstm_inputs(layout)
    _, nonzero_state = reference(inputs)
    for state in (None, nonzero_state):
        expected_outputs, expected_state = reference(inputs, state)
        with forward_context(tuned, "fp32"):
            outputs, final_state = tuned(inputs, state)
        torch.testing.assert_close(outputs.data, expected_outputs.data)
        torch.testing.assert_close(final_state, expected_state)


def test_model_outside_forward_context_behaves_as_pytorch():
    reference = nn.Sequential(nn.Embedding(3, 4), nn.Linear(4, 4), nn.Tanh(), nn.Dropout())
    tuned = copy.deepcopy(reference)
    with forward_context(tuned, "fp32"):
        assert all(map(is_active, Optimization))
    outputs = []
    for model in (reference, tuned):
        torch.manual_seed(0)
        outputs.append(model(torch.arange(3)))
    assert torch.equal(*outputs)
    assert list(tuned.state_dict()) == list(reference.state_dict())


def test_missing_private_onednn_operator_is_detected(monkeypatch):
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    assert not runpy.run_path(matmul.__file__)["HAS_ONEDNN_LINEAR"]
