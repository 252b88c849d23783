"""Write a new study's config: the demo, a preset, or one that is sized for the user's data."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import yaml

from capmake.errors import CapmakeError
from capmake.utils.disk import check_output_path
from capmake.utils.files import write_text
from capmake.utils.package_paths import PIPELINE_DIRECTORY


def start_study(
    config_path: Path,
    preset: str | None,
    data_directory: Path | None,
    caption_paths: Sequence[Path],
    dataset_settings: Mapping[str, Any] | None = None,
) -> None:
    """Write `config_path`. Each dataset that is found in `data_directory` gets `dataset_settings`."""
    if config_path.exists():
        raise CapmakeError(f"{config_path} exists already. Choose another directory, or delete that file.")
    check_output_path(config_path, ())
    study_directory = config_path.parent
    if preset:
        text = _render_preset(preset, data_directory)
        if data_directory is None:
            (study_directory / "data").mkdir(parents=True, exist_ok=True)
    elif data_directory:
        absolute_paths = [path.absolute() for path in caption_paths]
        text = _render_recipe(
            data_directory.resolve(), absolute_paths, study_directory.resolve(), dataset_settings or {}
        )
    else:
        text = (PIPELINE_DIRECTORY / "config.yaml").read_text(encoding="utf-8")
    write_text(config_path, text)


def format_yaml(value: object) -> str:
    """Format `value` as one line of YAML, with quotes wherever YAML would read another type."""
    json_value = json.loads(json.dumps(value, default=str))
    text = yaml.safe_dump([json_value], default_flow_style=True, width=2**30, allow_unicode=True, sort_keys=False)
    return text.removeprefix("[").removesuffix("]\n")


def _render_preset(preset: str, data_directory: Path | None) -> str:
    text = (PIPELINE_DIRECTORY / f"presets/{preset}.yaml").read_text(encoding="utf-8")
    text = re.sub(r"#\n(#   .*\n)+", "", text, count=1)  # the comment with the command for a source checkout
    data_path = data_directory.resolve() if data_directory else "data"
    setting = f"data: {format_yaml(data_path)}  # DIR"
    return re.sub(r"^title: .*", lambda title: f"{title[0]}\n{setting}", text, count=1, flags=re.MULTILINE)


def _render_recipe(
    data_directory: Path, caption_paths: list[Path], study_directory: Path, dataset_settings: Mapping[str, Any]
) -> str:
    from capmake.starter.sizing import fit_recipe
    from capmake.starter.survey import survey_data

    if study_directory == data_directory:
        raise CapmakeError(
            f"The study would write its results into the data directory {data_directory}. Choose another directory."
        )
    survey = survey_data(data_directory, caption_paths, study_directory, dataset_settings)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("capmake", "starter"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["yaml"] = format_yaml
    template = environment.get_template("config.yaml.jinja")
    return template.render(data=data_directory, datasets=survey.datasets, **fit_recipe(survey.training_captions))
