"""Read a study's config file. In the workflow Snakemake loads it, and `read_yaml` only validates it."""

from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from capmake.config import check_config
from capmake.config.plan import Plan
from capmake.config.schema import Config
from capmake.errors import CapmakeError, summarize_exception

MAX_BYTES = 1 << 20
MAX_DEPTH = 20
MAX_VALUES = 1_000_000


class NodeSize(NamedTuple):
    """The size of a YAML node with its aliases expanded."""

    value_count: int
    depth: int


class StrictLoader(yaml.SafeLoader):
    """A YAML loader that rejects duplicate keys, and documents that exceed `MAX_DEPTH` or `MAX_VALUES`."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = 0
        self._node_sizes: dict[Any, NodeSize] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Compose a node and check its size, since a few lines of aliases can expand to a billion values."""
        event = self.peek_event()
        if self._depth >= MAX_DEPTH:
            raise _create_limit_error(event)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if not isinstance(event, yaml.AliasEvent):
            self._node_sizes[node] = self._measure_node(node)
        size = self._node_sizes.get(node)  # None for an alias inside its own anchor
        if size is None or size.value_count > MAX_VALUES or size.depth > MAX_DEPTH:
            raise _create_limit_error(event)
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Compose a mapping and reject duplicate keys, of which PyYAML would keep only the last."""
        node = super().compose_mapping_node(anchor)
        seen_keys = set()
        for key, _ in node.value:
            if str(key.value) in seen_keys:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} is repeated", problem_mark=key.start_mark)
            seen_keys.add(str(key.value))
        return node

    def _measure_node(self, node: Any) -> NodeSize:
        if isinstance(node, yaml.ScalarNode):
            return NodeSize(value_count=1, depth=1)
        children = node.value
        if isinstance(node, yaml.MappingNode):
            children = chain.from_iterable(node.value)
        value_count = 1
        child_depth = 0
        for child in children:
            child_size = self._node_sizes[child]
            value_count += child_size.value_count
            child_depth = max(child_depth, child_size.depth)
        return NodeSize(value_count, child_depth + 1)


def _create_limit_error(event: Any) -> yaml.MarkedYAMLError:
    problem = f"the config exceeds the limits of {MAX_DEPTH} levels and {MAX_VALUES:,} values"
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


def read_config(path: Path) -> tuple[Config, Plan]:
    """Read and validate the config file at `path`, and load its plug-ins."""
    if not path.is_file():
        raise CapmakeError(f"There is no {path} in {Path.cwd()}. Go to a study's directory, or start one: capmake init")
    values = read_yaml(path)
    try:
        return check_config(values or {})
    except CapmakeError as error:
        raise CapmakeError(f"{path}: {error}") from None


def read_yaml(path: Path) -> Any:
    """Parse the file at `path` with `StrictLoader`, or raise CapmakeError."""
    if path.stat().st_size > MAX_BYTES:
        raise CapmakeError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MB")
    try:
        return yaml.load(path.read_text(encoding="utf-8-sig"), StrictLoader)
    except UnicodeDecodeError as error:  # Snakemake reads the same file as UTF-8
        raise CapmakeError(f"{path} is not UTF-8 text (see byte {error.start:,}). Save it as UTF-8.") from None
    except OSError as error:
        raise CapmakeError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark and error.problem_mark.line + 1
        raise CapmakeError(f"{path}, line {line_number}: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise CapmakeError(f"{path} is not valid YAML: {summarize_exception(error)}") from None
