"""The objectives' losses and gradients, against the reference equations."""

import numpy as np
import pytest
import torch
from equations import (
    ARCHITECTURES,
    MAX_WORDS,
    VOCABULARY,
    compute_gradient,
    compute_reference_log_probabilities,
    compute_reference_score,
    create_items,
    create_model,
    encode_items,
    list_all_captions,
    pad_captions,
    remove_padding,
)

from capmake.backends.context import forward_context
from capmake.backends.optimizations import Optimization, disable_optimizations
from capmake.decoding.stepwise import decode_greedily, sample_sequences
from capmake.models.features import collate_features
from capmake.text.tokenizer import END_WORD
from capmake.text.vocabulary import END_ID
from capmake.training.batches import Batch
from capmake.training.objectives import CrossEntropy, PolicyGradient

ITEMS = create_items(3)
CAPTIONS = [(2, END_ID), (3, 1, 2), (END_ID,), (1, 1, END_ID), (3, END_ID)]
ITEM_INDICES = [0, 0, 1, 2, 2]
POLICY_SETTINGS = [("scst", 1), ("scst", 2), ("leave_one_out", 4), ("reinforce", 2)]


def run_objective(objective, model, items=ITEMS, precision="fp32"):
    """Run `objective` on `items`, of which the first three have `CAPTIONS` as references."""
    features = collate_features(items, model.device)
    batch = Batch(np.arange(len(items)), features, pad_captions(CAPTIONS), torch.tensor(ITEM_INDICES))
    with forward_context(model, precision):
        return objective(model, batch)


def compute_reference_losses(model, label_smoothing=0):
    """Compute each caption's token losses against smoothed targets."""
    losses = []
    for item_index, caption in zip(ITEM_INDICES, CAPTIONS, strict=True):
        targets = (1 - label_smoothing) * torch.eye(4)[list(caption)] + label_smoothing / 4
        log_probabilities = compute_reference_log_probabilities(model, ITEMS[item_index], caption)
        losses.append(-(targets * log_probabilities).sum(1))
    return losses


def assert_same_loss(actual, expected, model):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(compute_gradient(actual, model), compute_gradient(expected, model), atol=1e-4, rtol=1e-4)


def compute_toy_rewards(_, captions):
    rewards = []
    for words in captions:
        rewards.append(0.7 * words.count("a") - 0.3 * words.count("b") + words.count(END_WORD))
    return np.array(rewards)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("label_smoothing", [0, 0.1])
def test_cross_entropy_is_mean_over_unpadded_tokens(architecture, label_smoothing):
    model = create_model(architecture)
    output = run_objective(CrossEntropy(label_smoothing), model)
    assert_same_loss(output.loss, torch.cat(compute_reference_losses(model, label_smoothing)).mean(), model)


@pytest.mark.parametrize(("fraction", "kept_count"), [(0.2, 4), (0.4, 3), (0.8, 1), (0.99, 1)])
def test_drop_worst_keeps_captions_with_lowest_mean_loss(fraction, kept_count):
    model = create_model("attention_lstm")
    token_losses = compute_reference_losses(model, 0.1)
    mean_losses = torch.stack([losses.mean() for losses in token_losses])
    summed_losses = torch.stack([losses.sum() for losses in token_losses])
    order = mean_losses.argsort().tolist()
    assert order != summed_losses.argsort().tolist()
    output = run_objective(CrossEntropy(0.1, fraction), model)
    assert_same_loss(output.loss, mean_losses[order[:kept_count]].mean(), model)
    assert output.ranking.dropped_mask.nonzero()[:, 0].tolist() == sorted(order[kept_count:])


def test_frequency_aware_weights_follow_running_prediction_counts():
    model = create_model("transformer")
    initial_counts = torch.tensor([0, 5, 1, 0])
    expected_counts = initial_counts.clone()
    for item_index, caption in zip(ITEM_INDICES, CAPTIONS, strict=True):
        for token_id in compute_reference_log_probabilities(model, ITEMS[item_index], caption).argmax(1):
            if token_id != END_ID:
                expected_counts[token_id] += 1
    weights = 1 - expected_counts / expected_counts.max()
    target_weights = (weights / weights.mean())[np.concatenate(CAPTIONS)]
    prediction_counts = initial_counts.clone()
    output = run_objective(CrossEntropy(prediction_counts=prediction_counts), model)
    assert prediction_counts.tolist() == expected_counts.tolist() != initial_counts.tolist()
    assert_same_loss(output.loss, (target_weights * torch.cat(compute_reference_losses(model))).mean(), model)


@pytest.mark.usefixtures("backend")
def test_tied_weights_get_embedding_and_output_gradients():
    model = create_model("transformer", tied=True)
    output = run_objective(CrossEntropy(), model)
    assert_same_loss(output.loss, torch.cat(compute_reference_losses(model)).mean(), model)


