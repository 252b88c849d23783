"""Refuse rows that describe time segments, since their captions would be given to the whole file."""

import re
from collections.abc import Sequence

from capmake.data.listing import IMAGE_EXTENSIONS
from capmake.data.readers.columns import normalize_heading
from capmake.data.readers.options import ReadOptions, format_columns_hint
from capmake.data.readers.tables import Row
from capmake.errors import CapmakeError

SINGLE_FRAME_EXTENSIONS = IMAGE_EXTENSIONS - {"gif"}
UNIT = "time|timestamp|timecode|tc|ts|pts|frame|offset|pos|position|point|seconds?|secs?|ms|millis|min|at|idx|num|[st]"
SUBJECT = "clip|segment|seg|video|event|action|scene|shot|moment|caption|narration"
# The group is the heading without its subject and units.
TIME_HEADING = re.compile(
    rf"(?:{SUBJECT}|{UNIT}){{0,2}}?(start|begin|end|stop|finish|from|to|in|out|onset|offset|t[012])(?:{UNIT}){{0,2}}"
)
RANGE_HEADING = re.compile(rf"(?:{SUBJECT}|time)?(?:time(?:stamp|code)?|segment|interval|span|range|window)s?")
BOUNDARY_NAMES = {"start", "begin", "end", "stop"}
BOUNDARY_PAIRS = [("from", "to"), ("in", "out"), ("onset", "offset"), ("t0", "t1"), ("t1", "t2"), ("start", "finish")]

TIME = re.compile(r"\d+(?:[:;]\d+)+(?:[.,]\d+)?|\d+(?:\.\d+)?")
TIME_SEPARATORS = re.compile(r"(?:[\s\[\](){}'\",:;~>\u2013-]|start|end|to|days|sec|PT|[hms])*", re.IGNORECASE)
# Dates and Unix times record when a row was written.
WALL_CLOCK_TIME = re.compile(r"\d{4}-\d\d-\d\d|\d\d-\d\d-\d{4}|(?<![\d.])\d{10}")


class SegmentChecker:
    """Check the rows of one annotation file."""

    def __init__(self, options: ReadOptions) -> None:
        self._pairs_media = options.pairs_media
        self._ignored_names = set(map(normalize_heading, options.columns.ignore))
        self._columns_by_headings: dict[tuple[str, ...], dict[int, int]] = {}
        self._times_by_item: dict[str, list[str]] = {}

    def check_row(self, row: Row, item: str) -> None:
        """Raise CapmakeError if `row` describes a segment of `item`. Scoring accepts one time range per id."""
        if row.headings not in self._columns_by_headings:
            self._columns_by_headings[row.headings] = _find_time_columns(row.headings, self._ignored_names)
        headings = []
        times = []
        has_several_ranges = False
        for index, min_time_count in self._columns_by_headings[row.headings].items():
            cell_times = _parse_times(row.cells[index])
            if len(cell_times) >= min_time_count:
                headings.append(row.headings[index])
                times += cell_times
                has_several_ranges |= len(cell_times) > 2
        if not times or item.rpartition(".")[2].casefold() in SINGLE_FRAME_EXTENSIONS or _is_cut_clip(item, times):
            return

        problem = f"{row.location}: the columns {', '.join(headings)} describe a segment of {item}"
        if self._pairs_media:
            raise CapmakeError(
                f"{problem}, and segments are not supported. Cut each segment into its own file. "
                f"If the files are already cut, {format_columns_hint(ignore=headings)}."
            )
        if has_several_ranges or self._times_by_item.setdefault(item, times) != times:
            raise CapmakeError(
                f"{problem}, which has several time ranges. Give each segment its own id, "
                "or delete those columns if the captions describe the whole file."
            )


def _find_time_columns(headings: Sequence[str], ignored_names: set[str]) -> dict[int, int]:
    """Return, by column index, how many times a cell must hold to describe a segment."""
    min_time_counts = {}
    boundary_names = {}
    for index, heading in enumerate(headings):
        if normalize_heading(heading) in ignored_names:
            continue
        name = normalize_heading(re.split(r"[(\[]", heading)[0]).replace(".", "")  # without a unit such as (mm:ss)
        match = TIME_HEADING.fullmatch(name)
        if match:
            boundary_names[index] = match[1]
        elif RANGE_HEADING.fullmatch(name):
            min_time_counts[index] = 2

    accepted_names = set(BOUNDARY_NAMES)
    for pair in BOUNDARY_PAIRS:
        if set(pair) <= set(boundary_names.values()):
            accepted_names.update(pair)
    for index, name in boundary_names.items():
        if name in accepted_names:
            min_time_counts[index] = 1
    return dict(sorted(min_time_counts.items()))


def _parse_times(cell: object) -> list[str]:
    """Return the times in a cell such as `5`, `00:05` or `[0, 5]`, or an empty list if it holds anything else."""
    text = str(cell)
    if WALL_CLOCK_TIME.search(text) or not TIME_SEPARATORS.fullmatch(TIME.sub(" ", text)):
        return []
    return [time.removesuffix(".0") for time in TIME.findall(text)]


def _is_cut_clip(item: str, times: list[str]) -> bool:
    """Return whether `item` is named VIDEO_START_END after `times`."""
    if len(times) != 2:
        return False
    start, end = map(re.escape, times)
    return bool(re.search(rf"[_-]0*{start}(?:\.0)?[_-]0*{end}(?:\.0)?(?:\.\w+)?$", item))
