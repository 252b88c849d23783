"""Look up metrics, encoders and decoders by name. Built-in components register as plug-ins do.

An entry imports nothing until its class is needed, so a config can be checked without PyTorch.
"""

import importlib
import pkgutil
from collections.abc import Collection
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any

from capmake.errors import CapmakeError, format_unknown_choice

ClassReference = type | str  # a class, or its import target as "module:Class"


@dataclass(frozen=True)
class Component:
    name: str
    target: ClassReference
    label: str  # as the report shows it
    config: ClassReference | None  # the ConfigSection with its settings
    requires: frozenset[str]  # such as "references" or "java"
    provides: frozenset[str]  # such as "attention_maps"

    @property
    def module_name(self) -> str:
        """The module that defines the component's class."""
        if isinstance(self.target, str):
            return self.target.partition(":")[0]
        return self.target.__module__

    def load_class(self) -> Any:
        """Import and return the component's class."""
        return _resolve_class(self.target)

    def load_config_class(self) -> Any:
        """Import and return the class of the component's settings, or None if it has none."""
        if self.config is None:
            return None
        return _resolve_class(self.config)


class Registry:
    """The components of one kind. Installed packages add theirs through the entry point group `capmake.KINDs`."""

    def __init__(self, kind: str, builtin_module: str) -> None:
        """`builtin_module` registers the built-in components as it is imported."""
        self.kind = kind
        self._builtin_module = builtin_module
        self._components: dict[str, Component] = {}
        self._has_loaded_entry_points = False

    def register(
        self,
        name: str,
        target: ClassReference,
        *,
        label: str = "",
        config: ClassReference | None = None,
        requires: Collection[str] = (),
        provides: Collection[str] = (),
    ) -> None:
        """Add a component. A module that is run again may replace its own, but not another module's."""
        component = Component(name, target, label or name, config, frozenset(requires), frozenset(provides))
        previous = self._components.get(name)
        if previous and previous.module_name != component.module_name:
            raise CapmakeError(
                f"{component.module_name} registers the {self.kind} {name!r}, which {previous.module_name} already has"
            )
        self._components[name] = component

    def get_component(self, name: str) -> Component:
        """Return the component `name`, or raise CapmakeError with the valid names."""
        if name not in self:
            raise CapmakeError(format_unknown_choice(self.kind, name, self.list_names()))
        return self._components[name]

    def list_names(self) -> list[str]:
        """Return the names in the order of their registration."""
        importlib.import_module(self._builtin_module)
        self._load_entry_points()
        return list(self._components)

    def __contains__(self, name: object) -> bool:
        importlib.import_module(self._builtin_module)
        if name not in self._components:
            self._load_entry_points()
        return name in self._components

    def _load_entry_points(self) -> None:
        """Import each module that an entry point names, which registers its components."""
        if self._has_loaded_entry_points:
            return
        self._has_loaded_entry_points = True
        for entry_point in entry_points(group=f"capmake.{self.kind}s"):
            entry_point.load()


def _resolve_class(reference: ClassReference) -> Any:
    if isinstance(reference, str):
        return pkgutil.resolve_name(reference)
    return reference


METRICS = Registry("metric", "capmake.config.metric_names")
ENCODERS = Registry("encoder", "capmake.config.encoders")
DECODERS = Registry("decoder", "capmake.config.models")
