"""Tiny decoders, and an independent implementation of their equations for one item and one caption, as the oracle."""

import itertools
import math

import numpy as np
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector

from capmake.config.models import AttentionLSTMConfig, LSTMConfig, TransformerConfig
from capmake.models import build_decoder
from capmake.models.ensemble import EnsembleDecoder
from capmake.models.features import collate_features
from capmake.text.tokenizer import PADDING
from capmake.text.vocabulary import END_ID, START_ID, WordTokenizer

VOCABULARY = WordTokenizer(["a", "b"])
MAX_WORDS = 3
HIDDEN_DIM = 6
LAYER_COUNT = 2
ARCHITECTURES = {
    "lstm": LSTMConfig(embedding=5, hidden=HIDDEN_DIM, layers=LAYER_COUNT),
    "attention_lstm": AttentionLSTMConfig(embedding=5, hidden=HIDDEN_DIM, attention=7),
    "transformer": TransformerConfig(
        hidden=HIDDEN_DIM, feedforward=7, heads=2, layers=LAYER_COUNT, encoder_layers=LAYER_COUNT
    ),
}
ENSEMBLE_WEIGHTS = [0.5, 0.2, 0.3]
MODEL_NAMES = [*ARCHITECTURES, "ensemble"]

TORCH_ENCODER_LAYER = nn.TransformerEncoderLayer(HIDDEN_DIM, 2, 7, dropout=0, norm_first=True)
TORCH_DECODER_LAYER = nn.TransformerDecoderLayer(HIDDEN_DIM, 2, 7, dropout=0, norm_first=True)
# From a submodule's name in PyTorch's layer to its name in capmake's.
COMMON_NAMES = {"norm1": "norm", "self_attn": "attention", "linear1": "feedforward.1", "linear2": "feedforward.4"}
ENCODER_NAMES = COMMON_NAMES | {"norm2": "feedforward.0"}
DECODER_NAMES = COMMON_NAMES | {"norm2": "cross_norm", "norm3": "feedforward.0", "multihead_attn": "cross_attention"}


def create_model(model_name, seed=0, **overrides):
    """Create a decoder in evaluation mode, with weights large enough that every term matters."""
    if model_name == "ensemble":
        members = [create_model(name, seed) for name in ARCHITECTURES]
        return EnsembleDecoder(members, ENSEMBLE_WEIGHTS, [[0, 1]] * len(members)).eval()
    torch.manual_seed(seed)
    model = build_decoder(ARCHITECTURES[model_name].model_copy(update=overrides), [4, 3], len(VOCABULARY))
    for name, tensor in model.state_dict().items():
        if not name.endswith(("running_var", "num_batches_tracked")):
            mean = 1 if "norm.weight" in name else 0
            tensor.normal_(mean, 0.7)
    return model.eval()


def create_items(item_count):
    """Create the features of two encoders, each with a varying token count."""
    rng = np.random.default_rng(0)
    items = []
    for index in range(item_count):
        items.append([rng.normal(0, 2, (1 + index % 2, 4)), rng.normal(0, 2, (1 + index % 3, 3))])
    return items


def encode_items(model, items):
    return model.encode_features(collate_features(items, model.device))


def list_all_captions():
    """List every token sequence that ends in the end token or reaches `MAX_WORDS`."""
    captions = []
    for length in range(MAX_WORDS + 1):
        for words in itertools.product([1, 2, 3], repeat=length):
            captions.append((*words, END_ID)[:MAX_WORDS])
    return captions


def pad_captions(captions):
    return torch.tensor([[*caption] + [PADDING] * (MAX_WORDS - len(caption)) for caption in captions])


def remove_padding(tokens):
    return [tuple(row[row != PADDING].tolist()) for row in tokens]


def compute_gradient(value, model):
    return parameters_to_vector(torch.autograd.grad(value, list(model.parameters())))


def compute_reference_score(model, item, caption):
    """Compute the log-probability of `caption`."""
    log_probabilities = compute_reference_log_probabilities(model, item, caption)
    return log_probabilities[range(len(caption)), list(caption)].sum()


def compute_reference_log_probabilities(model, item, caption):
    """Compute the [tokens, vocabulary] log-probabilities of each position, in evaluation mode."""
    if isinstance(model, EnsembleDecoder):
        probabilities = 0
        for member, weight in zip(model.members, ENSEMBLE_WEIGHTS, strict=True):
            probabilities += weight * compute_reference_log_probabilities(member, item, caption).exp()
        return probabilities.log()
    run_model = {
        "LSTMDecoder": _run_lstm,
        "AttentionLSTMDecoder": _run_attention_lstm,
        "TransformerDecoder": _run_transformer,
    }[type(model).__name__]
    weights = model.state_dict(keep_vars=True)
    features = [torch.tensor(array).float() for array in item]
    hidden_states = run_model(weights, features, [START_ID, *caption[:-1]])
    return _apply_linear(weights, "output", hidden_states).log_softmax(1)


