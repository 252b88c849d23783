"""Read delimited text and spreadsheets as rows below a header."""

import ast
import csv
import io
import json
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from capmake.config.datasets import ColumnsConfig
from capmake.data.matching import is_media
from capmake.data.readers.columns import describe_missing_columns, find_layout, normalize_heading
from capmake.data.readers.text_files import read_bytes, read_text
from capmake.data.readers.text_files import read_lines as read_lines
from capmake.data.split_names import find_split_word, parse_split
from capmake.errors import CapmakeError, summarize_exception

MAX_TITLE_LINES = 20
MAX_SPREADSHEET_BYTES = 1 << 30  # after decompression
DELIMITERS = ",;\t|"
SPREADSHEET_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # .xlsx and .ods; .xls
# What R, pandas, SQL and Excel write for a missing value.
NA_MARKERS = {"NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N"}
NA_MARKERS |= {"#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#DIV/0!"}
STRING_LITERAL = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
LIST_LITERAL = re.compile(rf"\[\s*(?:(?:{STRING_LITERAL}|null|None|nan|NaN)\s*(?:,\s*)?)*\]")


class Row(NamedTuple):
    """A table row or a JSON object."""

    location: str  # for messages
    headings: tuple[str, ...]
    cells: Sequence[Any]
    item: str | None = None  # the id, where it is not in a cell
    split: str | None = None  # from the name of the enclosing sheet or JSON key
    follows_row: bool = False  # whether it is directly below another row of a CSV file or sheet


class Header(NamedTuple):
    line_count: int  # the lines that precede the data
    delimiter: str
    headings: tuple[str, ...]


def is_spreadsheet(path: Path) -> bool:
    return read_bytes(path, 4) in SPREADSHEET_SIGNATURES


def read_table(path: Path, columns: ColumnsConfig, encoding: str | None = None) -> list[Row]:
    """Read a spreadsheet or a delimited text file, whichever `path` holds."""
    if is_spreadsheet(path):
        return _read_spreadsheet(path, columns)
    text = read_text(path, encoding)
    candidates = list_header_candidates(text)
    header = find_header(candidates, columns) or infer_header(candidates, columns)
    if header is None:
        raise _build_header_error(path, candidates, columns)
    return list(_build_rows(f"{path}, line", header, _parse_delimited(path, text, header)))


def list_header_candidates(text: str) -> list[Header]:
    """Split each of the first lines of `text` at each delimiter."""
    candidates = []
    for line_number, line in enumerate(text.split("\n", MAX_TITLE_LINES + 1)[: MAX_TITLE_LINES + 1], 1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True))
            candidates.append(Header(line_number, delimiter, _trim_cells(cells)))
    return candidates


def find_header(candidates: list[Header], columns: ColumnsConfig) -> Header | None:
    """Return the first candidate that names a file column and a caption column."""
    for fallback in (False, True):
        for candidate in candidates:
            layout = find_layout(candidate.headings, columns, fallback=fallback)
            if layout.file and layout.caption and not any(map(is_media, candidate.headings)):
                return candidate
    return None


def infer_header(candidates: list[Header], columns: ColumnsConfig) -> Header | None:
    """Return headings for a table that has no header, from the column numbers in `columns` or from its first row."""
    first_rows = _select_first_line(candidates)
    if columns.file or columns.caption:
        column_numbers = [columns.file or "", *columns.caption]
        if not (first_rows and columns.caption and all(map(str.isdecimal, column_numbers))):
            return None
        # Commas are the likeliest to occur inside a caption.
        widest_row = max(first_rows, key=lambda row: (any(map(is_media, row.headings)), row.delimiter != ","))
        headings = tuple(map(str, range(1, len(widest_row.headings) + 1)))
        return find_header([Header(widest_row.line_count - 1, widest_row.delimiter, headings)], columns)
    for row in first_rows:
        headings = tuple(_infer_heading(cell, index) for index, cell in enumerate(row.headings))
        if sorted(headings) in (["caption", "file"], ["caption", "file", "split"]):
            return Header(row.line_count - 1, row.delimiter, headings)
    return None


def _infer_heading(cell: str, index: int) -> str:
    is_id = index == 0 and re.fullmatch(r"[\w-]*\d[\w-]*", cell[:200], re.ASCII)
    if is_id or is_media(cell):
        return "file"
    if index > 0 and cell.isalnum() and parse_split(cell):
        return "split"
    return "caption"


def _select_first_line(candidates: list[Header]) -> list[Header]:
    """Return the candidates of the first line that has several cells."""
    rows = [candidate for candidate in candidates if sum(map(bool, candidate.headings)) > 1]
    return [row for row in rows if row.line_count == rows[0].line_count]


def _build_header_error(path: Path, candidates: list[Header], columns: ColumnsConfig) -> CapmakeError:
    rows = _select_first_line(candidates) or candidates[:1]
    headings = max((row.headings for row in rows), key=len, default=())
    advice = describe_missing_columns(headings, columns)
    return CapmakeError(f"{path} has no header row with a file column and a caption column. {advice}")


def _trim_cells(cells: Sequence[str]) -> tuple[str, ...]:
    """Strip each cell, and drop the empty cells at the end."""
    trimmed = [cell.strip() for cell in cells]
    while trimmed and not trimmed[-1]:
        trimmed.pop()
    return tuple(trimmed)


