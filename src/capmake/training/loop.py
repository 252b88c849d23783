"""The training loop: steps, checkpoints and validation, resumed from the state of the run directory."""

import io
import logging
import signal
import threading
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import safetensors.torch
import torch

from capmake.artifacts.run_directory import RunDirectory
from capmake.artifacts.run_record import EpochMetrics
from capmake.backends.device import get_device_name, keep_freed_memory
from capmake.backends.distributed import DistributedContext
from capmake.config.runs import RunConfig
from capmake.errors import CapmakeError
from capmake.training.epoch_state import EpochState
from capmake.training.inputs import TrainingInputs
from capmake.training.trainer import Trainer
from capmake.training.validation import Validator
from capmake.utils.files import write_bytes, write_json

log = logging.getLogger(__name__)

EPOCH_STATE_KEY = "tally"  # in state.pt


def train_epochs(
    name: str,
    run: RunConfig,
    inputs: TrainingInputs,
    run_directory: RunDirectory,
    distributed: DistributedContext,
    checkpoint_minutes: float,
) -> Iterator[EpochMetrics]:
    """Yield each epoch's metrics once its files are written. On ranks other than the main process they are empty."""
    keep_freed_memory()
    recorded_epochs = {metrics["epoch"] for metrics in run_directory.read_history()}
    start_epoch = run.start_epoch or 0
    trainer = Trainer(name, run, inputs, distributed)
    validator = Validator(trainer)
    state = EpochState(start_epoch)
    if run_directory.state_path.exists():
        state = _resume_training(trainer, run_directory, max(recorded_epochs, default=start_epoch))
    elif inputs.start_weights and not recorded_epochs:
        metrics = {}
        if distributed.is_main_process:
            metrics = _validate_and_save_epoch(validator, run_directory, start_epoch)
        yield metrics
    if state.epoch in recorded_epochs or not state.step_count:
        state = EpochState(state.epoch + 1)
    while state.epoch <= (run.last_epoch or 0):
        _run_remaining_steps(trainer, state, run_directory, checkpoint_minutes)
        metrics = {}
        if distributed.is_main_process:
            metrics = _finalize_epoch(validator, state, run_directory)
        yield metrics
        state = EpochState(state.epoch + 1)


def _resume_training(trainer: Trainer, run_directory: RunDirectory, last_recorded_epoch: int) -> EpochState:
    """Load the checkpoint into `trainer`, and return the state of the epoch in which it was saved."""
    checkpoint = _read_checkpoint(run_directory.state_path)
    trainer.load_checkpoint(checkpoint)
    state = EpochState.from_checkpoint(checkpoint[EPOCH_STATE_KEY])
    is_in_next_epoch = state.epoch == last_recorded_epoch + 1
    is_at_end_of_epoch = state.epoch == last_recorded_epoch and state.is_complete
    if not (is_in_next_epoch or is_at_end_of_epoch):
        raise CapmakeError(
            f"{run_directory.state_path} is from epoch {state.epoch}, and run.json from epoch {last_recorded_epoch}. "
            "Restore the whole run directory from a backup, or delete state.pt to restart this run."
        )
    log.warning(
        "Resuming %s after step %d of epoch %d, from %s",
        trainer.name,
        state.step_count,
        state.epoch,
        run_directory.path,
    )
    return state


def _run_remaining_steps(
    trainer: Trainer, state: EpochState, run_directory: RunDirectory, checkpoint_minutes: float
) -> None:
    """Finish the epoch's steps. The last checkpoint precedes validation, so a signal may terminate that at once."""
    distributed = trainer.distributed
    last_save_time = time.monotonic()
    with _defer_signals() as signals:
        for _ in trainer.run_steps(state):
            if distributed.all_reduce_sum(len(signals)):
                break
            if time.monotonic() - last_save_time >= 60 * checkpoint_minutes:
                _save_checkpoint(trainer, state, run_directory.state_path)
                last_save_time = time.monotonic()
        _save_checkpoint(trainer, state, run_directory.state_path)
        signal_count = distributed.all_reduce_sum(len(signals))
    if signal_count:
        raise CapmakeError(
            f"{trainer.name} received SIGTERM or SIGINT, and is saved at step {state.step_count} of epoch "
            f"{state.epoch}. Run the same command to resume."
        )


@contextmanager
def _defer_signals() -> Iterator[list[int]]:
    """Record SIGTERM and SIGINT in the yielded list instead of handling them, since a partial step cannot be saved."""
    received_signals: list[int] = []

    def record_signal(signal_number: int, _: FrameType | None) -> None:
        received_signals.append(signal_number)

    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            previous_handlers[signal_number] = signal.signal(signal_number, record_signal)
    try:
        yield received_signals
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


def _save_checkpoint(trainer: Trainer, state: EpochState, path: Path) -> None:
    if not trainer.distributed.is_main_process:
        return
    checkpoint = trainer.get_checkpoint() | {EPOCH_STATE_KEY: state.to_checkpoint()}
    content = io.BytesIO()  # PyTorch's file writer does not report the cause of a failed write
    torch.save(checkpoint, content)
    write_bytes(path, content.getbuffer())


def _read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is None:  # PyTorch writes checksums but does not verify them
                return torch.load(path, "cpu", weights_only=True)
    except (zipfile.BadZipFile, RuntimeError, ValueError, EOFError):
        pass
    raise CapmakeError(f"{path} is corrupt. Restore its directory from a backup, or delete it to restart the run.")


def _finalize_epoch(validator: Validator, state: EpochState, run_directory: RunDirectory) -> EpochMetrics:
    """Validate a trained epoch, write its files, and return its row of the run's history."""
    trainer = validator.trainer
    start_time = time.perf_counter()
    metrics: EpochMetrics = {"epoch": state.epoch, "rate": state.learning_rate}
    metrics |= state.compute_means("train")
    metrics |= _validate_and_save_epoch(validator, run_directory, state.epoch)
    state.save_rankings(run_directory.get_ranking_path(state.epoch))
    metrics["step_seconds"] = state.seconds
    metrics["seconds"] = state.seconds + time.perf_counter() - start_time
    metrics["device"] = get_device_name(trainer.device)
    if trainer.distributed.world_size > 1:
        metrics["device"] += f", {trainer.distributed.world_size} processes"
    metrics["precision"] = trainer.precision
    return metrics


def _validate_and_save_epoch(validator: Validator, run_directory: RunDirectory, epoch: int) -> EpochMetrics:
    model = validator.trainer.prepare_validation_model(epoch)
    metrics, captions = validator.evaluate_model(model, epoch)
    write_json(run_directory.get_captions_path(epoch), captions)
    # safetensors rejects tensors that share memory, such as tied weights and an LSTM's weights under cuDNN.
    weights = {key: tensor.to("cpu", copy=True) for key, tensor in model.get_trainable_state().items()}
    write_bytes(run_directory.get_weights_path(epoch), safetensors.torch.save(weights))
    return {"epoch": epoch} | metrics