def _apply_linear(weights, name, x):
    return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)


def _apply_layer_norm(weights, name, x):
    return nn.functional.layer_norm(x, [HIDDEN_DIM], weights[f"{name}.weight"], weights[f"{name}.bias"])


def _project_features(weights, features):
    sequences = []
    for index, tokens in enumerate(features):
        sequences.append(_apply_linear(weights, f"tokens.projections.{index}", tokens).relu())
    return torch.cat(sequences)


def _run_lstm(weights, features, token_ids):
    x = _apply_linear(weights, "project", torch.cat([tokens.mean(0) for tokens in features]))
    x = (x - weights["norm.running_mean"]) / (weights["norm.running_var"] + 1e-5).sqrt()
    x = x * weights["norm.weight"] + weights["norm.bias"]
    inputs = [x, *weights["embed.weight"][token_ids]]
    for index in range(LAYER_COUNT):
        prefix = f"layers.{index}"
        hidden = cell = torch.zeros(HIDDEN_DIM)
        outputs = []
        for x in inputs:
            input_term = weights[f"{prefix}.weight_ih_l0"] @ x + weights[f"{prefix}.bias_ih_l0"]
            hidden_term = weights[f"{prefix}.weight_hh_l0"] @ hidden + weights[f"{prefix}.bias_hh_l0"]
            input_gate, forget_gate, candidate, output_gate = (input_term + hidden_term).chunk(4)
            cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
            hidden = output_gate.sigmoid() * cell.tanh()
            outputs.append(hidden)
        inputs = outputs
    return torch.stack(inputs[1:])


def _run_attention_lstm(weights, features, token_ids):
    values = _project_features(weights, features)
    hidden = cell = torch.zeros(HIDDEN_DIM)
    outputs = []
    for x in weights["embed.0.weight"][token_ids].relu():
        sums = _apply_linear(weights, "key", values) + _apply_linear(weights, "query", hidden)
        attended = (sums.tanh() @ weights["relevance.weight"][0]).softmax(0) @ values
        preactivations = _apply_linear(weights, "from_word", x) + _apply_linear(weights, "from_hidden", hidden)
        input_gate, forget_gate, output_gate, first_half, second_half = preactivations.chunk(5)
        first_attended, second_attended = _apply_linear(weights, "from_attended", attended).chunk(2)
        candidate = torch.maximum(first_half + first_attended, second_half + second_attended)
        cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate
        hidden = output_gate.sigmoid() * cell.tanh()
        outputs.append(hidden)
    return torch.stack(outputs)


def _run_transformer(weights, features, token_ids):
    """Run PyTorch's pre-norm layers with the model's weights."""
    memory = _project_features(weights, features)
    for index in range(LAYER_COUNT):
        memory = _call_torch_layer(TORCH_ENCODER_LAYER, weights, f"encoder.{index}", ENCODER_NAMES, memory)
    memory = _apply_layer_norm(weights, "encoder_norm", memory)
    x = weights["embed.weight"][token_ids] * HIDDEN_DIM**0.5 + _compute_sinusoids(len(token_ids))
    causal_mask = nn.Transformer.generate_square_subsequent_mask(len(token_ids))
    for index in range(LAYER_COUNT):
        x = _call_torch_layer(TORCH_DECODER_LAYER, weights, f"layers.{index}", DECODER_NAMES, x, memory, causal_mask)
    return _apply_layer_norm(weights, "norm", x)


def _compute_sinusoids(length):
    rows = []
    for position in range(length):
        row = []
        for index in range(0, HIDDEN_DIM, 2):
            angle = position / 10_000 ** (index / HIDDEN_DIM)
            row += [math.sin(angle), math.cos(angle)]
        rows.append(row)
    return torch.tensor(rows)


def _call_torch_layer(layer, weights, prefix, names, *inputs):
    parameters = {}
    for (torch_name, name), suffix in itertools.product(names.items(), ("weight", "bias")):
        if torch_name.endswith("attn"):
            projections = [weights[f"{prefix}.{name}.{role}.{suffix}"] for role in ("query", "key", "value")]
            parameters[f"{torch_name}.in_proj_{suffix}"] = torch.cat(projections)
            parameters[f"{torch_name}.out_proj.{suffix}"] = weights[f"{prefix}.{name}.output.{suffix}"]
        else:
            parameters[f"{torch_name}.{suffix}"] = weights[f"{prefix}.{name}.{suffix}"]
    return torch.func.functional_call(layer, parameters, inputs, strict=True)
