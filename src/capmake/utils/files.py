"""Write bytes, text, JSON and CSV atomically, and compute content digests."""

import csv
import errno
import hashlib
import io
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from capmake.errors import CapmakeError

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
TEMPORARY_PATTERN = ".*.part"
DISK_FULL_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}


@contextmanager
def write_atomically(output_path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `output_path` if the block succeeds."""
    temporary_path = output_path.with_name(TEMPORARY_PATTERN.replace("*", uuid.uuid4().hex))
    try:
        output_path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary_path
        for path in filter(Path.is_file, [temporary_path, *temporary_path.rglob("*")]):
            with path.open("rb") as file:  # without fsync, a power failure could leave the renamed file empty
                os.fsync(file.fileno())
        temporary_path.replace(output_path)
    except OSError as error:
        if error.errno not in DISK_FULL_ERRNOS:
            raise
        raise CapmakeError(f"Not enough disk space to write {output_path}. Free some space, and run again.") from None
    finally:
        shutil.rmtree(temporary_path, ignore_errors=True)
        temporary_path.unlink(missing_ok=True)


def write_bytes(output_path: Path, content: bytes | memoryview) -> None:
    with write_atomically(output_path) as temporary_path:
        temporary_path.write_bytes(content)


def write_text(output_path: Path, text: str) -> None:
    """Write UTF-8. The surrogates of a file name that is not UTF-8 become `\\udcNN`, which JSON reads back."""
    write_bytes(output_path, text.encode(errors="backslashreplace"))


def write_json(output_path: Path, value: object) -> None:
    write_text(output_path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    """Format `rows` as CSV, and escape text that a spreadsheet would evaluate as a formula."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in rows:
        writer.writerow(map(_escape_formula, row))
    return text.getvalue()


def _escape_formula(cell: object) -> object:
    if isinstance(cell, str) and cell.startswith(FORMULA_PREFIXES):
        return f"'{cell}"
    return cell


def write_csv_file(output_path: Path, rows: Iterable[Iterable[object]]) -> None:
    write_text(output_path, format_csv(rows))


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_item_digest(*names: str) -> str:
    """Return the SHA-256 of `names`. It replaces a file's digest where features are keyed by item id."""
    return hashlib.sha256("\n".join(names).encode()).hexdigest()


def compute_digest(value: object) -> str:
    """Return a 16-character digest of the JSON-serializable `value`."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def get_file_state(path: str) -> str:
    """Return a string that changes when `path` is written or replaced, or an empty string if `stat` fails.

    It includes ctime and the inode, because size and mtime alone miss two files that swap their names.
    """
    try:
        stat = os.stat(path)  # noqa: PTH116 (a Path for each of a million files is slow)
    except OSError:  # the stage that reads the file reports it
        return ""
    return f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}:{stat.st_ino}"
