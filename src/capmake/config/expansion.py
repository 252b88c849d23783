"""Expand experiments and sweeps into training runs and ensembles, resolving `like` and `start`."""

from graphlib import CycleError, TopologicalSorter

from capmake.config.decoding import DecodingConfig, override_decoding
from capmake.config.ensembles import EnsembleConfig, check_members, make_ensemble
from capmake.config.plan import Plan, format_sweep_value
from capmake.config.runs import POLICY_KEYS, XE_KEYS, Settings, check_run, check_schedule, make_run, override_model
from capmake.config.schema import Config, EntryConfig, ExperimentConfig, SweepConfig
from capmake.config.section import validate_section
from capmake.errors import CapmakeError, format_unknown_choice

SCHEDULE_KEYS = {"rate", "rate_decay", "rate_decay_every", "warmup_steps", "cycle_epochs", "average_after"}


def make_plan(config: Config) -> Plan:
    """Expand `config`, or raise CapmakeError for settings that contradict each other."""
    entries: dict[str, EntryConfig] = {**config.experiments, **config.sweeps}
    plan = Plan(experiments={name: [name] for name in config.experiments})
    inheritable_settings: dict[str, Settings] = {}  # what `like` copies from each entry
    for name in _sort_entries(entries, config):
        entry = entries[name]
        base_settings: Settings = {}
        if entry.like:
            base_settings = inheritable_settings[entry.like]
        settings = _override_settings(base_settings, _get_explicit_settings(entry))
        if isinstance(entry, SweepConfig):
            variants, inheritable_settings[name] = _expand_sweep(name, entry, settings)
        else:
            variants = {name: settings}
            inheritable_settings[name] = settings
        if "members" in settings:
            _add_ensemble(name, entry, variants, plan)
        else:
            _add_runs(name, entry, variants, plan, config)
        decoding = _make_decoding(name, settings, plan, config)
        for model_name in [name, *plan.experiments.get(name, variants)]:
            plan.decodings[model_name] = decoding

    for name in plan.runs:
        _check_epochs(name, plan)
    for name, ensemble in plan.ensembles.items():
        _check_ensemble(name, ensemble, plan)
    for name, trials in plan.weight_sweeps.items():
        _check_ensemble(name, trials[0], plan)
    return plan


def _sort_entries(entries: dict[str, EntryConfig], config: Config) -> list[str]:
    """Return the names of `entries` in topological order by `like` and `start`."""
    dependencies = {}
    for name, entry in entries.items():
        if entry.like and entry.like not in entries:
            raise CapmakeError(f"{name}.like: {format_unknown_choice('experiment or sweep', entry.like, entries)}")
        if entry.start and entry.start not in config.experiments:
            raise CapmakeError(f"{name}.start: {format_unknown_choice('experiment', entry.start, config.experiments)}")
        if entry.last_epoch and "epochs" in entry.model_fields_set:
            raise CapmakeError(f"{name}: give `epochs` or `last_epoch`, not both")
        dependencies[name] = list(filter(None, [entry.like, entry.start]))
    try:
        return list(TopologicalSorter(dependencies).static_order())
    except CycleError as error:
        raise CapmakeError(f"`like` and `start` form a cycle: {' -> '.join(error.args[1])}") from None


def _get_explicit_settings(entry: EntryConfig) -> Settings:
    return entry.model_dump(exclude_unset=True, exclude={"like", "seeds", "vary"})


def _override_settings(base: Settings, overrides: Settings) -> Settings:
    """Apply `overrides` to `base`. Overriding a swept setting also removes it from `tuned_by`."""
    replaced_keys = set(overrides)
    base_is_xe = base.get("objective", "xe") == "xe"
    if "objective" in overrides and (overrides["objective"] == "xe") != base_is_xe:
        # A policy gradient diverges at cross-entropy's learning rate.
        replaced_keys |= SCHEDULE_KEYS | XE_KEYS | POLICY_KEYS | {"select"}
    if "optimizer" in overrides and (overrides["optimizer"] == "muon") != (base.get("optimizer") == "muon"):
        replaced_keys.add("weight_decay")
    if "epochs" in overrides:
        replaced_keys.add("last_epoch")
    if "members" in overrides:
        replaced_keys.add("weights")
    merged = _omit_keys(base, replaced_keys) | overrides
    merged["model"] = override_model(base.get("model", {}), overrides.get("model", {}))
    merged["decoding"] = override_decoding(base.get("decoding", {}), overrides.get("decoding", {}))
    merged["tuned_by"] = _omit_keys(base.get("tuned_by", {}), replaced_keys)
    return merged


def _omit_keys(settings: Settings, keys: set[str]) -> Settings:
    return {key: value for key, value in settings.items() if key not in keys}


