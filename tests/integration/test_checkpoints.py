"""The run directory in training: naming, resuming, pruning and corruption."""

import json
import logging
import re
import signal
import threading

import pandas as pd
import pytest
import torch
from runs import MUON_WITH_AVERAGING, SCST, TRANSFORMER_WITH_DROP_WORST, call_after_step, load_last_weights
from safetensors.torch import load
from studies import write_csv

from capmake.artifacts import run_directory
from capmake.artifacts.run_directory import RunDirectory
from capmake.config.metric_names import EPOCH_METRICS
from capmake.errors import CapmakeError
from capmake.utils.files import read_json


def get_untimed_history(record):
    return [{key: value for key, value in row.items() if "seconds" not in key} for row in record.history]


def list_stored_epochs(record):
    return {int(path.stem[-3:]) for path in record.folder.glob("epoch-*")}


def raise_crash(_):
    raise SystemError


@pytest.mark.parametrize(
    "settings", [{}, {"optimizer": "rmsprop", "rate": 1e-3}, SCST, TRANSFORMER_WITH_DROP_WORST, MUON_WITH_AVERAGING]
)
def test_run_resumed_with_more_epochs_matches_uninterrupted_weights(study_with_features, tmp_path, caplog, settings):
    if settings is SCST:
        study_with_features.train(tmp_path / "baseline")
        study_with_features.train(tmp_path / "resumed")
    baseline = study_with_features.train(tmp_path / "baseline", **settings, epochs=3)
    study_with_features.train(tmp_path / "resumed", **settings, epochs=1)
    with caplog.at_level(logging.INFO):
        resumed = study_with_features.train(tmp_path / "resumed", **settings, epochs=3)
    assert "Resuming" in caplog.text
    torch.testing.assert_close(load_last_weights(resumed), load_last_weights(baseline), rtol=0, atol=0)


def test_run_directory_depends_on_settings_and_code(study_with_features, tmp_path, monkeypatch):
    first = study_with_features.train(tmp_path)
    other = study_with_features.train(tmp_path, seed=1)
    assert not torch.equal(load_last_weights(other)["output.bias"], load_last_weights(first)["output.bias"])
    again = study_with_features.train(tmp_path, name="renamed", epochs=1, select="bleu_4")
    assert (again.folder, again.history) == (first.folder, first.history[:1])
    monkeypatch.setattr(run_directory, "compute_code_fingerprint", lambda *_: "edited")
    assert study_with_features.train(tmp_path, reuse_runs=True).folder == first.folder
    assert study_with_features.train(tmp_path).folder != first.folder


def test_run_directory_depends_on_training_captions_only(study, weights, tmp_path):
    study.check_media().build_text_files().extract("resnet18", weights("resnet18"))
    first = study.train(tmp_path, epochs=1).folder
    for split, is_same_run in (("test", True), ("train", False)):
        rows = []
        for name, text, row_split in study.rows:
            if row_split == split:
                text = f"wall {text}"
            rows.append((name, text, row_split))
        write_csv(study.table, rows)
        assert (study.check_media().train(tmp_path, epochs=1).folder == first) == is_same_run


def test_train_rejects_newer_run_format(study_with_features, tmp_path):
    state = study_with_features.train(tmp_path, epochs=1).folder / "run.json"
    state.write_text(json.dumps(read_json(state) | {"format": 99}))
    with pytest.raises(CapmakeError, match="format version 99"):
        study_with_features.train(tmp_path)


