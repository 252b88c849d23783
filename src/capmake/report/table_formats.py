"""Format the report's tables as CSV and LaTeX."""

from collections.abc import Sequence
from typing import Any

from capmake.metrics.comparisons import Estimate
from capmake.report.components import Cell, Table, TestedDifference
from capmake.utils.files import format_csv

MAX_UNWRAPPED_LENGTH = 26

# pandas does not escape `<`, `>` and `|`, or `[` and `*`, which a preceding `\\` would parse as its option.
LATEX_ESCAPES = str.maketrans(
    {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "&": r"\&",
        "%": r"\%",
        "$": r"\$",
        "#": r"\#",
        "_": r"\_",
        "{": r"\{",
        "}": r"\}",
        "[": "{[}",
        "*": "{*}",
        "\n": " ",
        "\r": " ",
    }
)


def format_csv_table(table: Table) -> str:
    """Format `table` with unrounded values. Interval bounds and p-values get separate columns."""
    headings = table.list_headings()
    flat_rows = []
    columns: dict[str, None] = {}  # an ordered set
    for row in table.rows:
        flat_row = {}
        for heading in headings:
            flat_row.update(_flatten_value(heading, row.get(heading)))
        flat_rows.append(flat_row)
        columns.update(dict.fromkeys(flat_row))
    value_rows = [list(map(flat_row.get, columns)) for flat_row in flat_rows]
    return format_csv([list(columns), *value_rows])


def format_latex_table(table: Table) -> str:
    """Format `table` for booktabs. To fit a page, notes go below their values and long text wraps."""
    header = list(map(Cell, table.list_headings()))
    body = table.format_rows()
    wrapped_width = min(0.5, 1.5 / len(header))
    column_specification = ""
    for column in zip(header, *body, strict=True):
        if column[0].text in table.formats:
            column_specification += "r"
        elif any(len(cell.text) > MAX_UNWRAPPED_LENGTH for cell in column):
            column_specification += rf"p{{{wrapped_width:.2f}\linewidth}}"
        else:
            column_specification += "l"
    lines = [
        f"% {' '.join(table.description.split())}",
        rf"\begin{{tabular}}{{{column_specification}}}",
        r"\toprule",
        _format_latex_row(header),
        r"\midrule",
        *map(_format_latex_row, body),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _flatten_value(heading: str, value: Any) -> dict[str, Any]:
    if isinstance(value, Estimate):
        return {heading: value.value, f"{heading} low": value.low, f"{heading} high": value.high}
    if isinstance(value, TestedDifference):
        return {heading: value.value, f"{heading} p": value.p}
    return {heading: value}


def _format_latex_row(cells: Sequence[Cell]) -> str:
    return " & ".join(map(_format_latex_cell, cells)) + r" \\"


def _format_latex_cell(cell: Cell) -> str:
    text = _escape_latex(cell.text)
    if not cell.note:
        return text
    return rf"\shortstack[r]{{{text}\\\tiny {_escape_latex(cell.note)}}}"


def _escape_latex(text: str) -> str:
    return text.translate(LATEX_ESCAPES).replace("--", "-{}-")
