"""Format captions for other programs."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from capmake.data.listing import EXTENSIONS
from capmake.errors import CapmakeError, format_truncated_list
from capmake.utils.files import format_csv

if TYPE_CHECKING:
    from capmake.inference.captioner import CaptionResult

FORMATS = ("text", "json", "jsonl", "csv", "coco", "trecvid")
# The formats that a file with each suffix may hold, with the default first.
FORMATS_BY_SUFFIX = {
    "json": ("json", "coco"),
    "jsonl": ("jsonl",),
    "ndjson": ("jsonl",),
    "csv": ("csv",),
    "tsv": ("text",),
    "coco": ("coco",),
    "trecvid": ("trecvid",),
}
# Suffixes of formats that capmake does not write. Any other, such as `.txt` or `.out`, names no format.
UNSUPPORTED_SUFFIXES = {
    *("xls", "xlsx", "xlsm", "xlsb", "ods", "numbers"),
    *("srt", "vtt", "ass", "ssa", "sub", "sbv", "scc", "ttml", "dfxp", "lrc"),
    *("parquet", "arrow", "feather", "avro", "orc", "db", "sqlite", "sqlite3", "sql", "h5", "hdf5"),
    *("pkl", "pickle", "npy", "npz", "pt", "pth", "safetensors", "mat", "msgpack", "tfrecord"),
    *("xml", "xmp", "yaml", "yml", "toml", "ini", "json5", "ipynb", "html", "htm", "md", "rst", "tex", "svg"),
    *("pdf", "doc", "docx", "odt", "rtf", "ppt", "pptx"),
    *("zip", "tar", "tgz", "gz", "bz2", "xz", "zst", "7z"),
    *EXTENSIONS,
}
SUFFIX_PATTERN = re.compile(r"\.[A-Za-z0-9]{2,4}$")
COCO_ID_PATTERN = re.compile(r"(?:COCO_[a-z]+\d{4}_)?([0-9]+)")  # 42 in COCO_val2014_000000000042


def get_default_format(output_path: Path | None) -> str:
    """Return the format that the suffix of `output_path` names, or `text`."""
    if output_path is None:
        return "text"
    return FORMATS_BY_SUFFIX.get(_get_suffix(output_path), ("text",))[0]


def check_output_suffix(output_path: Path, output_format: str) -> None:
    """Refuse an `output_path` whose suffix names a format other than `output_format`."""
    suffix = _get_suffix(output_path)
    if suffix in UNSUPPORTED_SUFFIXES:
        raise CapmakeError(f"{output_path}: capmake does not write .{suffix} files. Use another suffix, such as .csv.")
    if output_format not in FORMATS_BY_SUFFIX.get(suffix, FORMATS):
        raise CapmakeError(f"{output_path}: the output format is {output_format}, not .{suffix}. Use another suffix.")


def format_captions(output_format: str, files: Sequence[str], results: Iterable[CaptionResult]) -> Iterator[str]:
    """Yield the output in chunks. The names of all `files` are checked before the first result is requested."""
    return map(escape_surrogates, _format_results(output_format, files, results))


def escape_surrogates(text: str) -> str:
    """Escape the bytes of a file name that are not UTF-8, as in `caf\\udce9.jpg`. JSON has the same escape."""
    return text.encode(errors="backslashreplace").decode()


def _get_suffix(path: Path) -> str:
    return path.suffix[1:].lower()


def _format_results(output_format: str, files: Sequence[str], results: Iterable[CaptionResult]) -> Iterator[str]:
    if output_format == "json":
        yield _format_json([_build_json_row(result) for result in results])
    elif output_format == "jsonl":
        for result in results:
            yield json.dumps(_build_json_row(result), ensure_ascii=False) + "\n"
    elif output_format == "coco":
        ids = _assign_ids(output_format, files)
        yield _format_json([{"image_id": ids[result.file], "caption": result.caption} for result in results])
    elif output_format == "trecvid":
        ids = _assign_ids(output_format, files)
        for result in results:
            yield f"{ids[result.file]} {result.caption}\n"
    elif output_format == "csv":
        rows = [("file", "caption")]
        for result in results:
            for candidate in result.candidates:
                rows.append((result.file, candidate.caption))
        yield format_csv(rows)
    else:
        for result in results:
            name = result.file
            if not name.isprintable():
                name = repr(name)
            for candidate in result.candidates:
                yield f"{name}\t{candidate.caption}\n"


def _assign_ids(output_format: str, files: Sequence[str]) -> dict[str, str | int]:
    """Return a unique id for each of `files`: its stem, or under `coco` an integer if every stem has one."""
    stems = {}
    integer_ids = {}
    for file in files:
        stems[file] = SUFFIX_PATTERN.sub("", PurePath(file).name)
        match = COCO_ID_PATTERN.fullmatch(stems[file])
        if match:
            integer_ids[file] = int(match[1])

    ids: dict[str, str | int] = dict(stems)
    if output_format == "coco" and len(integer_ids) == len(stems):
        ids.update(integer_ids)
    if output_format == "trecvid":
        invalid_files = [file for file, stem in stems.items() if len(stem.split()) != 1]
        if invalid_files:
            examples = format_truncated_list(invalid_files)
            raise CapmakeError(f"A TRECVID id cannot contain a space: {examples}. Rename them, or choose CSV.")

    id_counts = Counter(map(ids.get, files))
    colliding_files = [file for file in files if id_counts[ids[file]] > 1]
    if colliding_files:
        examples = format_truncated_list(colliding_files)
        raise CapmakeError(f"These files would have the same id: {examples}. Rename them, or choose CSV.")
    return ids


def _build_json_row(result: CaptionResult) -> dict[str, Any]:
    row: dict[str, Any] = {"file": result.file, "caption": result.caption}
    if len(result.candidates) > 1:
        row["n_best"] = [candidate._asdict() for candidate in result.candidates]
    return row


def _format_json(rows: list[dict[str, Any]]) -> str:
    return json.dumps(rows, indent=1, ensure_ascii=False) + "\n"