def _parse_delimited(path: Path, text: str, header: Header) -> Iterator[tuple[int, tuple[str, ...]]]:
    lines = islice(io.StringIO(text), header.line_count, None)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    line_number = header.line_count + 1
    try:
        for cells in map(_trim_cells, reader):
            if len(cells) > len(header.headings):
                raise csv.Error(f"more cells than the header has; put quotes around text with {header.delimiter!r}")
            if header.delimiter == "\t" and any("\n" in cell and "\t" in cell for cell in cells):
                raise csv.Error("a quote runs on into the next row")
            yield line_number, cells
            line_number = header.line_count + reader.line_num + 1
    except csv.Error as error:
        raise CapmakeError(f"{path}, line {line_number}: check the quotes and separators ({error})") from None


def _build_rows(prefix: str, header: Header, lines: Iterator[tuple[int, tuple[str, ...]]]) -> Iterator[Row]:
    """Yield the data rows, padded to the header's width. Concatenated files repeat their header, which is skipped."""
    header_names = list(map(normalize_heading, header.headings))
    follows_row = False
    for line_number, cells in lines:
        if not cells or (normalize_heading(cells[0]) == header_names[0] and _is_header(cells, header_names)):
            follows_row = False
            continue
        padding = [""] * (len(header.headings) - len(cells))
        values = [*map(decode_cell, cells), *padding]
        yield Row(f"{prefix} {line_number}", header.headings, values, follows_row=follows_row)
        follows_row = True


def _is_header(cells: Sequence[str], header_names: list[str]) -> bool:
    return list(map(normalize_heading, cells)) == header_names


def format_cell(cell: object) -> str:
    """Return `cell` as stripped text, or "" for None and NaN."""
    if cell is None or cell != cell:
        return ""
    return str(cell).strip()


def decode_cell(cell: str) -> str | list[str] | None:
    """Return None for a missing-value marker, and the strings of a list as JSON, pandas or NumPy print it."""
    if cell in NA_MARKERS:
        return None
    if not (cell.startswith("[") and LIST_LITERAL.fullmatch(cell)):
        return cell
    strings = map(_decode_string_literal, re.findall(STRING_LITERAL, cell))
    return [string for string in strings if string not in NA_MARKERS]


def _decode_string_literal(literal: str) -> str:
    try:
        return json.loads(literal, strict=False)  # unlike Python, it joins the surrogate pairs of emoji
    except ValueError:
        pass
    try:
        with warnings.catch_warnings(action="ignore"):  # an unknown escape stays as written
            return ast.literal_eval(literal.replace("\n", " "))
    except (SyntaxError, ValueError):
        return literal[1:-1]


def _read_spreadsheet(path: Path, columns: ColumnsConfig) -> list[Row]:
    """Read every visible sheet that has a header. Among several, a sheet's name can give the split."""
    tables, first_candidates = {}, None
    for sheet_name, lines in _load_sheets(path).items():
        candidates = [Header(row_number, "", cells) for row_number, cells in enumerate(lines[: MAX_TITLE_LINES + 1], 1)]
        first_candidates = first_candidates or candidates
        header = find_header(candidates, columns) or infer_header(candidates, columns)
        if header:
            data_lines = islice(enumerate(lines, 1), header.line_count, None)
            padding = ("",) * (max(map(len, lines)) - len(header.headings))
            header = header._replace(headings=header.headings + padding)
            tables[sheet_name] = list(_build_rows(f"{path}, sheet {sheet_name}, row", header, data_lines))
        elif find_split_word(sheet_name):
            raise _build_header_error(Path(f"{path}, sheet {sheet_name},"), candidates, columns)
    if not tables:
        raise _build_header_error(path, first_candidates or [], columns)
    rows = []
    for sheet_name, sheet_rows in tables.items():
        split = find_split_word(sheet_name) if len(tables) > 1 else None
        rows += [row._replace(split=split) for row in sheet_rows]
    return rows


def _load_sheets(path: Path) -> dict[str, list[tuple[str, ...]]]:
    """Return the cells of each visible sheet as text."""
    import python_calamine as calamine

    sheets = {}
    try:
        content = io.BytesIO(read_bytes(path))
        if zipfile.is_zipfile(content):
            with zipfile.ZipFile(content) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_SPREADSHEET_BYTES:
                    raise CapmakeError(f"{path} exceeds {MAX_SPREADSHEET_BYTES >> 30} GB uncompressed. Save it as CSV.")
        content.seek(0)
        workbook = calamine.CalamineWorkbook.from_filelike(content)
        for metadata in workbook.sheets_metadata:
            if metadata.visible == calamine.SheetVisibleEnum.Visible:
                values = _load_sheet_values(workbook, metadata.name)
                sheets[metadata.name] = [_trim_cells(list(map(_format_value, row))) for row in values]
    except (calamine.CalamineError, zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
        raise CapmakeError(f"{path} is not a readable spreadsheet: {summarize_exception(error)}") from None
    return sheets


def _load_sheet_values(workbook: Any, sheet_name: str) -> list[list[Any]]:
    """Return a sheet's cells, with each merged range filled from its first cell."""
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=True)
    except MergedCellsNotSupported:  # those of .ods are read as in a CSV export
        return workbook.get_sheet_by_name(sheet_name, load_merged_cells=False).to_python(skip_empty_area=False)
    values = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges:
        for row in values[top : bottom + 1]:
            for column in range(left, min(right + 1, len(row))):
                row[column] = values[top][left]
    return values


def _format_value(value: object) -> str:
    """Format a cell as the spreadsheet shows it: the id 7 is stored as 7.0."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)
