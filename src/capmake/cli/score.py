"""`capmake score`."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from capmake.config.metric_names import DEFAULT_METRICS, TokenizerName
from capmake.inference.output_formats import check_output_suffix, escape_surrogates
from capmake.registry import METRICS
from capmake.utils.disk import check_output_path
from capmake.utils.files import write_csv_file
from capmake.utils.plugins import load_plugins

if TYPE_CHECKING:
    from capmake.metrics.api import Comparison

ANNOTATIONS_PATH = click.Path(exists=True)
MIN_NAME_COLUMN_WIDTH = 8


@click.command()
@click.argument("references", type=ANNOTATIONS_PATH)
@click.argument("captions", type=ANNOTATIONS_PATH, nargs=-1, required=True)
@click.option("--metrics", metavar="A,B", help=f"By default {', '.join(DEFAULT_METRICS)}. Also spice, or a plug-in's.")
@click.option(
    "--plugin", "plugins", metavar="FILE.py", multiple=True, help="Import a file or module that adds metrics."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with unrounded scores.")
@click.option("--per-item", type=click.Path(dir_okay=False, path_type=Path), help="Write each item's scores as CSV.")
@click.option("--corpus", type=ANNOTATIONS_PATH, help="Count CIDEr's document frequencies in these references.")
@click.option("--tokeniser", type=click.Choice(get_args(TokenizerName)), default="ptb", show_default=True)
@click.option("--resamples", default=1000, show_default=True, help="For intervals and paired tests; 0 for none.")
@click.option("--seed", type=click.IntRange(0), default=0, help="The random seed for resampling.")
def score(
    references: str,
    captions: tuple[str, ...],
    metrics: str | None,
    plugins: tuple[str, ...],
    as_json: bool,
    per_item: Path | None,
    **options: Any,
) -> None:
    """Score files of CAPTIONS against REFERENCES. Each may be in any of capmake's formats."""
    from capmake.metrics.api import compare

    if per_item:
        check_output_suffix(per_item, "csv")
        check_output_path(per_item, map(Path, filter(None, [references, *captions, options["corpus"]])))
    load_plugins(plugins)
    comparison = compare(references, captions, _parse_metric_names(metrics), **options)
    file_names = [escape_surrogates(path) for path in captions]
    if per_item:
        write_csv_file(per_item, _iterate_item_rows(comparison, file_names))
    if as_json:
        click.echo(json.dumps(_serialize_comparison(comparison, captions), indent=1))
    else:
        click.echo("\n".join(_format_lines(comparison, file_names)))


def _parse_metric_names(option: str | None) -> Sequence[str]:
    """Split the value of `--metrics`. Unless it is registered as written, a name such as `CIDEr-D` is normalized."""
    if option is None:
        return DEFAULT_METRICS
    names = []
    for name in option.replace(",", " ").split():
        if name not in METRICS:
            name = name.lower().replace("-", "_")
        names.append(name)
    return names


def _serialize_comparison(comparison: Comparison, file_names: Sequence[str]) -> dict[str, Any]:
    systems = []
    for file_name, system in zip(file_names, comparison.systems, strict=True):
        systems.append(
            {"file": file_name, "items": len(system.captions), "scores": system.scores, "intervals": system.intervals}
        )
    differences = []
    for difference in comparison.differences:
        pair = {"first": file_names[difference.first], "second": file_names[difference.second]}
        differences.append(difference._asdict() | pair)
    return {
        "signature": comparison.signature,
        "items": comparison.items,
        "left_out": comparison.left_out,
        "systems": systems,
        "differences": differences,
    }


def _format_lines(comparison: Comparison, file_names: Sequence[str]) -> Iterator[str]:
    name_width = max(MIN_NAME_COLUMN_WIDTH, *map(len, comparison.systems[0].scores))
    for file_name, system in zip(file_names, comparison.systems, strict=True):
        yield f"{file_name}: {len(system.captions):,} of {comparison.items:,} items"
        for metric_name, value in system.scores.items():
            line = f"  {metric_name:{name_width}} {value:7.4f}"
            if system.intervals:
                low, high = system.intervals[metric_name]
                line += f"  (95%: {low:.4f} to {high:.4f})"
            yield line
    previous_pair = None
    for difference in comparison.differences:
        pair = (difference.first, difference.second)
        if pair != previous_pair:
            yield f"{file_names[difference.second]} less {file_names[difference.first]}, on {difference.items:,} items"
        previous_pair = pair
        yield f"  {difference.metric:{name_width}} {difference.lead:+7.4f}  (p = {difference.p:.3g})"
    for reason, count in comparison.left_out.items():
        yield f"Left out of the references: {count:,} {reason}"
    yield f"Signature: {comparison.signature}"


def _iterate_item_rows(comparison: Comparison, file_names: Sequence[str]) -> Iterator[list[object]]:
    yield ["file", "id", "caption", *comparison.systems[0].items]
    for file_name, system in zip(file_names, comparison.systems, strict=True):
        for (item_id, caption), *scores in zip(system.captions.items(), *system.items.values(), strict=True):
            yield [file_name, item_id, caption, *map(float, scores)]
