"""Build and validate the settings of an ensemble of other experiments' models."""

from collections.abc import Collection

from capmake.config.metric_names import EpochMetricName
from capmake.config.runs import Settings
from capmake.config.schema import Weights
from capmake.config.section import ConfigSection, validate_section
from capmake.errors import CapmakeError, format_unknown_choice

ENSEMBLE_KEYS = {"members", "weights", "decoding", "select", "tuned_by"}


class EnsembleConfig(ConfigSection):
    members: list[str]
    weights: Weights
    select: EpochMetricName = "cider_d"
    tuned_by: str | None = None  # the sweep whose best trial supplies the weights


def make_ensemble(name: str, settings: Settings) -> EnsembleConfig:
    """Validate the `settings` of the entry `name` as an ensemble. The weights default to 1 each."""
    for key in sorted(settings.keys() - ENSEMBLE_KEYS):
        if settings[key] != {}:
            raise CapmakeError(f"{name}: an ensemble is not trained, so `{key}` belongs to its members")
    member_count = len(settings["members"])
    weights = settings.get("weights", [1] * member_count)
    if not isinstance(weights, list):
        raise CapmakeError(f"{name}: each trial needs a list of weights, as in `[[1, 0], [0.5, 0.5]]`")
    sweep_name = settings.get("tuned_by", {}).get("weights")
    values = {"members": settings["members"], "weights": weights, "tuned_by": sweep_name}
    if "select" in settings:
        values["select"] = settings["select"]
    ensemble = validate_section(EnsembleConfig, values, name)
    if len(ensemble.weights) != member_count or not any(ensemble.weights):
        raise CapmakeError(f"{name}: `weights` needs a number for each of the {member_count} members, not all 0")
    return ensemble


def check_members(name: str, ensemble: EnsembleConfig, trained_names: Collection[str]) -> None:
    """Raise CapmakeError if a member of `ensemble` is not in `trained_names`."""
    for member in ensemble.members:
        if member not in trained_names:
            raise CapmakeError(f"{name}.members: {format_unknown_choice('trained experiment', member, trained_names)}")
