"""Download one file over HTTP or HTTPS, with retries that resume at the last received byte."""

import time
from math import inf
from pathlib import Path
from typing import NamedTuple

import httpx2

from capmake.data.downloads.headers import (
    ByteRange,
    get_validator,
    is_encoded,
    parse_content_length,
    parse_content_range,
    parse_retry_after,
)
from capmake.data.downloads.partial_file import FileVersion, PartialFile

RETRYABLE_STATUSES = {408, 425, 429, 500, 502, 503, 504}
RETRYABLE_ERRORS = (httpx2.TimeoutException, httpx2.NetworkError, httpx2.RemoteProtocolError)
MAX_BACKOFF_SECONDS = 60


class TransferError(Exception):
    """A failed download. The message is the cause, without the URL."""


class _RetryableError(TransferError):
    def __init__(self, cause: str, retry_after_seconds: float = 0) -> None:
        super().__init__(cause)
        self.retry_after_seconds = retry_after_seconds


class Limits(NamedTuple):
    max_attempts: int = 8  # limits consecutive attempts without progress, and restarts from offset 0
    read_timeout_seconds: float = 60
    initial_backoff_seconds: float = 1  # doubles with each attempt without progress
    max_retry_after_seconds: float = 900
    total_timeout_seconds: float = inf
    max_bytes: float = inf


def make_client() -> httpx2.Client:
    """Create a client that supports only HTTP and HTTPS, also after a redirect, and sends no stored credentials."""
    headers = {"User-Agent": "capmake", "Accept-Encoding": "identity"}  # range offsets count encoded bytes
    return httpx2.Client(follow_redirects=True, headers=headers)


def download_file(client: httpx2.Client, url: str, output_path: Path, limits: Limits) -> None:
    """Download `url` to `output_path`, which exists only once complete. A later call resumes a failed download."""
    partial_file = PartialFile(output_path)
    deadline = time.monotonic() + limits.total_timeout_seconds
    failure_count = 0
    while True:
        previous_size = partial_file.get_size()
        try:
            _request_remainder(client, url, partial_file, limits, deadline)
        except _RetryableError as error:
            if partial_file.start_count > limits.max_attempts:
                raise TransferError(f"{error} ({limits.max_attempts} restarts from offset 0)") from None
            if partial_file.get_size() > previous_size:
                failure_count = 0
            else:
                failure_count += 1
            delay_seconds = _compute_retry_delay(error, failure_count, limits)
            _check_deadline(time.monotonic() + delay_seconds, deadline, limits)
            time.sleep(delay_seconds)
        else:
            partial_file.commit()
            return


def _compute_retry_delay(error: _RetryableError, failure_count: int, limits: Limits) -> float:
    """Return the seconds to wait before the next attempt, or raise TransferError if `limits` allow none."""
    if error.retry_after_seconds > limits.max_retry_after_seconds:
        raise TransferError(
            f"{error}: Retry-After is {error.retry_after_seconds:.0f} s, "
            f"above the limit of {limits.max_retry_after_seconds:.0f} s"
        )
    if failure_count >= limits.max_attempts:
        raise TransferError(f"{error} ({failure_count} attempts without progress)")
    if failure_count == 0:
        return error.retry_after_seconds
    backoff_seconds = min(limits.initial_backoff_seconds * 2.0 ** (failure_count - 1), MAX_BACKOFF_SECONDS)
    return max(backoff_seconds, error.retry_after_seconds)


def _request_remainder(
    client: httpx2.Client, url: str, partial_file: PartialFile, limits: Limits, deadline: float
) -> None:
    """Send one request for the missing bytes, and raise TransferError unless `partial_file` is then complete."""
    validator = partial_file.read_version().validator
    offset = partial_file.get_size() if validator else 0  # without a validator, a changed file is undetectable
    headers = {"Range": f"bytes={offset}-", "If-Range": validator} if offset else {}
    try:
        with client.stream("GET", url, headers=headers, timeout=limits.read_timeout_seconds) as response:
            if response.status_code == 416:
                _check_unsatisfiable_range(response, partial_file, offset)
                return
            _check_status(response)
            byte_range = _prepare_partial_file(response, partial_file, offset)
            _write_body(response, partial_file, byte_range, limits, deadline)
    except RETRYABLE_ERRORS as error:
        raise _RetryableError(f"{type(error).__name__}: {error}") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:  # ValueError: an invalid host name
        raise TransferError(f"{type(error).__name__}: {error}") from None
    _check_complete(partial_file, byte_range)


