"""Read the objects of a JSON or JSON Lines file as rows."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from capmake.config.datasets import ColumnsConfig
from capmake.data.readers.columns import find_layout
from capmake.data.readers.options import ReadOptions
from capmake.data.readers.tables import Row
from capmake.data.readers.text_files import parse_documents, read_text
from capmake.data.split_names import find_split_word
from capmake.errors import CapmakeError

CONTAINER_KEYS = ("data", "items", "records", "rows", "samples")


def build_row(location: str, record: Any, item: str | None = None, split: str | None = None) -> Row:
    """Convert the JSON object `record` to a row."""
    if not isinstance(record, dict):
        raise CapmakeError(f"{location}: expected a JSON object, found {record!r:.60}")
    return Row(location, tuple(record), list(record.values()), item, split)


def read_json_rows(path: Path, options: ReadOptions) -> Iterator[Row]:
    """Yield the records of JSON Lines, a list, an object of lists, or an object that maps ids to captions."""
    documents = list(parse_documents(read_text(path, options.encoding), path))
    for line_number, document in documents:
        if isinstance(document, list):
            for entry_number, record in enumerate(document, 1):
                yield build_row(f"{path}, entry {entry_number}", record)
        elif len(documents) > 1 or not isinstance(document, dict) or _is_record(document, options.columns):
            yield build_row(f"{path}, line {line_number}", document)
        else:
            rows = list(_read_container_rows(path, document, options.columns))
            yield from rows or _read_mapping_rows(path, document, options.columns)


def _is_record(value: dict[str, Any], columns: ColumnsConfig) -> bool:
    layout = find_layout(list(value), columns)
    return bool(layout.file and layout.caption)


def _read_container_rows(path: Path, document: dict[str, Any], columns: ColumnsConfig) -> Iterator[Row]:
    """Yield the records under keys such as TextCaps' `data`, or `train` and `test`."""
    for key, records in document.items():
        if not (isinstance(records, list) and records and isinstance(records[0], dict)):
            continue
        split = find_split_word(key)
        if not (split or key in CONTAINER_KEYS):
            continue
        if key == "data" or find_layout(list(records[0]), columns).file:
            for entry_number, record in enumerate(records, 1):
                yield build_row(f"{path}, entry {entry_number} of {key!r}", record, split=split)


def _read_mapping_rows(path: Path, document: dict[str, Any], columns: ColumnsConfig) -> Iterator[Row]:
    """Yield the rows of an object that maps each id to captions, to a record or to a list of records."""
    caption_key = columns.caption[0] if columns.caption else "caption"
    for item, value in document.items():
        if isinstance(value, dict):
            records = [value]
        elif isinstance(value, list) and value and all(isinstance(entry, dict) for entry in value):
            records = value
        else:
            records = [{caption_key: value}]
        for record in records:
            yield build_row(f"{path}, id {item[:60]!r}", record, item)
