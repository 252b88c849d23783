"""Decode text files, and read them as lines or JSON."""

import codecs
import json
import logging
import re
import sys
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import charset_normalizer

from capmake.data.readers.options import ENCODING_HINT
from capmake.errors import CapmakeError

log = logging.getLogger(__name__)

MAX_BYTES = 4 << 30
# What Excel writes in Western locales. The detector cannot choose among Latin code pages: "niño" is valid in several.
FALLBACK_ENCODING = "cp1252"
MAX_MESS_RATIO = 0.5  # the detector's default refuses short texts such as "¿Qué?"; other scripts score above 1
NON_ASCII_CONTEXT = re.compile(r".{0,20}[^\x00-\x7f].{0,40}")
NON_SPACE = re.compile(r"\S")

_reported_directories: set[Path] = set()  # one warning covers a directory of sidecars


def read_bytes(path: Path, byte_count: int = -1) -> bytes:
    """Read the first `byte_count` bytes of a file, or all of it up to MAX_BYTES."""
    try:
        if byte_count < 0 and path.stat().st_size > MAX_BYTES:
            raise CapmakeError(f"{path} is larger than the limit of {MAX_BYTES >> 30} GB. Split it into several files.")
        with path.open("rb") as file:
            return file.read(byte_count)
    except OSError as error:
        raise CapmakeError(f"{path}: {error.strerror}") from None


def decode_text(content: bytes, source: object, encoding: str | None = None) -> str:
    """Decode `content`, with every line ending as a newline. `source` names it in messages."""
    if encoding is None and content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    try:
        text = content.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        problem = f"{source} is not {encoding or 'UTF-8'} text at byte {error.start:,}"
        if encoding:
            raise CapmakeError(f"{problem}. Save it as UTF-8, or {ENCODING_HINT}.") from None
        text = _decode_fallback(content, source, problem)
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _decode_fallback(content: bytes, source: object, problem: str) -> str:
    """Decode `content` as FALLBACK_ENCODING, and warn with an excerpt. `problem` starts each message."""
    if not content.decode("utf-8", "ignore").isascii():
        raise CapmakeError(
            f"{problem}, although other parts are. Save all of it as UTF-8. If it has one encoding, {ENCODING_HINT}."
        )
    matches = charset_normalizer.from_bytes(
        content, cp_isolation=[FALLBACK_ENCODING], threshold=MAX_MESS_RATIO, preemptive_behaviour=False
    )
    if not matches:
        raise CapmakeError(f"{problem}, and is not Windows-1252. Save it as UTF-8, or {ENCODING_HINT}.")
    text = str(matches.best())
    directory = Path(str(source)).absolute().parent
    excerpt = NON_ASCII_CONTEXT.search(text)
    if excerpt and directory not in _reported_directories:
        _reported_directories.add(directory)
        log.warning(
            "%s. Assuming Windows-1252, which gives %r. To confirm cp1252 or to choose another encoding, %s.",
            problem,
            excerpt[0].strip(),
            ENCODING_HINT,
        )
    return text


def read_text(path: Path, encoding: str | None = None) -> str:
    return decode_text(read_bytes(path), path, encoding)


def split_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the non-blank lines with their numbers. `str.splitlines` would also break a caption at U+2028."""
    for line_number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield line_number, line.strip()


def read_lines(path: Path, encoding: str | None = None) -> Iterator[tuple[int, str]]:
    return split_lines(read_text(path, encoding))


def read_document(path: Path, encoding: str | None = None) -> Any:
    """Return the single JSON value of a file."""
    first, *others = parse_documents(read_text(path, encoding), path)
    if others:
        raise CapmakeError(f"{path}, line {others[0][0]}: more follows the end of the JSON")
    return first[1]


def parse_documents(text: str, source: object) -> Iterator[tuple[int, Any]]:
    """Yield the one value of JSON or the many of JSON Lines, each with the number of its first line."""
    decoder = json.JSONDecoder(object_pairs_hook=partial(_build_object, source))
    line_number, previous_start, end = 1, 0, 0
    try:
        while True:
            match = NON_SPACE.search(text, end)
            if end and not match:
                return
            start = match.start() if match else 0
            line_number += text.count("\n", previous_start, start)
            previous_start = start
            value, end = decoder.raw_decode(text, start)
            yield line_number, value
    except json.JSONDecodeError as error:
        raise CapmakeError(f"{source}, line {error.lineno}: not JSON ({error.msg} at column {error.colno})") from None
    except RecursionError:
        raise CapmakeError(f"{source}: the JSON is nested too deeply") from None
    except ValueError:  # `int` refuses a literal with too many digits
        max_digits = sys.get_int_max_str_digits()
        digits = max(re.findall(r"\d+", text), key=len)
        raise CapmakeError(f"{source}: the id or number {digits[:20]}... has more than {max_digits:,} digits") from None


def _build_object(source: object, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object, refusing duplicate keys, of which `json` would keep only the last."""
    values = dict(pairs)
    if len(values) < len(pairs):
        duplicate_key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise CapmakeError(f"{source}: the key {duplicate_key!r} is repeated")
    return values