def _expand_sweep(name: str, sweep: SweepConfig, settings: Settings) -> tuple[dict[str, Settings], Settings]:
    """Return the settings of each trial by name, and those of the best trial with the swept key under `tuned_by`."""
    ((swept_key, values),) = sweep.vary.items()
    if swept_key in sweep.model_fields_set:
        raise CapmakeError(f"{name}: `{swept_key}` is varied, so it cannot also have a value")
    trials = {}
    for value in values:
        trials[f"{name}-{format_sweep_value(value)}"] = _override_settings(settings, {swept_key: value})
    first_trial = next(iter(trials.values()))
    if len(trials) == 1:
        return trials, first_trial
    tuned_by = first_trial["tuned_by"] | {swept_key: name}
    return trials, first_trial | {"tuned_by": tuned_by}


def _expand_seeds(name: str, seeds: list[int], settings: Settings) -> dict[str, Settings]:
    first_seed, *other_seeds = dict.fromkeys(seeds)
    repeats = {name: settings | {"seed": first_seed}}
    for seed in other_seeds:
        repeats[f"{name}-seed{seed}"] = settings | {"seed": seed}
    return repeats


def _add_runs(name: str, entry: EntryConfig, variants: dict[str, Settings], plan: Plan, config: Config) -> None:
    settings = next(iter(variants.values()))
    start = settings.get("start")
    if start in plan.ensembles:
        raise CapmakeError(f"{name}.start: {start} is an ensemble; start from one of its members")
    explicit_settings = _get_explicit_settings(entry)
    if isinstance(entry, SweepConfig):
        (swept_key,) = entry.vary
        explicit_settings[swept_key] = settings[swept_key]
    if "weights" in explicit_settings:
        raise CapmakeError(f"{name}: `weights` needs `members`")
    if isinstance(entry, ExperimentConfig):
        variants = _expand_seeds(name, entry.seeds, settings)
        plan.experiments[name] = list(variants)

    parent = plan.runs[start] if start else None
    runs = {}
    for run_name, run_settings in variants.items():
        runs[run_name] = config.with_precision(make_run(name, run_settings, parent))
    check_run(name, explicit_settings, next(iter(runs.values())), config)
    if isinstance(entry, ExperimentConfig):
        plan.runs.update(runs)
    elif len(runs) > 1:
        plan.runs.update(runs)
        plan.sweeps[name] = list(runs)


def _add_ensemble(name: str, entry: EntryConfig, variants: dict[str, Settings], plan: Plan) -> None:
    training_keys = entry.model_fields_set & {"seeds", "select"}
    if isinstance(entry, ExperimentConfig) and training_keys:
        raise CapmakeError(f"{name}: an ensemble is not trained, so `{min(training_keys)}` belongs to its members")
    ensembles = [make_ensemble(name, settings) for settings in variants.values()]
    if isinstance(entry, ExperimentConfig):
        plan.ensembles[name] = ensembles[0]
    elif len(ensembles) > 1:
        plan.weight_sweeps[name] = ensembles


def _make_decoding(name: str, settings: Settings, plan: Plan, config: Config) -> DecodingConfig:
    defaults: Settings = {}
    if config.tokeniser == "characters":  # many words in such scripts repeat a character
        defaults["forbid"] = ["unknown", "bad_endings"]
    if settings.get("start"):
        defaults |= plan.decodings[settings["start"]].to_dict()
    if "precision" in settings:
        defaults["precision"] = settings["precision"]
    values = override_decoding(defaults, settings["decoding"])
    return config.with_precision(validate_section(DecodingConfig, values, name, "decoding"))


def _check_epochs(name: str, plan: Plan) -> None:
    run = plan.runs[name]
    start_epochs = plan.list_possible_start_epochs(run)
    for epoch in start_epochs:
        if not run.start:
            raise CapmakeError(f"{name}: `start_epoch` needs `start`")
        parent = plan.runs[run.start]
        parent_last_epoch = parent.last_epoch
        if parent_last_epoch is None and not parent.start:
            parent_last_epoch = parent.epochs
        if parent_last_epoch and epoch > parent_last_epoch:
            raise CapmakeError(
                f"{name}: cannot start at epoch {epoch}, since {run.start} ends at epoch {parent_last_epoch}"
            )
        if run.last_epoch and epoch >= run.last_epoch:
            raise CapmakeError(f"{name}: `last_epoch` {run.last_epoch} is not after the start at epoch {epoch}")
    if run.last_epoch:
        check_schedule(name, run, run.last_epoch)
    elif run.start_epoch or not run.start:  # otherwise the last epoch is known only after the parent has trained
        check_schedule(name, run, max(start_epochs, default=0) + run.epochs)


def _check_ensemble(name: str, ensemble: EnsembleConfig, plan: Plan) -> None:
    check_members(name, ensemble, plan.trained)
    subword_models = set(map(plan.get_subword_model, ensemble.members))
    if len(subword_models) > 1 and plan.decodings[name].search != "consensus":
        raise CapmakeError(f"{name}: a language model joins other models only through `decoding: consensus`")
