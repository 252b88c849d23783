"""Two processes under torchrun, against a single process. Run as a program, this file is the torchrun worker."""

import os
import signal
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from paths import PROJECT
from runs import SCST, call_after_step, load_last_weights
from studies import SMALL_MODELS, Study

from capmake.artifacts.run_record import RunRecord
from capmake.backends.distributed import SINGLE_PROCESS, get_distributed_context
from capmake.config.runs import RunConfig
from capmake.data.splits import load_training_splits
from capmake.decoding.stepwise import Sequences
from capmake.errors import CapmakeError
from capmake.features.store import StoredFeatures
from capmake.text.subwords import load_tokenizer
from capmake.text.tokenizer import PADDING
from capmake.training import objectives
from capmake.training.epoch_state import RANKING_DTYPE, EpochState
from capmake.training.inputs import TrainingInputs
from capmake.training.trainer import Trainer

COMMON_SETTINGS = {"batch_size": 7, "captions_per_item": 2, "clip": 0, "precision": "fp32", "max_words": 6}
SCENARIOS = {
    "xe": {"label_smoothing": 0.1, "frequency_aware": True},
    "drop_worst": {"drop_worst": 0.4, "drop_worst_after": 0, "accumulate": 2},
    "scst": {"objective": "scst", "samples": 2, "xe_weight": 0.5},
    "leave_one_out": {"objective": "leave_one_out", "samples": 3},
    "single_item_batch": {"batch_size": 31, "accumulate": 2, "drop_worst": 0.1, "drop_worst_after": 0},  # of 32 groups
}
CASES = list(product(SMALL_MODELS, SCENARIOS))


def create_deterministic_trainer(study, distributed, architecture, scenario):
    """Create a trainer without dropout and with frozen batch norm."""
    model_settings = SMALL_MODELS[architecture] | {"dropout": 0}
    if architecture == "transformer":
        model_settings["feature_dropout"] = 0
    run = RunConfig(model=model_settings, **COMMON_SETTINGS | SCENARIOS[scenario])
    train, val = load_training_splits(study.index, study.captions, None)
    stores = list(map(StoredFeatures, study.features))
    trainer = Trainer(
        scenario, run, TrainingInputs(train, val, load_tokenizer(study.vocabulary), stores, None), distributed
    )
    trainer.model.eval()
    trainer.model.train = lambda mode=True: trainer.model
    return trainer


def install_deterministic_sampler(patch, vocabulary_size):
    """Make each sample a function of its item and its index, so that sharding does not change it."""
    original_call = objectives.PolicyGradient.__call__

    def call_objective(objective, model, batch):
        def sample_sequences(model, encoding, rows_per_item, max_steps):
            item_indices = torch.arange(encoding.item_count).repeat_interleave(rows_per_item)
            sample_ids = torch.from_numpy(batch.item_rows)[item_indices] * rows_per_item
            sample_ids += torch.arange(len(sample_ids)) % rows_per_item
            tokens = 2 + (sample_ids[:, None] + torch.arange(max_steps)) % (vocabulary_size - 2)
            tokens[torch.arange(max_steps) > sample_ids[:, None] % max_steps] = PADDING
            return Sequences(tokens, -model.compute_token_losses(encoding, tokens, item_indices).losses.sum(1))

        patch.setattr(objectives, "sample_sequences", sample_sequences)
        return original_call(objective, model, batch)

    patch.setattr(objectives.PolicyGradient, "__call__", call_objective)


def run_first_step(study, distributed, architecture, scenario):
    trainer = create_deterministic_trainer(study, distributed, architecture, scenario)
    state = EpochState(1)
    with pytest.MonkeyPatch.context() as patch:
        install_deterministic_sampler(patch, len(trainer.inputs.vocabulary))
        next(trainer.run_steps(state))
    return {
        "gradients": {name: parameter.grad for name, parameter in trainer.model.named_parameters()},
        "prediction_counts": trainer.prediction_counts,
        "metrics": state.compute_means("train"),
        "rankings": state.rankings,
    }


def run_worker(study, output_directory):
    distributed = get_distributed_context()
    results = [run_first_step(study, distributed, *case) for case in CASES]
    torch.save(results, output_directory / f"{distributed.rank}.pt")
    study.train(output_directory / "uninterrupted")
    study.train(output_directory / "uninterrupted", **SCST)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(CapmakeError, match="saved at step 2 of epoch 2"):
        if not distributed.is_main_process:
            call_after_step(patch, 8, lambda _: signal.raise_signal(signal.SIGTERM))
        study.train(output_directory / "resumed")
    study.train(output_directory / "resumed")


@pytest.fixture(scope="module")
def torchrun_directory(study_with_features, tmp_path_factory):
    """Run two workers, and return their output directory."""
    output_directory = tmp_path_factory.mktemp("torchrun")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    arguments = [__file__, output_directory, study_with_features.directory, *study_with_features.features]
    search_path = filter(None, [str(PROJECT / "tests/support"), os.getenv("PYTHONPATH")])
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": os.pathsep.join(search_path)}
    subprocess.run([*torchrun, "--nproc-per-node=2", *arguments], check=True, timeout=600, env=environment)
    return output_directory


def read_drop_decisions(result):
    return np.frombuffer(result["rankings"], RANKING_DTYPE)[["example", "dropped"]].tolist()


@pytest.mark.parametrize(("architecture", "scenario"), CASES)
def test_two_processes_match_single_process_step(study_with_features, torchrun_directory, architecture, scenario):
    expected = run_first_step(study_with_features, SINGLE_PROCESS, architecture, scenario)
    for name, gradient in expected["gradients"].items():
        if name.endswith("output.weight"):
            assert gradient.any()
    for rank in (0, 1):
        actual = torch.load(torchrun_directory / f"{rank}.pt")[CASES.index((architecture, scenario))]
        assert read_drop_decisions(actual) == read_drop_decisions(expected)
        for key in ("gradients", "prediction_counts", "metrics"):
            torch.testing.assert_close(actual[key], expected[key], atol=1e-6, rtol=1e-4, check_device=False)


def test_two_processes_train_one_run(torchrun_directory):
    xe = RunRecord.read(torchrun_directory / "uninterrupted/xe.json")
    assert xe.history[1]["val_loss"] < xe.history[0]["val_loss"]
    scst = RunRecord.read(torchrun_directory / "uninterrupted/scst.json")
    assert len(scst.trained_history) == 2
    assert scst.trained_history[0]["device"].endswith("2 processes")


def test_signal_to_second_rank_saves_run_that_resumes_exactly(torchrun_directory):
    uninterrupted = RunRecord.read(torchrun_directory / "uninterrupted/xe.json")
    resumed = RunRecord.read(torchrun_directory / "resumed/xe.json")
    torch.testing.assert_close(load_last_weights(resumed), load_last_weights(uninterrupted), rtol=0, atol=0)


if __name__ == "__main__":
    output_directory, study_directory, *feature_paths = map(Path, sys.argv[1:])
    study = Study(study_directory)
    study.features = feature_paths
    run_worker(study, output_directory)
