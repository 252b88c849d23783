"""`capmake caption`."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from capmake.inference.output_formats import FORMATS, check_output_suffix, format_captions, get_default_format
from capmake.utils.disk import check_output_path
from capmake.utils.files import write_text
from capmake.utils.plugins import load_plugins

if TYPE_CHECKING:
    from capmake.inference.captioner import CaptionResult


@click.command(short_help="Caption images and videos with a trained model.")
@click.argument("model", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("files", nargs=-1, required=True, metavar="FILE_OR_DIRECTORY...")
@click.option(
    "--format", "output_format", type=click.Choice(FORMATS), help="By default the --output's suffix, or text."
)
@click.option("--json", "as_json", is_flag=True, help="Short for --format json.")
@click.option("-o", "--output", "output_path", type=click.Path(dir_okay=False, path_type=Path), help="Write this file.")
@click.option("--plugin", "plugins", multiple=True, metavar="FILE.py", help="Load this plug-in first. Repeatable.")
@click.option("--search", type=click.Choice(["greedy", "beam", "sample", "consensus"]))
@click.option("--n-best", type=int, help="Captions for each file, in text, JSON, JSONL and CSV.")
@click.option("--beam", type=int, help="The beam size. It implies --search beam.")
@click.option("--length-penalty", type=float, help="Beam: 1 favours longer captions.")
@click.option("--groups", type=int, help="Beam: the groups of diverse beam search.")
@click.option("--diversity", type=float, help="Beam: the penalty for words that an earlier group chose.")
@click.option("--samples", type=int, help="Consensus: captions sampled for each file.")
@click.option("--temperature", type=float, help="Sample and consensus.")
@click.option("--top-p", type=float, help="Sample and consensus.")
@click.option("--seed", type=int, help="Sample and consensus.")
@click.option("--forbid", metavar="A,B", help="Of repeats, unknown and bad_endings; '' for none.")
def caption(
    model: Path,
    files: tuple[str, ...],
    output_format: str | None,
    as_json: bool,
    output_path: Path | None,
    plugins: tuple[str, ...],
    **decoding_options: Any,
) -> None:
    """Caption images and videos with a MODEL directory, by its default search unless you choose another.

    A file that cannot be read is named on standard error, the others are captioned, and the exit status is 1.
    """
    if as_json:
        output_format = "json"
    output_format = output_format or get_default_format(output_path)
    if output_path:
        check_output_suffix(output_path, output_format)
        check_output_path(output_path, map(Path, files))
    load_plugins(plugins)

    from capmake.inference.captioner import load

    captioner = load(model)
    inputs = captioner.input_reader.list_inputs(files)
    results = captioner.results(inputs, **_parse_decoding_options(decoding_options))
    failed_files: list[str] = []
    chunks = format_captions(output_format, inputs.names, _report_failures(results, failed_files))
    if output_path:
        text = "".join(chunks)
        if len(failed_files) < len(inputs.names):
            write_text(output_path, text)
    else:
        for chunk in chunks:
            click.echo(chunk, nl=False)
    if failed_files:
        sys.exit(1)


def _parse_decoding_options(options: dict[str, Any]) -> dict[str, Any]:
    """Convert the command's `options` to overrides of the model's decoding settings."""
    overrides = {key: value for key, value in options.items() if value is not None}
    if "beam" in overrides:
        overrides.setdefault("search", "beam")
    if "forbid" in overrides:
        overrides["forbid"] = overrides["forbid"].replace(",", " ").split()
    return overrides


def _report_failures(results: Iterable["CaptionResult"], failed_files: list[str]) -> Iterator["CaptionResult"]:
    """Yield the successful `results`. Print the others' errors, and append their files to `failed_files`."""
    for result in results:
        if result.error:
            failed_files.append(result.file)
            click.echo(f"Error: {result.error}", err=True)
        else:
            yield result