@pytest.mark.parametrize("settings", [{}, SCST, TRANSFORMER_WITH_DROP_WORST, MUON_WITH_AVERAGING])
def test_run_resumed_after_sigterm_matches_uninterrupted_run(
    study_with_features, tmp_path, monkeypatch, caplog, settings
):
    if settings is SCST:
        study_with_features.train(tmp_path / "baseline")
        study_with_features.train(tmp_path / "resumed")
    baseline = study_with_features.train(tmp_path / "baseline", **settings, steps_per_epoch=2)
    monkeypatch.setattr(torch.optim.AdamW, "step", lambda optimizer: torch.optim.Adam.step(optimizer))
    call_after_step(monkeypatch, 3, lambda _: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(CapmakeError, match="is saved at step 1 of epoch"):
        study_with_features.train(tmp_path / "resumed", **settings, steps_per_epoch=2)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    with caplog.at_level(logging.INFO):
        resumed = study_with_features.train(tmp_path / "resumed", **settings, steps_per_epoch=2)
    assert any(re.match(r"Resuming \w+ after step 1 of epoch", line) for line in caplog.messages)
    torch.testing.assert_close(load_last_weights(resumed), load_last_weights(baseline), rtol=0, atol=0)
    assert get_untimed_history(resumed) == get_untimed_history(baseline)
    if settings is TRANSFORMER_WITH_DROP_WORST:
        rankings = [pd.read_parquet(RunDirectory(run.folder).get_ranking_path(2)) for run in (resumed, baseline)]
        pd.testing.assert_frame_equal(*rankings)


@pytest.mark.parametrize(("minutes", "expected"), [(0, "step 2 of epoch 2"), (10, "step 6 of epoch 1")])
def test_crashed_run_resumes_from_last_timed_checkpoint(
    study_with_features, tmp_path, monkeypatch, caplog, minutes, expected
):
    baseline = study_with_features.train(tmp_path / "baseline")
    call_after_step(monkeypatch, 9, raise_crash)  # an epoch has six steps
    with pytest.raises(SystemError):
        study_with_features.train(tmp_path / "resumed", minutes=minutes)
    with caplog.at_level(logging.INFO):
        resumed = study_with_features.train(tmp_path / "resumed")
    assert expected in caplog.text
    torch.testing.assert_close(load_last_weights(resumed), load_last_weights(baseline), rtol=0, atol=0)


def test_crash_before_epoch_commit_repeats_only_validation(study_with_features, tmp_path, monkeypatch):
    baseline = study_with_features.train(tmp_path / "baseline", **MUON_WITH_AVERAGING, epochs=1)
    with monkeypatch.context() as patch, pytest.raises(SystemError):
        patch.setattr(RunDirectory, "commit_epoch", lambda _, metrics: raise_crash(metrics))
        study_with_features.train(tmp_path / "resumed", **MUON_WITH_AVERAGING, epochs=1)
    monkeypatch.setattr(torch.optim.AdamW, "step", raise_crash)
    resumed = study_with_features.train(tmp_path / "resumed", **MUON_WITH_AVERAGING, epochs=1)
    torch.testing.assert_close(load_last_weights(resumed), load_last_weights(baseline), rtol=0, atol=0)
    assert get_untimed_history(resumed) == get_untimed_history(baseline)


def test_pruning_keeps_only_best_and_start_epochs(study_with_features, tmp_path):
    record = study_with_features.train(tmp_path, keep="needed", starts=[2], epochs=12)
    table = pd.DataFrame(record.history).set_index("epoch")
    assert list_stored_epochs(record) == {2, *table[list(EPOCH_METRICS)].idxmax()}
    assert len(list_stored_epochs(record)) < 8
    assert study_with_features.train(tmp_path, keep="needed", epochs=12, select="bleu_4").folder == record.folder
    longer = study_with_features.train(tmp_path, keep="needed", epochs=20)
    assert longer.folder == record.folder
    assert {2, record.best_epoch} <= list_stored_epochs(longer)  # the shorter experiment may not have been exported yet


def test_required_pruned_epoch_is_retrained_in_new_directory(study_with_features, tmp_path, caplog):
    first = study_with_features.train(tmp_path, keep="needed", epochs=12)
    pruned_epoch = min(set(range(1, 13)) - list_stored_epochs(first))
    second = study_with_features.train(tmp_path, keep="needed", starts=[pruned_epoch], epochs=12)
    assert "Restarting the training of" in caplog.text
    assert (
        second.folder != first.folder
        and second.get_verified_weights_path(pruned_epoch)
        and first.get_verified_weights_path(first.best_epoch)
    )
    assert get_untimed_history(second) == get_untimed_history(first)
    assert study_with_features.train(tmp_path, keep="needed", starts=[pruned_epoch], epochs=12) == second


@pytest.mark.parametrize("corruption", ["truncated", "flipped", "empty"])
@pytest.mark.parametrize("name", ["state.pt", "epoch-001.safetensors"])
def test_corrupt_checkpoint_is_named_and_run_recovers_after_deletion(study_with_features, tmp_path, name, corruption):
    first = study_with_features.train(tmp_path, epochs=1)
    weights = load(first.get_verified_weights_path(1).read_bytes())
    file = first.folder / name
    content = bytearray(file.read_bytes())
    content[content.index(weights["output.weight"].numpy().tobytes()) + 9] ^= 1
    file.write_bytes({"truncated": content[:-100], "flipped": content, "empty": b""}[corruption])

    def train_and_export():
        study_with_features.train(tmp_path, epochs=2 if name == "state.pt" else 1)
        study_with_features.export(tmp_path)

    with pytest.raises(CapmakeError, match=f"{name} is corrupt"):
        train_and_export()
    file.unlink()
    train_and_export()
    torch.testing.assert_close(
        load_last_weights(study_with_features.train(tmp_path, epochs=1)), weights, rtol=0, atol=0
    )


@pytest.mark.parametrize("name", ["run.json", "captions-001.json"])
def test_corrupt_metadata_is_named(study_with_features, tmp_path, name):
    (study_with_features.train(tmp_path, epochs=1).folder / name).write_text('["a')
    with pytest.raises(CapmakeError, match=f"{name} is missing or corrupt"):
        study_with_features.train(tmp_path)


def test_train_rejects_stale_state_file(study_with_features, tmp_path):
    state = study_with_features.train(tmp_path, epochs=1).folder / "state.pt"
    older = state.read_bytes()
    study_with_features.train(tmp_path, epochs=2)
    state.write_bytes(older)
    with pytest.raises(CapmakeError, match=r"is from epoch 1, and run\.json from epoch 2"):
        study_with_features.train(tmp_path, epochs=3)


def test_concurrent_job_waits_for_lock_and_reuses_epochs(study_with_features, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    second = threading.Thread(target=study_with_features.train, args=[tmp_path, "twin"])

    def start_second(_):
        second.start()
        while second.is_alive() and "Waiting for the job" not in caplog.text:
            second.join(0.01)

    call_after_step(monkeypatch, 2, start_second)
    study_with_features.train(tmp_path)
    second.join()
    assert "Waiting for the job" in caplog.text and "all epochs are complete" in caplog.text
    assert read_json(tmp_path / "twin.json") == read_json(tmp_path / "xe.json")
