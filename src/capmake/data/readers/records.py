"""Turn table rows and JSON objects into annotations."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from capmake.config.datasets import ColumnsConfig
from capmake.data.matching import is_media
from capmake.data.readers.annotations import Annotations, validate_id
from capmake.data.readers.columns import (
    CAPTION_HEADINGS,
    CONVERSATION_HEADINGS,
    SOURCE_VIDEO_HEADINGS,
    Layout,
    describe_missing_columns,
    find_layout,
    normalize_heading,
)
from capmake.data.readers.options import ReadOptions, format_columns_hint
from capmake.data.readers.segment_columns import SegmentChecker
from capmake.data.readers.split_columns import TRUE_VALUES, check_column_exists, read_column, read_split_column
from capmake.data.readers.tables import Row, decode_cell, format_cell
from capmake.errors import CapmakeError, format_truncated_list

log = logging.getLogger(__name__)

UNUSED_COLUMNS = "columns that may hold captions and are not in `columns.caption`"
NUMERIC_COLUMNS = "columns with a caption heading that hold only numbers"
FLAGGED_REFERENCES = "references flagged as rejected or precanned"
REJECTION_HEADINGS = ("is_rejected", "is_precanned")  # VizWiz
ASSISTANT_ROLES = {"assistant", "gpt", "model"}
NUMBER = re.compile(r"[+-]?(?:\d+(?:[.,]\d*)?|\.\d+)(?:[eE][+-]?\d+)?")


def add_rows(annotations: Annotations, rows: Sequence[Row], options: ReadOptions, source: object) -> None:
    """Add the captions, splits and source videos of `rows`, which come from the file `source`."""
    layouts = _find_layouts(annotations, rows, options.columns)
    segment_checker = SegmentChecker(options)
    items = []
    continued_locations = []
    null_ids = []
    item = ""
    for row in rows:
        layout = layouts[row.headings, row.item is not None]
        if row.item is not None:
            item = validate_id(row.item, row.location)
        elif row.follows_row and row.cells[layout.file[0]] == "":  # a merged cell, exported to CSV
            continued_locations.append(row.location)
        else:
            item = _extract_id(row, layout, options.columns)
        items.append(item)
        if is_flagged(row):
            annotations.leave_out(FLAGGED_REFERENCES, item)
            continue
        segment_checker.check_row(row, item)

        captions, has_null = _extract_captions(row, layout)
        if has_null and not captions:
            null_ids.append(item)
        for caption in captions or [""]:
            annotations.add(item, caption, row.location)

    add_splits(annotations, rows, items, options.columns, source)
    add_source_videos(annotations, rows, items, options.columns, source)
    if continued_locations:
        locations = format_truncated_list(continued_locations, 3)
        log.warning("%d rows have no file and continue the row above: %s", len(continued_locations), locations)
    if null_ids:
        ids = format_truncated_list(null_ids)
        log.warning("%s: the caption is null, and is read as empty, for the ids %s", source, ids)


def add_splits(
    annotations: Annotations, rows: Sequence[Row], items: Sequence[str], columns: ColumnsConfig, source: object
) -> None:
    """Assign each of `items` the split that its row gives."""
    split_column = read_split_column(rows, columns, source)
    for row, item, split in zip(rows, items, split_column.values, strict=True):
        if split:
            annotations.assign_split(item, split, row.location)
        elif row.split:
            annotations.assign_split(item, row.split, row.location)
    for heading in split_column.headings:
        if heading not in annotations.split_headings:
            annotations.split_headings.append(heading)


def add_source_videos(
    annotations: Annotations, rows: Sequence[Row], items: Sequence[str], columns: ColumnsConfig, source: object
) -> None:
    """Record the video that each of `items` was cut from, if a column other than the id's names it."""
    if columns.source_video:
        check_column_exists(rows, columns.source_video, "source_video", source)
        candidate_headings = [columns.source_video]
    else:
        names: set[str] = set()
        for headings in {row.headings for row in rows}:
            names.update(map(normalize_heading, headings))
        names.difference_update(map(normalize_heading, columns.ignore))
        candidate_headings = [name for name in SOURCE_VIDEO_HEADINGS if name in names]
    for heading in candidate_headings:
        for item, source_video in zip(items, read_column(rows, heading), strict=True):
            source_video = source_video.removesuffix(".0")  # pandas stores integers as floats if a column has a gap
            if source_video and (columns.source_video or source_video != item):
                annotations.source_videos.setdefault(item, source_video)


