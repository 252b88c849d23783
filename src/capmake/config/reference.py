"""Generate docs/reference.md from the config classes: `python -m capmake.config.reference > docs/reference.md`."""

import ast
import inspect
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo
from pydantic_core import to_json

from capmake.config import datasets, decoding, encoders, schema, training
from capmake.config.section import ConfigSection
from capmake.registry import DECODERS

INTRODUCTION = "Generated from `src/capmake/config`. [Config](config.md) explains how the sections relate."
BOUND_SIGNS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def render_reference() -> str:
    """Return the Markdown page, with one table for each section of the config."""
    lines = ["# Config reference", "", INTRODUCTION]
    for title, config_classes in _get_sections().items():
        lines += ["", f"## {title}", "", "| Key | Default | Values | Meaning |", "|---|---|---|---|"]
        for config_class in config_classes:
            for key, description in _parse_descriptions(config_class):
                field = config_class.model_fields[key]
                lines.append(f"| `{key}` | {_format_default(field)} | {_format_values(field)} | {description} |")
    return "\n".join(lines)


def _get_sections() -> dict[str, list[type[ConfigSection]]]:
    sections: dict[str, list[type[ConfigSection]]] = {
        "The study": [schema.Config],
        "A dataset": [datasets.DatasetConfig],
        "A dataset's columns": [datasets.ColumnsConfig],
        "A download": [datasets.DownloadConfig],
        "Generated data": [datasets.GenerateConfig],
        "The vocabulary": [datasets.VocabularyConfig],
        "An encoder": [encoders.EncoderConfig],
        "Imported features": [encoders.ImportedFeaturesConfig],
        "An experiment": [schema.EntryConfig, schema.ExperimentConfig, training.TrainingConfig],
        "The stopping rule": [training.StoppingConfig],
    }
    for name in DECODERS.list_names():
        sections[f"The model `{name}`"] = [DECODERS.get_component(name).load_config_class()]
    sections["Decoding"] = [decoding.DecodingConfig]
    sections["A sweep"] = [schema.SweepConfig]
    sections["Checkpoints"] = [training.CheckpointConfig]
    sections["Published scores"] = [schema.PublishedScoresConfig]
    return sections


def _parse_descriptions(config_class: type[ConfigSection]) -> Iterator[tuple[str, str]]:
    """Yield each field that `config_class` itself declares, with the string literal that follows it."""
    definition: Any = ast.parse(inspect.getsource(config_class)).body[0]
    for statement, next_statement in pairwise(definition.body):
        if isinstance(statement, ast.AnnAssign) and isinstance(next_statement, ast.Expr):
            yield ast.unparse(statement.target), ast.literal_eval(next_statement.value)


def _format_default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default in (None, "", [], {}) or isinstance(field.default, ConfigSection):
        return ""
    text = to_json(field.default).decode()
    text = text.replace('"', "").replace(",", ", ").replace(":", ": ")
    return f"`{text}`"


def _format_values(field: FieldInfo) -> str:
    """Return the choices of `field` or, if it has none, its numeric bounds."""
    choices = []
    for annotation in [field.annotation, *field.metadata]:
        choices += _list_choices(annotation)
    if choices:
        return ", ".join(f"`{choice}`" for choice in choices)
    bounds = []
    for constraint in field.metadata:
        for attribute, sign in BOUND_SIGNS.items():
            bound = getattr(constraint, attribute, None)
            if bound is not None:
                bounds.append(f"{sign} {bound:,}")
    return ", ".join(bounds)


def _list_choices(annotation: Any) -> list[str]:
    """Return the values of each `Literal` in `annotation`, and of each metadata object that has `list_choices()`."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    if hasattr(annotation, "list_choices"):
        return list(annotation.list_choices())
    choices = []
    for argument in get_args(annotation):
        choices += _list_choices(argument)
    return choices


if __name__ == "__main__":
    print(render_reference())
