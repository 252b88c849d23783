"""Training runs, from the first epoch to the run record."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from runs import SCST, call_after_step, load_last_weights
from safetensors.torch import load_file
from studies import SMALL_MODELS, write_csv

from capmake.backends import device
from capmake.data.splits import Split, load_training_splits
from capmake.errors import CapmakeError
from capmake.features.store import StoredFeatures, read_items
from capmake.stages.dropped import list_dropped
from capmake.stages.sweep import select_best_trial
from capmake.text.vocabulary import WordTokenizer
from capmake.training.batches import CaptionDataset
from capmake.training.muon import Muon
from capmake.utils.files import read_json


def test_xe_lowers_loss_and_scst_raises_reward(study_with_features, tmp_path):
    model = {"embedding": 16, "hidden": 32, "layers": 1, "dropout": 0}
    xe = study_with_features.train(tmp_path, model=model, epochs=20)
    assert xe.history[-1]["val_loss"] < xe.history[0]["val_loss"] - 0.5
    scst = study_with_features.train(
        tmp_path, **SCST | {"rate": 5e-3}, model=model, batch_size=48, start_epoch=4, epochs=60
    )
    assert [row["epoch"] for row in scst.history] == list(range(4, 65))
    assert scst.history[0]["cider_d"] == xe.history[3]["cider_d"]
    rewards = [row["train_reward"] for row in scst.trained_history]
    assert sum(rewards[-5:]) > 1.3 * sum(rewards[:5])
    assert {"train_loss", "val_loss", "val_reward"} < set(scst.history[-1])


def test_scst_starts_with_new_optimizer_and_configured_rate(study_with_features, tmp_path):
    before = load_last_weights(study_with_features.train(tmp_path, epochs=6))
    settings = SCST | {"rate": 1e-4, "start_epoch": 6, "epochs": 1, "steps_per_epoch": 1, "epsilon": 1e-14}
    after = load_last_weights(study_with_features.train(tmp_path, **settings))
    # Adam's first step moves every weight that has a gradient by exactly the rate.
    assert (after["output.bias"] - before["output.bias"]).abs().tolist() == pytest.approx(
        [1e-4] * len(after["output.bias"]), rel=0.05
    )


def test_clip_clamps_each_gradient_element(study_with_features, tmp_path, monkeypatch):
    captured_gradients = []
    call_after_step(
        monkeypatch, 1, lambda parameters: captured_gradients.extend(p.grad.abs().flatten() for p in parameters)
    )
    study_with_features.train(tmp_path, clip=0.01, epochs=1)
    assert torch.cat(captured_gradients).max() == pytest.approx(0.01)
    assert (torch.cat(captured_gradients) > 0.00999).sum() > 1


def test_last_batch_of_one_row_gives_finite_weights(study_with_features, tmp_path):
    weights = load_last_weights(study_with_features.train(tmp_path, batch_size=47, epochs=1))  # of 48 captions
    assert all(tensor.isfinite().all() for tensor in weights.values())


@pytest.mark.parametrize(
    ("settings", "step", "when"), [({}, 7, "step 2 of"), (SCST, 7, "step 2 of"), ({}, 12, "validation")]
)
def test_nan_loss_stops_run_and_keeps_last_finite_epoch(
    study_with_features, tmp_path, monkeypatch, settings, step, when
):
    if settings:
        study_with_features.train(tmp_path, epochs=1)
    existing_paths = set(tmp_path.glob("runs/*/epoch-*"))
    call_after_step(monkeypatch, step, lambda parameters: parameters[-1].data.fill_(torch.nan))
    with pytest.raises(CapmakeError, match=f"became nan .*{when}"):
        study_with_features.train(tmp_path, **settings)
    latest_path = max(set(tmp_path.glob("runs/*/epoch-*")) - existing_paths)
    assert latest_path.stem == ("epoch-002" if settings else "epoch-001")
    assert all(tensor.isfinite().all() for tensor in load_file(latest_path).values())


@pytest.mark.parametrize(
    ("has_bf16", "requested", "expected"),
    [(True, "auto", "bf16"), (False, "auto", "fp32"), (True, "fp32", "fp32"), (False, "bf16", "bf16")],
)
def test_precision_defaults_to_hardware_and_is_recorded(
    study_with_features, tmp_path, monkeypatch, has_bf16, requested, expected
):
    explicit_record = study_with_features.train(tmp_path / "named", precision=expected, epochs=1)
    monkeypatch.setattr(device, "has_bf16", lambda _: has_bf16)
    record = study_with_features.train(tmp_path, precision=requested, epochs=1)
    assert record.history[0]["precision"] == expected
    torch.testing.assert_close(load_last_weights(record), load_last_weights(explicit_record), rtol=0, atol=0)
    other = study_with_features.train(tmp_path, precision="fp32" if expected == "bf16" else "bf16", epochs=1)
    assert record.history[0]["train_loss"] != other.history[0]["train_loss"]


def test_sweep_selects_trial_with_best_validation_epoch(study_with_features, tmp_path):
    trials = {
        rate: study_with_features.train(tmp_path, name=f"trial{n}", rate=rate, epochs=8)
        for n, rate in enumerate((1e-6, 0.02, 1e-5))
    }
    select_best_trial([tmp_path / f"trial{n}.json" for n in range(3)], "rate", tmp_path / "sweep.json")
    sweep = read_json(tmp_path / "sweep.json")
    assert sweep["value"] == 0.02
    assert sweep["arms"][1]["score"] == max(row["cider_d"] for row in trials[0.02].history)


@pytest.mark.parametrize("objective", ["scst", "leave_one_out", "reinforce"])
@pytest.mark.parametrize("architecture", SMALL_MODELS)
def test_policy_gradient_updates_all_weights_of_each_architecture(
    study_with_features, tmp_path, architecture, objective
):
    model = SMALL_MODELS[architecture]
    xe = study_with_features.train(tmp_path, model=model, captions_per_item=2, batch_size=4, label_smoothing=0.1)
    assert xe.history[1]["val_loss"] < xe.history[0]["val_loss"]
    tuned = study_with_features.train(
        tmp_path, **SCST | {"objective": objective}, model=model, samples=3, epochs=1, start_epoch=2
    )
    before, after = load_last_weights(xe), load_last_weights(tuned)
    assert [key for key in before if torch.equal(before[key], after[key])] == []
    assert 0 <= tuned.history[-1]["train_zero_advantage"] < 1


@pytest.mark.parametrize("architecture", ["attention_lstm", "transformer"])
def test_accumulated_gradient_equals_large_batch_gradient(study_with_features, tmp_path, monkeypatch, architecture):
    model_config = (
        SMALL_MODELS[architecture] | {"dropout": 0} | ({"feature_dropout": 0} if architecture == "transformer" else {})
    )
    captured_gradients, settings = [], {"clip": 0, "epochs": 1, "precision": "fp32"}
    for batch_size, accumulate in ((12, 1), (4, 3)):
        with monkeypatch.context() as patch:
            call_after_step(
                patch,
                1,
                lambda parameters: captured_gradients.append(torch.cat([p.grad.flatten() for p in parameters])),
            )
            study_with_features.train(
                tmp_path, model=model_config, batch_size=batch_size, accumulate=accumulate, **settings
            )
    torch.testing.assert_close(*captured_gradients)


def test_output_bias_is_initialized_to_word_frequencies(study_with_features, tmp_path):
    record = study_with_features.train(tmp_path, model=SMALL_MODELS["attention_lstm"], rate=1e-9, epochs=1)
    probabilities = dict(
        zip(read_json(study_with_features.vocabulary), load_last_weights(record)["output.bias"].softmax(0), strict=True)
    )
    assert probabilities["wall"] / probabilities["this"] == pytest.approx((48 + 1) / (16 + 1))


def test_decay_and_warmup_schedules_match_formulas(study_with_features, tmp_path):
    decayed = study_with_features.train(tmp_path, rate=5e-4, rate_decay=0.8, epochs=7, steps_per_epoch=1)
    assert [row["rate"] for row in decayed.history] == pytest.approx([5e-4] * 3 + [4e-4] * 3 + [3.2e-4])
    warmed = study_with_features.train(
        tmp_path, rate=(512 * 15) ** -0.5, warmup_steps=15, epochs=4
    )  # an epoch has six steps
    expected = [512**-0.5 * min(step**-0.5, step * 15**-1.5) for step in (6, 12, 18, 24)]
    assert [row["rate"] for row in warmed.history] == pytest.approx(expected)
    later = study_with_features.train(
        tmp_path, "later", start="xe", start_epoch=4, rate=1e-3, warmup_steps=12, rate_decay=0.5
    )
    assert [row["rate"] for row in later.trained_history] == pytest.approx([5e-4, 1e-3])


def test_cyclic_schedule_equals_pytorch_cosine_restarts(study_with_features, tmp_path):
    optimizer, expected = torch.optim.SGD([torch.zeros(1)], 0.01), []
    schedule = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 2 * 6)
    for _ in range(5 * 6):
        expected.append(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()
    assert [
        row["rate"] for row in study_with_features.train(tmp_path, cycle_epochs=2, epochs=5).history
    ] == pytest.approx(expected[5::6])


def test_weight_average_is_mean_of_later_steps_with_recomputed_batch_norm(study_with_features, tmp_path, monkeypatch):
    original_step, biases, model_config = torch.optim.Adam.step, [], SMALL_MODELS["lstm"] | {"dropout": 0}

    def record_step(optimizer):
        original_step(optimizer)
        biases.append(optimizer.param_groups[0]["params"][-1].detach().clone())

    monkeypatch.setattr(torch.optim.Adam, "step", record_step)
    weights = load_last_weights(
        study_with_features.train(tmp_path, model=model_config, average_after=1, epochs=3, precision="fp32")
    )
    torch.testing.assert_close(weights["output.bias"], torch.stack(biases[6:]).mean(0))
    train, _ = load_training_splits(study_with_features.index, study_with_features.captions, None)
    items = read_items(list(map(StoredFeatures, study_with_features.features)), train.row_indices)
    mean = torch.tensor(np.mean([np.concatenate([part.mean(0) for part in item]) for item in items], 0))
    expected = weights["project.weight"] @ mean + weights["project.bias"]
    torch.testing.assert_close(weights["norm.running_mean"], expected, atol=1e-3, rtol=1e-3)


def test_muon_steps_match_pytorch():
    torch.manual_seed(0)
    actual_matrices, gradients = [torch.zeros(24, 8), torch.zeros(8, 24)], torch.randn(3, 2, 192)
    expected_matrices = [matrix.clone() for matrix in actual_matrices]
    optimizers = (
        Muon(actual_matrices, 0.5, 0.4),
        torch.optim.Muon(expected_matrices, 0.5, 0.4, adjust_lr_fn="match_rms_adamw"),
    )
    for step in gradients:
        for optimizer, matrices in zip(optimizers, (actual_matrices, expected_matrices), strict=True):
            for matrix, gradient in zip(matrices, step, strict=True):
                matrix.grad = gradient.view_as(matrix).clone()
            optimizer.step()
    for actual, expected in zip(actual_matrices, expected_matrices, strict=True):
        assert (actual - expected).norm() < 0.04 * expected.norm()  # PyTorch's is computed in bf16


def test_token_dropout_keeps_order_and_last_token_and_varies_by_epoch():
    items = pd.DataFrame(index=[0])
    dataset = CaptionDataset(Split(items, [["a"]]), WordTokenizer("a"), [[np.arange(41.0)[:, None]]], 5)
    (batch_indices,) = dataset.split_into_batches(np.arange(1), 1, 1)
    first, repeated, next_epoch = (
        dataset.load_batch(batch_indices, torch.device("cpu"), 0.75, (0, epoch)).features[0].values[:, 0].tolist()
        for epoch in (1, 1, 2)
    )
    assert first == repeated == sorted(set(first)) != next_epoch
    assert (len(first), first[-1]) == (11, 40)


def test_tied_embeddings_remain_equal(study_with_features, tmp_path):
    weights = load_last_weights(study_with_features.train(tmp_path, model=SMALL_MODELS["transformer"] | {"tied": True}))
    assert torch.equal(weights["embed.weight"], weights["output.weight"])


def test_drop_worst_records_unrelated_caption(study, weights, tmp_path):
    write_csv(study.table, [*study.rows, ("1.png", "Number is this number red a", "train")])
    study.check_media().build_text_files().extract("resnet18", weights("resnet18"))
    study.train(tmp_path, drop_worst=0.05, drop_worst_after=8, epochs=12, batch_size=19)  # all captions; 1 is dropped
    list_dropped(tmp_path / "xe.json", study.index, study.captions, tmp_path / "dropped.parquet")
    table = pd.read_parquet(tmp_path / "dropped.parquet")
    assert (len(table), set(table["ranked"]), table["dropped"].sum()) == (19, {4}, 4)
    assert list(table.iloc[0][["id", "caption", "dropped"]]) == ["1.png", "number is this number red a", 4]


def test_resplit_samples_only_training_items(study_with_features, tmp_path):
    full_split, _ = load_training_splits(study_with_features.index, study_with_features.captions, None)
    train, val = load_training_splits(study_with_features.index, study_with_features.captions, 1)
    assert sorted([*train.row_indices, *val.row_indices]) == list(full_split.row_indices)
    assert val.references == [full_split.references[list(full_split.row_indices).index(row)] for row in val.row_indices]
    assert list(val.row_indices) != list(
        load_training_splits(study_with_features.index, study_with_features.captions, 2)[1].row_indices
    )
    identity = read_json(study_with_features.train(tmp_path, resplit=1).folder / "run.json")["identity"]
    assert (identity["train"], identity["val"]) == (train.compute_content_digest(), val.compute_content_digest())


@given(st.lists(st.integers(1, 7), min_size=1, max_size=12), st.integers(1, 5), st.integers(1, 6), st.integers(0, 9))
def test_epoch_has_each_caption_once_with_matching_features(counts, items, captions_per_item, seed):
    references = [[f"w{item}"] * count for item, count in enumerate(counts)]
    vocabulary, features = WordTokenizer(texts[0] for texts in references), np.arange(len(counts))[:, None, None]
    dataset = CaptionDataset(Split(pd.DataFrame(index=range(len(counts))), references), vocabulary, [features], 2)
    batch_index_list = dataset.split_into_batches(
        np.random.default_rng(seed).permutation(sum(counts)), items, captions_per_item
    )
    assert sorted(np.concatenate([batch_indices.caption_indices for batch_indices in batch_index_list])) == list(
        range(sum(counts))
    )
    batches = [dataset.load_batch(batch_indices, torch.device("cpu")) for batch_indices in batch_index_list]
    assert {len(batch.item_rows) for batch in batches[:-1]} <= {items}
    assert sum(len(batch.item_rows) for batch in batches) == sum(-(-count // captions_per_item) for count in counts)
    for batch in batches:
        assert batch.item_indices.bincount().max() <= captions_per_item
        assert batch.features[0].values[batch.item_indices, 0].tolist() == (batch.captions[:, 0] - 2).tolist()
