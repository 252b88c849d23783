"""The decoders and their ensemble, against the reference equations and the decoder contract."""

import numpy as np
import pytest
import torch
from equations import (
    ARCHITECTURES,
    MODEL_NAMES,
    compute_gradient,
    compute_reference_log_probabilities,
    create_items,
    create_model,
    encode_items,
    pad_captions,
)
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.nn.utils import parameters_to_vector

from capmake.backends.context import forward_context
from capmake.config.models import AttentionLSTMConfig, LSTMConfig, TransformerConfig
from capmake.models import build_decoder
from capmake.text.tokenizer import PADDING
from capmake.text.vocabulary import END_ID, START_ID

FIRST_POSITION = torch.tensor([0])
WORD_IDS = st.integers(1, 3)
CAPTIONS = st.lists(WORD_IDS, max_size=3).map(lambda words: (*words, END_ID)[:3])
# Pairs of item index and caption, sorted by item. An item may have several captions or none.
BATCHES = st.lists(st.tuples(st.integers(0, 4), CAPTIONS), min_size=1, max_size=7).map(
    lambda rows: sorted(rows, key=lambda row: row[0])
)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=2e-4)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("model_name", MODEL_NAMES)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=20)
@given(batch=BATCHES)
def test_teacher_forcing_on_padded_batch_matches_reference(model_name, batch):
    model = create_model(model_name)
    items = create_items(5)
    item_indices, captions = zip(*batch, strict=True)
    expected = torch.cat([compute_reference_log_probabilities(model, items[index], words) for index, words in batch])
    with forward_context(model, "fp32"):
        logits = model.compute_logits(encode_items(model, items), pad_captions(captions), torch.tensor(item_indices))
    actual = logits.log_softmax(1)
    assert_close(actual, expected)
    assert_close(compute_gradient(actual[:, 2].mean(), model), compute_gradient(expected[:, 2].mean(), model))


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_token_losses_are_padded_with_zeros(model_name):
    model = create_model(model_name)
    items = create_items(2)
    captions = pad_captions([(END_ID,), (3, 1, 2)])
    actual = model.compute_token_losses(encode_items(model, items), captions, torch.arange(2), return_predictions=True)
    assert actual.losses.shape == actual.predictions.shape == captions.shape
    assert not actual.losses[captions == PADDING].any()
    expected = compute_reference_log_probabilities(model, items[1], (3, 1, 2))
    assert_close(actual.losses[1], -expected[[0, 1, 2], [3, 1, 2]])
    assert torch.equal(actual.predictions[1], expected.argmax(1))


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("model_name", MODEL_NAMES)
@pytest.mark.parametrize("with_gradients", [False, True])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=5)
@given(data=st.data())
def test_decode_step_after_row_selection_matches_reference(model_name, with_gradients, data):
    model = create_model(model_name)
    items = create_items(5)
    rows = [(item_index, ()) for item_index in range(5)]
    step_logits = []
    decoded_rows = []
    with torch.set_grad_enabled(with_gradients), forward_context(model, "fp32"):
        cache = model.create_cache(encode_items(model, items), max_rows=6, max_steps=5)
        for position in torch.arange(4).split(1):
            previous_tokens = torch.tensor([(START_ID, *words)[-1] for _, words in rows])
            step_logits.append(model.decode_step(cache, previous_tokens, position))
            decoded_rows += rows
            kept_rows = data.draw(st.lists(st.integers(0, len(rows) - 1), min_size=1, max_size=6))
            kept_rows.sort(key=lambda row: rows[row][0])
            cache.select_rows(torch.tensor(kept_rows))
            rows = [(rows[row][0], (*rows[row][1], data.draw(WORD_IDS))) for row in kept_rows]
    expected_rows = []
    for item_index, words in decoded_rows:
        expected_rows.append(compute_reference_log_probabilities(model, items[item_index], (*words, END_ID))[-1])
    actual = torch.cat(step_logits).log_softmax(1)
    expected = torch.stack(expected_rows)
    assert_close(actual, expected)
    if with_gradients:
        assert_close(compute_gradient(actual[:, 2].mean(), model), compute_gradient(expected[:, 2].mean(), model))


