"""Define `capmake init`, which starts a study."""

import shlex
from pathlib import Path

import click

from capmake.cli.paths import CONFIG_PATH
from capmake.utils.package_paths import list_presets

LIST_ROLES = ("caption", "ignore")


@click.command(short_help="Start a study.")
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
@click.option("--preset", type=click.Choice(list_presets()), help="Copy a complete study config.")
@click.option("--data", type=click.Path(exists=True, file_okay=False, path_type=Path), help="The data directory.")
@click.option(
    "--captions",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    multiple=True,
    help="A caption file, if it is outside the data directory or one of several candidates. Repeatable.",
)
@click.option(
    "--columns",
    metavar="ROLE=HEADING",
    multiple=True,
    help="A column's role: file, caption, split, source_video or ignore. Repeatable. "
    "caption and ignore take several headings, separated by commas.",
)
@click.option("--encoding", metavar="NAME", help="The text encoding of the caption files, such as cp1250.")
@click.option("--ignore-splits", is_flag=True, help="Draw new splits, whichever ones the data seems to declare.")
def init(
    directory: Path,
    preset: str | None,
    data: Path | None,
    captions: tuple[Path, ...],
    columns: tuple[str, ...],
    encoding: str | None,
    ignore_splits: bool,
) -> None:
    """Start a study in DIRECTORY: of your own data, from a preset, or the demo."""
    from capmake.starter import start_study

    data_options = {
        "--captions": captions,
        "--columns": columns,
        "--encoding": encoding,
        "--ignore-splits": ignore_splits,
    }
    for option, value in data_options.items():
        if value and (preset or not data):
            raise click.UsageError(f"{option} needs --data, and no --preset.")

    dataset_settings: dict[str, object] = {}
    if columns:
        dataset_settings["columns"] = _parse_columns(columns)
    if encoding:
        dataset_settings["encoding"] = encoding
    if ignore_splits:
        dataset_settings["split"] = "train"
    config_path = directory / CONFIG_PATH
    start_study(config_path, preset, data, captions, dataset_settings)
    click.echo(f"Wrote {config_path}. Next: cd {shlex.quote(str(directory))} && capmake check && capmake run")


def _parse_columns(assignments: tuple[str, ...]) -> dict[str, str | list[str]]:
    """Convert `ROLE=HEADING` strings to a dataset's `columns` setting."""
    headings: dict[str, str] = {}
    heading_lists: dict[str, list[str]] = {}
    for assignment in assignments:
        role, _, heading = assignment.partition("=")
        if not heading:
            raise click.UsageError(f"--columns needs ROLE=HEADING, as in file=Foto; got {assignment!r}.")
        if role in LIST_ROLES:
            heading_lists.setdefault(role, []).extend(heading.split(","))
        elif headings.setdefault(role, heading) != heading:
            raise click.UsageError(f"--columns gives {role} twice: {headings[role]!r} and {heading!r}.")
    return {**headings, **heading_lists}
