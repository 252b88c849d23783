"""Detect an annotation file's format from its content, for the commands that take a file without a config."""

import re
from pathlib import Path

from capmake.config.datasets import ColumnsConfig, Format
from capmake.data.readers import formats
from capmake.data.readers.columns import find_layout, normalize_heading
from capmake.data.readers.tables import (
    MAX_TITLE_LINES,
    Header,
    find_header,
    infer_header,
    is_spreadsheet,
    list_header_candidates,
)
from capmake.data.readers.text_files import read_bytes, read_text

JSON_KEYS: dict[Format, tuple[str, ...]] = {
    "coco": ("annotations",),
    "msrvtt": ("videos", "sentences"),
    "karpathy": ("images", "sentences"),
    "vatex": ("videoID", "enCap"),
}
LINE_PATTERNS: dict[Format, str] = {
    "flickr8k": formats.FLICKR8K,
    "conceptual": formats.CONCEPTUAL,
    "tgif": formats.TGIF,
}
TAR_SIGNATURE, TAR_SIGNATURE_OFFSET = b"ustar", 257


def detect_format(path: Path, columns: ColumnsConfig | None = None, encoding: str | None = None) -> Format:
    """Return the format of `path`. If `columns` names a file or caption column, any text but JSON is a table."""
    if path.is_dir():
        return "sidecar"
    return _detect_binary_format(path) or _detect_text_format(path, columns or ColumnsConfig(), encoding)


def _detect_binary_format(path: Path) -> Format | None:
    head = read_bytes(path, TAR_SIGNATURE_OFFSET + len(TAR_SIGNATURE))
    if head.startswith(formats.PARQUET_SIGNATURE) or path.suffix.lower() == ".parquet":
        return "parquet"
    if (head[TAR_SIGNATURE_OFFSET:] == TAR_SIGNATURE and b"\0" in head) or path.suffix.lower() == ".tar":
        return "webdataset"
    if is_spreadsheet(path):
        return "spreadsheet"
    return None


def _detect_text_format(path: Path, columns: ColumnsConfig, encoding: str | None) -> Format:
    text = read_text(path, encoding)
    if re.match(r'\s*(\{\s*["}]|\[\s*[{\]])', text):
        is_list = re.match(r"\s*\[", text)
        for format, keys in JSON_KEYS.items():
            if is_list and format != "vatex":  # the others are objects, and a record may have a key like theirs
                continue
            if all(re.search(rf'"{key}"\s*:', text) for key in keys):  # a quote inside a string has a backslash
                return format
        return "json"
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson"):  # its reader names the line that is not JSON
        return "json"

    candidates = list_header_candidates(text)
    if columns.file or columns.caption:
        return "csv"
    if any(set(formats.MSVD_HEADINGS) <= set(map(normalize_heading, row.headings)) for row in candidates):
        return "msvd"
    if find_header(candidates, ColumnsConfig()):
        return "csv"
    head = text.split("\n", MAX_TITLE_LINES + 1)[: MAX_TITLE_LINES + 1]
    lines = [line.strip() for line in head if line.strip()]
    for format, pattern in LINE_PATTERNS.items():
        if 2 * sum(bool(re.fullmatch(pattern, line)) for line in lines) > len(lines):
            return format
    if path.suffix.lower() == ".csv" or _is_table(candidates, lines):
        return "csv"
    return "trecvid"


def _is_table(candidates: list[Header], lines: list[str]) -> bool:
    """Distinguish a table with unknown headings, or with none, from `ID sentence` lines."""
    if 2 * sum(line.count("\t") > 1 for line in lines) > len(lines):
        return True
    first_rows = [row for row in candidates if row.line_count == 1]
    if any(find_layout(row.headings, ColumnsConfig(), has_id=True, fallback=False).caption for row in first_rows):
        return True
    header = infer_header(candidates, ColumnsConfig())
    if header is None or header.line_count > 0:
        return False
    return header.delimiter != "\t" or header.headings[0] != "file"
