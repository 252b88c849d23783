"""Resolve a run's settings, and compute the identity and the components that name its run directory."""

from pathlib import Path
from typing import Any

from capmake.artifacts.run_record import RunRecord
from capmake.config.metric_names import EPOCH_METRICS
from capmake.config.runs import POLICY_KEYS, XE_KEYS, RunConfig, check_schedule
from capmake.errors import CapmakeError
from capmake.registry import DECODERS, METRICS, Component
from capmake.text.subwords import SubwordTokenizer
from capmake.text.tokenizer import Tokenizer
from capmake.training.inputs import TrainingInputs
from capmake.utils.files import compute_digest, compute_file_digest, read_json
from capmake.utils.revisions import split_pinned_name

# No epoch's weights depend on these, so a run is reused after a renaming, and resumes after `epochs` is raised.
KEYS_OUTSIDE_IDENTITY = {"epochs", "last_epoch", "select", "stopping", "tuned_by", "start", "features", "devices"}


def resolve_run_config(
    name: str, run: RunConfig, sweep_paths: list[Path], parent: RunRecord | None, vocabulary: Tokenizer
) -> RunConfig:
    """Fill in what earlier jobs determine: the sweeps' best values, a language model's shape, and the epoch range."""
    best_values = {path.stem: read_json(path)["value"] for path in sweep_paths}
    run = run.model_copy(update={setting: best_values[sweep] for setting, sweep in run.tuned_by.items()})
    if isinstance(vocabulary, SubwordTokenizer):
        run = run.model_copy(update={"model": run.model.model_copy(update={"shape": vocabulary.source.shape})})
    start_epoch = 0
    if parent:
        start_epoch = run.start_epoch or parent.best_epoch
        epochs = [metrics["epoch"] for metrics in parent.history]
        if start_epoch not in epochs:
            raise CapmakeError(
                f"{name}: cannot start at epoch {start_epoch}; {run.start} has {epochs[0]} to {epochs[-1]}"
            )
    last_epoch = run.last_epoch or start_epoch + run.epochs
    if last_epoch <= start_epoch:
        raise CapmakeError(f"{name}: `last_epoch` {last_epoch} is not after the start at epoch {start_epoch}")
    check_schedule(name, run, last_epoch)
    epoch_range = {"start_epoch": start_epoch or None, "last_epoch": last_epoch, "epochs": last_epoch - start_epoch}
    return run.model_copy(update=epoch_range)


def compute_run_identity(run: RunConfig, inputs: TrainingInputs) -> dict[str, Any]:
    """Return the settings and the input digests that the weights depend on."""
    unused_keys = POLICY_KEYS if run.objective == "xe" else XE_KEYS
    settings = run.model_dump(exclude=KEYS_OUTSIDE_IDENTITY | unused_keys, exclude_none=True)
    for key in settings["model"].keys() & {"weights", "word_vectors"}:  # the checksums below identify the revision
        settings["model"][key], _ = split_pinned_name(settings["model"][key])
    return {
        "settings": settings,
        "train": inputs.train.compute_content_digest(),
        "val": inputs.val.compute_content_digest(),
        "vocabulary": compute_digest(inputs.vocabulary.to_dict()),
        "encoders": [store.recipe.key for store in inputs.features],
        "start": inputs.start_weights and compute_file_digest(inputs.start_weights),
        "word_vectors": inputs.word_vectors and compute_file_digest(inputs.word_vectors),
    }


def list_run_components(run: RunConfig) -> list[Component]:
    """Return the components whose code determines the weights or the stored history of `run`.

    The `select` metric is not among them, since `RunRecorder` scores it from the saved captions.
    """
    metric_names = list(EPOCH_METRICS)
    if run.objective != "xe":
        metric_names += run.reward
    return [DECODERS.get_component(run.model.architecture), *map(METRICS.get_component, metric_names)]
