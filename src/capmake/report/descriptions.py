"""Format metrics and settings as the labels and short phrases that the report shows."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from capmake.artifacts.run_record import RunRecord
from capmake.config.decoding import SEARCH_KEYS, DecodingConfig
from capmake.config.encoders import EncoderConfig, ImportedFeaturesConfig
from capmake.config.models import DecoderConfig
from capmake.config.runs import RunConfig
from capmake.registry import DECODERS, ENCODERS, METRICS

OBJECTIVE_LABELS = {"xe": "XE", "scst": "SCST", "leave_one_out": "Leave-one-out", "reinforce": "REINFORCE"}
HUMAN_LABEL = "Human"


def get_metric_label(metric: str) -> str:
    return METRICS.get_component(metric).label


def label_metrics(values: Mapping[Any, Any], metrics: Iterable[str]) -> dict[str, Any]:
    """Return the entries of `values` for `metrics`, keyed by the metrics' labels."""
    return {get_metric_label(metric): values[metric] for metric in metrics}


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or plural of `noun`."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"


def describe_objective(run: RunConfig) -> str:
    """Describe the objective of `run`, with its reward."""
    label = OBJECTIVE_LABELS[run.objective]
    if run.objective == "xe":
        if run.drop_worst:
            return f"{label}, drop-worst"
        return label
    terms = []
    for metric, weight in run.reward.items():
        term = get_metric_label(metric)
        if weight != 1:
            term = f"{weight:g} {term}"
        terms.append(term)
    return f"{label}, {' + '.join(terms)}"


def describe_search(decoding: DecodingConfig) -> str:
    if decoding.search == "beam":
        return f"beam {decoding.beam}"
    return decoding.search


def describe_search_settings(decoding: DecodingConfig) -> str:
    """Describe the search with its effective settings and constraints."""
    omitted_keys = {"beam"}
    if decoding.groups <= 1:
        omitted_keys |= {"groups", "diversity"}
    phrases = [describe_search(decoding)]
    for key in sorted(SEARCH_KEYS[decoding.search] - omitted_keys):
        phrases.append(f"{key} {getattr(decoding, key):g}")
    if decoding.forbid:
        phrases.append(f"forbids {', '.join(decoding.forbid)}")
    else:
        phrases.append("no constraints")
    return "; ".join(phrases).replace("_", " ")


def describe_training_settings(run: RunConfig) -> str:
    """Describe the settings of `run` that have no column in the training table."""
    return "; ".join([*_describe_schedule(run), *_describe_loss(run)])


def _describe_schedule(run: RunConfig) -> Iterator[str]:
    if run.warmup_steps:
        yield f"warm-up of {run.warmup_steps:,} steps"
    if run.rate_decay < 1:
        yield f"learning rate multiplied by {run.rate_decay:g} every {run.rate_decay_every} epochs"
    if run.cycle_epochs:
        yield f"cycles of {run.cycle_epochs} epochs"
    if run.average_after is not None:
        yield f"weights averaged after epoch {run.average_after}"


def _describe_loss(run: RunConfig) -> Iterator[str]:
    """Yield the settings of the batches and the loss."""
    if run.token_dropout:
        yield f"token dropout {run.token_dropout:.0%}"
    if run.frequency_aware:
        yield "frequency-aware"
    if run.xe_weight:
        yield f"XE loss weight {run.xe_weight:g}"
    if run.steps_per_epoch:
        yield f"{run.steps_per_epoch} steps per epoch"
    if run.accumulate > 1:
        yield f"{run.accumulate} batches per step"
    if run.captions_per_item > 1 and run.objective == "xe":
        yield f"{run.captions_per_item} captions per item"
    if run.label_smoothing:
        yield f"label smoothing {run.label_smoothing:g}"
    if run.drop_worst:
        yield f"drops {run.drop_worst:.0%} after epoch {run.drop_worst_after}"
    if run.samples > 1:
        yield f"{run.samples} samples"
    if run.objective != "xe":
        yield "end token in the reward" if run.reward_end_token else "end token not in the reward"
    if run.resplit is not None:
        yield "validated on held-out training items"


def describe_stopping(record: RunRecord) -> str:
    """Describe the early-stopping decision for `record`, also where early stopping was disabled."""
    decision = record.verdict
    assert decision
    if decision.stop and not record.settings.stopping.enabled:
        best_epoch = record.get_early_stopping_best()["epoch"]
        outcome = f"Training would have stopped after epoch {decision.stop} and selected epoch {best_epoch}"
        return f"Early stopping was disabled. {outcome}. {decision.reason}"
    outcome = "Training completed all epochs"
    if decision.stop:
        outcome = f"Training stopped after epoch {decision.stop}"
    outcome += f"; the exported epoch is {record.exported_epoch}"
    if exports_start_epoch(record):
        outcome += " (the initial weights)"
    return f"{outcome}. {decision.reason}"


def exports_start_epoch(record: RunRecord) -> bool:
    """Return whether the run's exported weights are those that it started from."""
    return record.exported_epoch == record.settings.start_epoch


def describe_hardware(record: RunRecord) -> str:
    """List the precisions and devices of a run. A resumed run may have several."""
    phrases = [f"{metrics['precision']} on {metrics['device']}" for metrics in record.trained_history]
    return "; ".join(dict.fromkeys(phrases))


def describe_decoder(settings: DecoderConfig, feature_set: str | None) -> str:
    """Describe a decoder's architecture, its size and the `feature_set` that it reads."""
    label = DECODERS.get_component(settings.architecture).label
    description = f"{label}, {settings.size}, on {feature_set}"
    word_vectors = getattr(settings, "word_vectors", None)
    if word_vectors:
        description += f", with word vectors from {word_vectors}"
    return description


def describe_encoder(settings: EncoderConfig | ImportedFeaturesConfig) -> list[str]:
    """Describe an encoder's architecture, weights, input and output tokens."""
    if isinstance(settings, ImportedFeaturesConfig):
        return ["imported", ", ".join(map(str, settings.list_source_paths())), "", f"dimension {settings.width:,}"]
    frame_descriptions = {
        "middle": "the middle frame",
        "clip": f"one in {settings.stride} of the 128 centre frames",
        "whole": f"{settings.count} frames of the whole video",
    }
    token_descriptions = {
        "pooled": "one, pooled",
        "grid": f"a grid of {settings.grid} by {settings.grid}",
        "time": "one for each time step",
        "regions": f"regions from {settings.detector}",
    }
    if settings.with_pooled:
        token_descriptions["grid"] += ", and pooled"
    size = f"{settings.size} pixels" if settings.size else "the default input size"
    input_description = f"{frame_descriptions[settings.frames]}, {size}, in {settings.precision}"
    label = ENCODERS.get_component(settings.architecture).label
    return [label, settings.weights, input_description, token_descriptions[settings.tokens]]
