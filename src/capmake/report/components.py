"""The tables, charts and sections of the report. Each table and chart is also written as a file."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from capmake.metrics.comparisons import Estimate

SCORE_FORMAT = "{:.3f}"
SIGNED_FORMAT = "{:+.3f}"
PERCENT_FORMAT = "{:.1%}"
COUNT_FORMAT = "{:,.0f}"
MEAN_FORMAT = "{:.1f}"
GENERAL_FORMAT = "{:g}"

Row = dict[str, Any]  # by heading: text, a number, an Estimate, a TestedDifference or None


class TestedDifference(NamedTuple):
    value: float
    p: float


class Cell(NamedTuple):
    text: str
    note: str = ""  # an interval or a p-value, shown below the text
    numeric_value: float | None = None


@dataclass
class Table:
    name: str  # the stem of its files, and part of its HTML ids
    title: str
    description: str
    rows: Sequence[Mapping[str, Any]]
    formats: Mapping[str, str] = field(default_factory=dict)  # by the heading of a numeric column

    def list_headings(self) -> list[str]:
        """Return the headings of the non-empty columns, in order of first appearance."""
        has_values: dict[str, bool] = {}
        for row in self.rows:
            for heading, value in row.items():
                has_values[heading] = has_values.get(heading, False) or value not in (None, "")
        return list(filter(has_values.get, has_values))

    def format_rows(self) -> list[list[Cell]]:
        """Return the cells of each row, for the non-empty columns."""
        headings = self.list_headings()
        formatted_rows = []
        for row in self.rows:
            formatted_rows.append([self._format_cell(heading, row.get(heading)) for heading in headings])
        return formatted_rows

    def _format_cell(self, heading: str, value: Any) -> Cell:
        if value is None:
            return Cell("")
        if heading not in self.formats:
            return Cell(str(value))
        format_value = self.formats[heading].format
        if isinstance(value, Estimate):
            interval = f"{format_value(value.low)} to {format_value(value.high)}"
            return Cell(format_value(value.value), interval, value.value)
        if isinstance(value, TestedDifference):
            return Cell(format_value(value.value), f"p = {value.p:.2g}", value.value)
        return Cell(format_value(value), "", value)


class Chart(NamedTuple):
    name: str  # the stem of its file
    title: str
    description: str
    svg: str


class Section(NamedTuple):
    name: str  # its HTML id
    title: str
    tables: list[Table]
    charts: list[Chart]


def build_section(name: str, title: str, components: Iterable[Table | Chart]) -> Section:
    """Group `components` into a section, omitting tables without rows."""
    section = Section(name, title, [], [])
    for component in components:
        if isinstance(component, Chart):
            section.charts.append(component)
        elif component.rows:
            section.tables.append(component)
    return section