def is_flagged(row: Row) -> bool:
    """Return whether `row` is a reference that its dataset marks as rejected or precanned."""
    for heading in REJECTION_HEADINGS:
        if heading in row.headings and format_cell(row.cells[row.headings.index(heading)]).casefold() in TRUE_VALUES:
            return True
    return False


def _find_layouts(
    annotations: Annotations, rows: Sequence[Row], columns: ColumnsConfig
) -> dict[tuple[tuple[str, ...], bool], Layout]:
    """Return the layouts of `rows`, by their headings and by whether their id is outside the cells."""
    rows_by_key = defaultdict(list)
    for row in rows:
        rows_by_key[row.headings, row.item is not None].append(row)
    layouts = {}
    for key, matching_rows in rows_by_key.items():
        layouts[key] = _find_checked_layout(annotations, matching_rows, columns)
    return layouts


def _find_checked_layout(annotations: Annotations, rows: Sequence[Row], columns: ColumnsConfig) -> Layout:
    """Return the layout of `rows`, which share their headings, and list the caption columns that it leaves out."""
    headings, location = rows[0].headings, rows[0].location
    has_id = rows[0].item is not None
    layout = find_layout(headings, columns, has_id)
    numeric_headings = []
    if not columns.caption:
        for index in layout.caption:
            if normalize_heading(headings[index]) not in CAPTION_HEADINGS and _is_numeric_column(rows, index):
                numeric_headings.append(headings[index])
    if numeric_headings:
        columns = columns.model_copy(update={"ignore": [*columns.ignore, *numeric_headings]})
        layout = find_layout(headings, columns, has_id)

    if not layout.caption or not (has_id or layout.file):
        advice = describe_missing_columns(headings, columns)
        raise CapmakeError(f"{location}: the keys need to include a file and a caption. {advice}")
    if len(layout.file) > 1:
        raise CapmakeError(f"{location}: several columns could be the id. Keep one.")
    unused_headings = [headings[index] for index in layout.unused_caption]
    for reason, left_out_headings in ((NUMERIC_COLUMNS, numeric_headings), (UNUSED_COLUMNS, unused_headings)):
        for heading in left_out_headings:
            if heading not in annotations.left_out.get(reason, ()):
                annotations.leave_out(reason, heading)
    return layout


def _is_numeric_column(rows: Sequence[Row], index: int) -> bool:
    has_number = False
    for row in rows:
        value = format_cell(row.cells[index])
        if NUMBER.fullmatch(value):
            has_number = True
        elif value:
            return False
    return has_number


def _extract_id(row: Row, layout: Layout, columns: ColumnsConfig) -> str:
    cell = row.cells[layout.file[0]]
    if isinstance(cell, list) and len(cell) == 1:
        cell = cell[0]
    item = validate_id(cell, row.location)
    if item.isdecimal() and not columns.file:  # a row number would match 001.mp4, whichever file the row describes
        for index in [*layout.other, *layout.caption]:
            value = row.cells[index]
            is_file_name = isinstance(value, str) and is_media(value) and "://" not in value
            if is_file_name and (index in layout.other or " " not in value):
                heading = row.headings[index]
                raise CapmakeError(
                    f"{row.location}: the file may be {item} or {value}. "
                    f"Rename {heading!r} to `file`, or {format_columns_hint(file=heading)}."
                )
    return item


def _extract_captions(row: Row, layout: Layout) -> tuple[list[Any], bool]:
    """Return the non-empty captions of `row`, and whether one of its caption cells is null."""
    values = []
    for index in layout.caption:
        cell = row.cells[index]
        if row.headings[index].casefold() in CONVERSATION_HEADINGS:
            values.append(_extract_answer(cell, row.location))
            continue
        if isinstance(cell, str):  # JSON that was converted from a table keeps the table's cells
            cell = decode_cell(cell)
        if isinstance(cell, list):
            values += cell
        else:
            values.append(cell)
    captions = [value for value in values if value not in ("", None) and value == value]  # NaN is unequal
    return captions, None in values


def _extract_answer(turns: Any, location: str) -> Any:
    """Return the single answer of a conversation in LLaVA's or OpenAI's layout."""
    if not isinstance(turns, list):
        turns = []
    answers = []
    for turn in turns:
        if isinstance(turn, dict) and str(turn.get("from") or turn.get("role")) in ASSISTANT_ROLES:
            answers.append(turn.get("value") or turn.get("content"))
    if len(answers) != 1:
        raise CapmakeError(f"{location}: the conversation has {len(answers)} answers; expected one, the caption")
    if isinstance(answers[0], list):
        return " ".join(part["text"] for part in answers[0] if part.get("text"))
    return answers[0]
