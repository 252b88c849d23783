"""The train stage: resolves a run's settings, locks its run directory, and trains the missing epochs."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from capmake.artifacts.run_directory import RunDirectory
from capmake.artifacts.run_record import EpochMetrics, RunRecord
from capmake.backends.distributed import get_distributed_context
from capmake.config.decoding import DecodingConfig
from capmake.config.runs import RunConfig
from capmake.config.training import CheckpointConfig
from capmake.data.splits import load_training_splits
from capmake.features.store import StoredFeatures
from capmake.stages.epoch_selection import score_kept_epochs
from capmake.stages.run_identity import compute_run_identity, list_run_components, resolve_run_config
from capmake.stages.run_recorder import RunRecorder
from capmake.text.subwords import load_tokenizer
from capmake.training.inputs import TrainingInputs
from capmake.training.tensorboard import open_curve_writer
from capmake.utils.files import write_json

log = logging.getLogger(__name__)


def run_experiment(
    name: str,
    run: RunConfig,
    frame_index: Path,
    captions: Path,
    vocabulary: Path,
    features: list[Path],
    sweeps: list[Path],
    bad_endings: list[str],
    runs: Path,
    reuse_runs: bool,
    output_path: Path,
    parent: Path | None = None,
    word_vectors: Path | None = None,
    curves: Path | None = None,
    starts: Sequence[int] = (),
    checkpoints: CheckpointConfig = CheckpointConfig(),  # noqa: B008 (it is frozen)
    decoding: DecodingConfig | None = None,
    frequencies: Path | None = None,
) -> None:
    """Train the run and write its record to `output_path`. Under torchrun, every process makes this call.

    `starts` are the epochs that other runs start from. `decoding` is the search that selects the exported epoch, and
    `frequencies` its document frequencies; a sweep's trial has no `decoding`, since it is not exported.
    """
    parent_record = RunRecord.read(parent) if parent else None
    loaded_vocabulary = load_tokenizer(vocabulary)
    run = resolve_run_config(name, run, sweeps, parent_record, loaded_vocabulary)
    start_weights = None
    if parent_record and run.start_epoch:
        start_weights = parent_record.get_verified_weights_path(run.start_epoch)
    train_split, val_split = load_training_splits(frame_index, captions, run.resplit)
    stores = [StoredFeatures(path) for path in features]
    inputs = TrainingInputs(train_split, val_split, loaded_vocabulary, stores, start_weights, word_vectors)
    distributed = get_distributed_context()

    def iterate_epochs(run_directory: RunDirectory) -> Iterator[EpochMetrics]:
        from capmake.training.loop import train_epochs  # PyTorch takes seconds to import

        return train_epochs(name, run, inputs, run_directory, distributed, checkpoints.minutes)

    # Before each epoch, the main process broadcasts the run directory's path, or None to stop.
    if not distributed.is_main_process:
        run_path = distributed.broadcast_object()
        if run_path:
            for _ in iterate_epochs(RunDirectory(run_path)):
                if not distributed.broadcast_object():
                    break
        return

    def broadcast_should_train(record: RunRecord) -> bool:
        return bool(distributed.broadcast_object(None if record.is_finished else record.folder))

    identity = compute_run_identity(run, inputs)
    recorder = RunRecorder(run, inputs, bad_endings)
    candidates = RunDirectory.iterate_candidates(runs, identity, list_run_components(run), reuse_runs)
    with (
        _lock_usable_directory(name, candidates, recorder, starts) as run_directory,
        open_curve_writer(curves) as write_curves,
    ):
        record = recorder.build_record(run_directory)
        if broadcast_should_train(record):
            run_directory.update_metadata(name=name, identity=identity)
            for metrics in iterate_epochs(run_directory):
                run_directory.commit_epoch(metrics)
                record = recorder.build_record(run_directory)
                if checkpoints.keep == "needed":
                    run_directory.prune_epochs({*record.get_best_epochs(), *starts})
                write_curves(record.history)
                log.info(_format_metrics(record.history[-1]))
                if not broadcast_should_train(record):
                    break
        else:
            log.info("Skipping training: all epochs are complete in %s", run_directory.path)
        if decoding and frequencies:
            epochs = record.get_best_epochs() if checkpoints.keep == "needed" else record.get_eligible_epochs()
            record.search_scores = score_kept_epochs(name, record, epochs, inputs, decoding, bad_endings, frequencies)
        run_directory.pin_epochs({record.best_epoch, record.exported_epoch, *starts})
        write_curves(record.history)
    _warn_of_early_stop(name, record)
    write_json(output_path, record.model_dump(mode="json"))


@contextmanager
def _lock_usable_directory(
    name: str, candidates: Iterator[RunDirectory], recorder: RunRecorder, start_epochs: Sequence[int]
) -> Iterator[RunDirectory]:
    """Lock the first of `candidates` that has every file this run needs. Keep the others, which records reference."""
    missing_paths = []
    for run_directory in candidates:
        with run_directory.acquire_lock():
            record = recorder.build_record(run_directory)
            required_paths = _list_required_paths(run_directory, record, start_epochs)
            if not all(path.exists() for path in required_paths):
                missing_paths += [path for path in required_paths if not path.exists()]
                continue
            if missing_paths and not record.history:
                log.warning("Restarting the training of %s: %s was pruned or deleted", name, missing_paths[0])
            yield run_directory
            return


def _list_required_paths(run_directory: RunDirectory, record: RunRecord, start_epochs: Sequence[int]) -> list[Path]:
    required_epochs = {*record.get_best_epochs([record.settings.select]), *start_epochs}
    paths = []
    for metrics in record.history:
        if metrics["epoch"] in required_epochs:
            paths.append(run_directory.get_weights_path(metrics["epoch"]))
    if record.trained_history and not record.is_finished:
        paths.append(run_directory.state_path)
    return paths


def _warn_of_early_stop(name: str, record: RunRecord) -> None:
    decision = record.verdict
    if decision and decision.stop and record.settings.stopping.enabled:
        message = "%s stopped after epoch %d and keeps epoch %d. %s"
        log.warning(message, name, decision.stop, record.exported_epoch, decision.reason)
    elif record.exported_metrics is record.history[0] and record.settings.start:
        log.warning("%s exports its initial weights: no eligible epoch improved on them", name)


def _format_metrics(metrics: EpochMetrics) -> str:
    fields = []
    for key, value in metrics.items():
        if isinstance(value, float):
            fields.append(f"{key} {value:.4g}")
        else:
            fields.append(f"{key} {value}")
    return ", ".join(fields)