def _check_status(response: httpx2.Response) -> None:
    status = response.status_code
    if status in RETRYABLE_STATUSES:
        raise _RetryableError(f"HTTP status {status}", parse_retry_after(response.headers))
    if status not in (200, 206):
        raise TransferError(f"HTTP status {status}")
    if response.headers.get("Content-Type", "").startswith("text/html"):
        raise TransferError("the response is a web page (text/html), not the file")


def _check_unsatisfiable_range(response: httpx2.Response, partial_file: PartialFile, offset: int) -> None:
    """Accept status 416 if `offset` is the end of the unchanged file. Otherwise discard `partial_file`."""
    byte_range = parse_content_range(response.headers)
    version = FileVersion(get_validator(response.headers), offset)
    is_at_end = offset > 0 and byte_range is not None and byte_range.total_bytes == offset
    if not is_at_end or version.conflicts_with(partial_file.read_version()):
        partial_file.discard()
        raise _RetryableError(f"HTTP status 416 for offset {offset}")


def _prepare_partial_file(response: httpx2.Response, partial_file: PartialFile, offset: int) -> ByteRange:
    """Return the range of the response body, after checking that it restarts or continues `partial_file`."""
    byte_range = parse_content_range(response.headers)
    if response.status_code == 200 and byte_range is None:
        length = parse_content_length(response.headers)
        byte_range = ByteRange(0, length, length)
    elif byte_range is None or byte_range.stop is None or byte_range.start > offset or is_encoded(response.headers):
        partial_file.discard()
        raise _RetryableError(f"invalid Content-Range {response.headers.get('Content-Range')!r} for offset {offset}")

    version = FileVersion(get_validator(response.headers), byte_range.total_bytes)
    if byte_range.start == 0:
        partial_file.restart(version)
        return byte_range
    stored_version = partial_file.read_version()
    if version.conflicts_with(stored_version):  # the server ignored If-Range
        partial_file.discard()
        raise _RetryableError("the file changed on the server during the download")
    return byte_range._replace(total_bytes=byte_range.total_bytes or stored_version.total_bytes)


def _write_body(
    response: httpx2.Response, partial_file: PartialFile, byte_range: ByteRange, limits: Limits, deadline: float
) -> None:
    _check_size(byte_range.total_bytes or 0, limits)
    with partial_file.data_path.open("r+b") as file:
        file.seek(byte_range.start)
        for chunk in response.iter_bytes():
            file.write(chunk)
            if byte_range.stop is not None and file.tell() > byte_range.stop:
                partial_file.discard()
                raise _RetryableError("the response body is longer than its Content-Range")
            _check_size(file.tell(), limits)
            _check_deadline(time.monotonic(), deadline, limits)


def _check_complete(partial_file: PartialFile, byte_range: ByteRange) -> None:
    if byte_range.stop is None:  # status 200 without a length: the body is the file
        return
    size = partial_file.get_size()
    if size != byte_range.total_bytes:
        raise _RetryableError(f"received {size} of {byte_range.total_bytes or 'an unknown number of'} bytes")


def _check_size(byte_count: int, limits: Limits) -> None:
    if byte_count > limits.max_bytes:
        raise TransferError(f"too large: the limit is {limits.max_bytes:.0f} bytes")


def _check_deadline(timestamp: float, deadline: float, limits: Limits) -> None:
    if timestamp > deadline:
        raise TransferError(f"too slow: the timeout is {limits.total_timeout_seconds:.0f} s")
