"""Parse the HTTP response headers that control resumption and retries (RFC 9110)."""

import re
import time
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import NamedTuple

import httpx2

CONTENT_RANGE = re.compile(r"bytes[ =](?:(?P<first>\d+)-(?P<last>\d+)|\*)/(?:(?P<total>\d+)|\*)", re.IGNORECASE)


class ByteRange(NamedTuple):
    """The offsets of a response body in the file. `None` means unknown."""

    start: int
    stop: int | None  # exclusive
    total_bytes: int | None


def parse_content_range(headers: httpx2.Headers) -> ByteRange | None:
    """Return the range in `Content-Range`, or None if it is absent or invalid. `bytes */N` has no `stop`."""
    match = CONTENT_RANGE.fullmatch(headers.get("Content-Range", ""))
    if not match:
        return None
    total_bytes = int(match["total"]) if match["total"] else None
    if not match["first"]:
        return ByteRange(0, None, total_bytes)
    start = int(match["first"])
    stop = int(match["last"]) + 1
    if stop <= start or (total_bytes is not None and stop > total_bytes):
        return None
    return ByteRange(start, stop, total_bytes)


def parse_content_length(headers: httpx2.Headers) -> int | None:
    """Return the size of the decoded body, or None if the headers do not state it."""
    length = headers.get("Content-Length", "")
    if not length.isdecimal() or is_encoded(headers) or "Transfer-Encoding" in headers:
        return None
    return int(length)


def is_encoded(headers: httpx2.Headers) -> bool:
    """Return whether the body is compressed, in which case its offsets differ from those of the file."""
    return bool(headers.get("Content-Encoding", "identity").lower() != "identity")


def get_validator(headers: httpx2.Headers) -> str:
    """Return a value for `If-Range`: the strong ETag, else the modification date, else an empty string."""
    if is_encoded(headers):
        return ""
    for name in ("ETag", "Last-Modified"):
        value: str = headers.get(name, "")
        if value and value.isascii() and not value.startswith("W/"):
            return value
    return ""


def parse_retry_after(headers: httpx2.Headers) -> float:
    """Return the delay in seconds that `Retry-After` requests, or 0 if it is absent or invalid."""
    value = headers.get("Retry-After", "")
    if value.isdecimal():
        return float(value)
    retry_time = _parse_timestamp(value)
    if retry_time is None:
        return 0
    server_time = _parse_timestamp(headers.get("Date", "")) or time.time()  # the two clocks may differ
    return max(0, retry_time - server_time)


def _parse_timestamp(http_date: str) -> float | None:
    try:
        date = parsedate_to_datetime(http_date)
    except (ValueError, OverflowError):
        return None
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