@torch.no_grad()
def decode_with_reordering(model, cache, encoding):
    model.prefill_cache(cache, encoding)
    cache.reorder_rows(torch.tensor([[0, 0], [1, 1]]))
    for position in torch.arange(3).split(1):
        logits = model.decode_step(cache, torch.tensor([2, 3, 1, 2]), position)
        cache.reorder_rows(torch.tensor([[1, 0], [3, 3]]))
    return logits


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_cache_reused_for_other_items_keeps_addresses_and_no_state(architecture):
    model = create_model(architecture)
    first_encoding = encode_items(model, create_items(2))
    second_encoding = encode_items(model, create_items(8)[6:])  # the same shapes
    cache = model.allocate_cache(first_encoding, max_rows=4, max_steps=3)
    buffers = [*cache._row_buffers, *cache._item_buffers]
    addresses = [buffer.value.data_ptr() for buffer in buffers]
    first_logits = decode_with_reordering(model, cache, first_encoding)
    second_logits = decode_with_reordering(model, cache, second_encoding)
    assert [buffer.value.data_ptr() for buffer in buffers] == addresses
    new_cache = model.allocate_cache(second_encoding, max_rows=4, max_steps=3)
    assert torch.equal(second_logits, decode_with_reordering(model, new_cache, second_encoding))
    assert not torch.allclose(first_logits, second_logits)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_decode_step_applies_same_dropout_as_teacher_forcing(architecture):
    row_count = 20_000
    model = create_model(architecture)
    item_indices = torch.zeros(row_count, dtype=torch.long)
    with forward_context(model, "fp32"):
        encoding = encode_items(model, create_items(1))
        forced_logits = model.train().compute_logits(encoding, torch.full((row_count, 1), END_ID), item_indices)
        cache = model.create_cache(encoding, row_count, max_steps=1)
        cache.select_rows(item_indices)
        step_logits = model.decode_step(cache, torch.full((row_count,), START_ID), FIRST_POSITION)
    assert forced_logits.std(0).min() > 0.02
    torch.testing.assert_close(torch.std_mean(step_logits, 0), torch.std_mean(forced_logits, 0), atol=0.03, rtol=0.05)


@pytest.mark.parametrize("architecture", ["attention_lstm", "transformer"])
@pytest.mark.parametrize("token_positions", [False, True])
def test_feature_token_order_matters_only_with_token_positions(architecture, token_positions):
    model = create_model(architecture, token_positions=token_positions)
    item = create_items(3)[2]
    reversed_item = [np.flip(tokens, 0) for tokens in item]
    cache = model.create_cache(encode_items(model, [item, reversed_item]), max_rows=2, max_steps=1)
    logits = model.decode_step(cache, torch.full((2,), START_ID), FIRST_POSITION)
    assert torch.allclose(*logits, atol=1e-5) != token_positions


def test_transformer_computes_each_feature_token_and_each_word_once():
    model = create_model("transformer")
    row_counts = []
    for module in (model.encoder[0].feedforward, model.layers[0].cross_attention.key, model.layers[0].attention.key):
        module.register_forward_hook(lambda _, inputs, __: row_counts.append(len(inputs[0])))
    cache = model.create_cache(encode_items(model, create_items(2)), max_rows=10, max_steps=3)
    cache.reorder_rows(torch.tensor([[0] * 5, [1] * 5]))
    for position, token_id in enumerate((START_ID, 2, 3)):
        model.decode_step(cache, torch.full((10,), token_id), torch.tensor([position]))
    assert row_counts == [6, 6, 10, 10, 10]


@pytest.mark.parametrize(
    ("architecture", "expected_embeddings"),
    [
        ("lstm", ["embed.weight", "output.weight"]),
        ("attention_lstm", ["embed.0.weight", "output.weight"]),
        ("transformer", ["embed.weight", "output.weight"]),
    ],
)
def test_parameter_groups_partition_parameters_in_registration_order(architecture, expected_embeddings):
    model = create_model(architecture)
    names = {parameter: name for name, parameter in model.named_parameters()}
    groups = model.get_parameter_groups()
    assert list(map(names.get, groups.parameters)) == list(names.values())
    assert list(map(names.get, groups.embeddings)) == expected_embeddings
    assert {parameter.dim() for parameter in groups.hidden_matrices} == {2}
    assert {parameter.dim() for parameter in groups.vectors} == {1}
    assert sorted(map(names.get, groups.embeddings + groups.hidden_matrices + groups.vectors)) == sorted(names.values())


def count_parameters(model_settings, feature_dims, vocabulary_size):
    with torch.device("meta"):
        model = build_decoder(model_settings, feature_dims, vocabulary_size)
    return len(parameters_to_vector(model.parameters()))


def test_default_models_have_published_parameter_counts():
    lstm_layers = 4 * 1024 * (512 + 1024 + 2) + 4 * 1024 * (1024 + 1024 + 2)
    assert (
        count_parameters(LSTMConfig(), [2048, 2048], 9956)
        == 4097 * 512 + 2 * 512 + 9956 * 512 + lstm_layers + 1025 * 9956
    )
    input_and_output = 2049 * 512 + 9488 * 512 + 513 * 9488
    attention = (513 + 512 + 1) * 512
    cell = (5 * 513 + 5 * 512 + 2 * 512) * 512
    assert count_parameters(AttentionLSTMConfig(), [2048], 9488) == input_and_output + attention + cell
    transformer_base = torch.nn.Transformer(batch_first=True, device="meta")
    transformer_layers = len(parameters_to_vector(transformer_base.parameters()))
    assert count_parameters(TransformerConfig(), [2048], 9488) == input_and_output + transformer_layers