@pytest.mark.parametrize(("method", "sample_count"), POLICY_SETTINGS)
def test_policy_gradient_estimates_gradient_of_expected_reward(method, sample_count):
    model = create_model("lstm")
    captions = list_all_captions()
    probabilities = torch.stack([compute_reference_score(model, ITEMS[0], caption) for caption in captions]).exp()
    words = VOCABULARY.decode(pad_captions(captions).numpy(), keep_end=True)
    rewards = torch.tensor(compute_toy_rewards(None, words)).float()
    mean_length = probabilities.detach() @ torch.tensor(list(map(len, captions))).float()
    expected = compute_gradient(-(probabilities @ rewards) / mean_length, model)

    objective = PolicyGradient(method, compute_toy_rewards, VOCABULARY, MAX_WORDS, sample_count)
    output = run_objective(objective, model, [ITEMS[0]] * 50_000)
    assert (compute_gradient(output.loss, model) - expected).norm() < 0.05 * expected.norm()


def compute_item_rewards(item_rows, captions):
    return compute_toy_rewards(None, captions) * (1 + np.asarray(item_rows))


def compute_caption_reward(item_index, caption):
    words = [VOCABULARY.words[token_id] for token_id in caption]
    return compute_item_rewards([item_index], [words])[0]


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(("method", "sample_count"), POLICY_SETTINGS)
def test_policy_gradient_weights_tokens_through_end_token_by_advantage(architecture, method, sample_count):
    model = create_model(architecture)
    items = create_items(8)
    torch.manual_seed(1)
    with forward_context(model, "fp32"):
        samples = remove_padding(sample_sequences(model, encode_items(model, items), sample_count, MAX_WORDS).tokens)
        greedy_captions = remove_padding(decode_greedily(model, encode_items(model, items), MAX_WORDS))
    assert len(set(map(len, samples))) > 1
    total_loss = 0
    zero_advantage_count = 0
    for row, caption in enumerate(samples):
        item_index = row // sample_count
        first_row = item_index * sample_count
        other_samples = samples[first_row:row] + samples[row + 1 : first_row + sample_count]
        baselines = {"scst": [greedy_captions[item_index]], "leave_one_out": other_samples, "reinforce": []}[method]
        advantage = compute_caption_reward(item_index, caption)
        for baseline in baselines:
            advantage -= compute_caption_reward(item_index, baseline) / len(baselines)
        total_loss -= advantage * compute_reference_score(model, items[item_index], caption)
        if advantage == pytest.approx(0):
            zero_advantage_count += 1

    torch.manual_seed(1)
    objective = PolicyGradient(method, compute_item_rewards, VOCABULARY, MAX_WORDS, sample_count)
    output = run_objective(objective, model, items)
    assert_same_loss(output.loss, total_loss / sum(map(len, samples)), model)
    assert output.metrics["zero_advantage"] == pytest.approx(zero_advantage_count / len(samples))


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(
    "objective", [CrossEntropy(0.1), PolicyGradient("scst", compute_toy_rewards, VOCABULARY, MAX_WORDS, 50)]
)
def test_bf16_gradient_is_close_to_fp32_gradient(architecture, objective):
    model = create_model(architecture)
    gradients = {}
    for precision in ("fp32", "bf16"):
        torch.manual_seed(0)
        gradients[precision] = compute_gradient(run_objective(objective, model, precision=precision).loss, model)
    assert 1e-4 < (gradients["bf16"] - gradients["fp32"]).norm() / gradients["fp32"].norm() < 0.2


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("optimization", Optimization)
def test_disabling_one_optimization_preserves_loss_and_gradient(architecture, optimization):
    model = create_model(architecture)
    objective = PolicyGradient("scst", compute_toy_rewards, VOCABULARY, MAX_WORDS, 4, xe_weight=0.5)
    losses = []
    for disabled in ([], [optimization]):
        torch.manual_seed(0)
        with pytest.MonkeyPatch.context() as patch, disable_optimizations(disabled):
            patch.setattr(torch, "rand", lambda count, device: torch.full((count,), 0.6))  # independent of row counts
            losses.append(run_objective(objective, model).loss)
    assert_same_loss(*losses, model)


@pytest.mark.usefixtures("backend")
def test_xe_weight_adds_cross_entropy_to_policy_gradient():
    model = create_model("attention_lstm")
    losses = []
    for xe_weight in (0, 0.3):
        torch.manual_seed(0)
        objective = PolicyGradient("scst", compute_toy_rewards, VOCABULARY, MAX_WORDS, 2, xe_weight)
        losses.append(run_objective(objective, model).loss)
    assert_same_loss(losses[1] - losses[0], 0.3 * torch.cat(compute_reference_losses(model)).mean(), model)


def test_leave_one_out_with_equal_rewards_has_zero_advantage():
    objective = PolicyGradient("leave_one_out", lambda rows, _: np.full(len(rows), 0.1), VOCABULARY, MAX_WORDS, 7)
    output = run_objective(objective, create_model("lstm"))
    assert output.metrics == pytest.approx({"reward": 0.1, "zero_advantage": 1})


def test_scst_applies_dropout_to_samples_but_not_to_baseline():
    model = create_model("lstm").train()
    modes = set()
    model.dropout.register_forward_hook(lambda module, *_: modes.add((module.training, torch.is_grad_enabled())))
    run_objective(PolicyGradient("scst", compute_toy_rewards, VOCABULARY, MAX_WORDS), model)
    assert modes == {(False, False), (True, True)}
    assert model.training
