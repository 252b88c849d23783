"""Validate a study's config, and expand it into training runs and ensembles."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from capmake.config.plan import Plan
    from capmake.config.schema import Config


def check_config(values: Mapping[str, Any]) -> "tuple[Config, Plan]":
    """Load the plug-ins that the parsed YAML `values` list, validate `values`, and expand them into a plan."""
    # The CLI imports this package for `metric_names`, and starts without pydantic.
    from capmake.config.expansion import make_plan
    from capmake.config.schema import Config, PluginSettings
    from capmake.config.section import validate_section
    from capmake.utils.plugins import load_plugins

    if isinstance(values, Mapping):  # `Config` reports any other type
        load_plugins(validate_section(PluginSettings, values).plugins)
    config = validate_section(Config, values).resolve_paths()
    return config, make_plan(config)
