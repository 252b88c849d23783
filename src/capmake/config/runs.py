"""Build and validate the settings of one training run, including the defaults that depend on other settings."""

from typing import Any

from pydantic import Field

from capmake.config.models import (
    DEFAULT_ARCHITECTURE,
    LSTMConfig,
    ModelConfig,
    TransformerConfig,
    get_decoder_config_class,
)
from capmake.config.schema import Config, Sweepable
from capmake.config.section import validate_section
from capmake.config.training import TrainingConfig
from capmake.errors import CapmakeError, format_unknown_choice

POLICY_RATE = 5e-5
LEAVE_ONE_OUT_SAMPLES = 5
XE_KEYS = {"label_smoothing", "drop_worst", "drop_worst_after", "frequency_aware"}
POLICY_KEYS = {"reward", "reward_end_token", "samples", "xe_weight", "stopping"}
FIXED_BY_START = {"features", "model", "resplit"}  # the parent's weights depend on these
DEFAULT_FROM_START = {"max_words", "batch_size", "captions_per_item", "clip", "weight_decay", "precision", "devices"}

Settings = dict[str, Any]


class RunConfig(TrainingConfig):
    model: ModelConfig = LSTMConfig()
    seed: int = 0
    tuned_by: dict[Sweepable, str] = Field({})  # a setting, and the sweep whose best trial supplies it


def make_run(name: str, settings: Settings, parent: RunConfig | None) -> RunConfig:
    """Validate the `settings` of the entry `name` as a run that starts from `parent`, if there is one."""
    settings = dict(settings)
    settings.pop("decoding", None)
    if parent:
        settings = _inherit_settings(settings, parent)
    model = _make_model(name, settings["model"])
    objective = settings.get("objective", "xe")
    if objective == "xe":
        defaults = _get_warmup_defaults(settings, model)
    elif parent is None:
        raise CapmakeError(f"{name}: {objective} needs a trained model; name an experiment under `start`")
    else:
        defaults = _get_policy_defaults(settings)
    # All other values have been validated, so an error here is in a swept value.
    return validate_section(RunConfig, defaults | settings | {"model": model}, name, "vary")


def _inherit_settings(settings: Settings, parent: RunConfig) -> Settings:
    defaults = parent.model_dump(include=DEFAULT_FROM_START)
    if (parent.optimizer == "muon") != (settings.get("optimizer") == "muon"):
        del defaults["weight_decay"]  # Muon's decoupled 0.1 is far too large as Adam's L2 penalty
    tuned_by = {}
    for key, sweep_name in parent.tuned_by.items():
        if key in defaults and key not in settings:
            tuned_by[key] = sweep_name
    merged = defaults | settings | parent.model_dump(include=FIXED_BY_START)
    merged["tuned_by"] = tuned_by | settings["tuned_by"]
    return merged


def _get_policy_defaults(settings: Settings) -> Settings:
    reward = settings.get("reward", RunConfig().reward)
    defaults = {"rate": POLICY_RATE, "select": max(reward, key=reward.get), "samples": 1}
    if settings["objective"] == "leave_one_out":
        defaults["samples"] = LEAVE_ONE_OUT_SAMPLES
    return defaults


def _get_warmup_defaults(settings: Settings, model: ModelConfig) -> Settings:
    """Return the peak learning rate and Adam settings of Vaswani et al., for a warm-up from random weights."""
    if not settings.get("warmup_steps") or not hasattr(model, "hidden") or model.provides("pretrained_weights"):
        return {}
    defaults = {"rate": (model.hidden * settings["warmup_steps"]) ** -0.5}
    if isinstance(model, TransformerConfig):
        defaults |= {"betas": (0.9, 0.98), "epsilon": 1e-9}
    return defaults


def check_run(name: str, explicit_settings: Settings, run: RunConfig, config: Config) -> None:
    """Raise CapmakeError if `run` lacks features, or would ignore one of its entry's `explicit_settings`."""
    if run.features is None:
        raise CapmakeError(f"{name}: give `features`, `start`, `like` or `members`")
    if run.features not in config.features:
        raise CapmakeError(f"{name}.features: {format_unknown_choice('feature set', run.features, config.features)}")
    if run.start and _overrides_parent(name, explicit_settings, run):
        raise CapmakeError(f"{name}: `features`, `model` and `resplit` come from {run.start}, which it starts from")
    policy_keys = explicit_settings.keys() & POLICY_KEYS
    if run.objective == "xe" and policy_keys:
        raise CapmakeError(f"{name}: `{min(policy_keys)}` needs `objective: scst`, `leave_one_out` or `reinforce`")
    xe_keys = explicit_settings.keys() & XE_KEYS
    if run.objective != "xe" and xe_keys:
        raise CapmakeError(f"{name}: `{min(xe_keys)}` needs `objective: xe`")
    if run.objective == "leave_one_out" and run.samples < 2:
        raise CapmakeError(f"{name}: leave_one_out needs at least 2 `samples`")
    for key, required_key in (("drop_worst_after", "drop_worst"), ("rate_decay_every", "rate_decay")):
        if key in explicit_settings and required_key not in run.model_fields_set:
            raise CapmakeError(f"{name}: `{key}` needs `{required_key}`")
    if "betas" in explicit_settings and run.optimizer == "rmsprop":
        raise CapmakeError(f"{name}: `betas` needs `optimizer: adam` or `muon`")
    if run.token_dropout and getattr(run.model, "token_positions", False):
        raise CapmakeError(f"{name}: `token_dropout` would shift the `token_positions`; choose one")


def _overrides_parent(name: str, explicit_settings: Settings, run: RunConfig) -> bool:
    """Return whether `explicit_settings` contradict one of the `FIXED_BY_START` values of `run`."""
    model_settings = override_model(run.model.model_dump(), explicit_settings.get("model", {}))
    if _make_model(name, model_settings) != run.model:
        return True
    keys = explicit_settings.keys() & {"features", "resplit"}
    return any(explicit_settings[key] != getattr(run, key) for key in keys)


def check_schedule(name: str, run: RunConfig, last_epoch: int) -> None:
    """Raise CapmakeError if weight averaging or drop-worst would begin only after `last_epoch`."""
    if run.average_after is not None and last_epoch <= run.average_after:
        raise CapmakeError(f"{name} ends at epoch {last_epoch} and would average nothing; lower `average_after`")
    if run.drop_worst and last_epoch <= run.drop_worst_after:
        raise CapmakeError(f"{name} ends at epoch {last_epoch} and would drop nothing; lower `drop_worst_after`")


def override_model(base: Settings, overrides: Settings) -> Settings:
    """Apply `overrides` to the model settings `base`. A different `architecture` discards `base`."""
    architecture = base.get("architecture", DEFAULT_ARCHITECTURE)
    if overrides.get("architecture", architecture) != architecture:
        return overrides
    return base | overrides


def _make_model(name: str, settings: Settings) -> ModelConfig:
    try:
        config_class = get_decoder_config_class(settings.get("architecture", DEFAULT_ARCHITECTURE))
    except CapmakeError as error:
        raise CapmakeError(f"{name}.model: {error}") from None
    model = validate_section(config_class, settings, name, "model")
    if settings.get("shape") and model.provides("subwords"):
        raise CapmakeError(f"{name}.model: `shape` is read from the language model's own files")
    return model
