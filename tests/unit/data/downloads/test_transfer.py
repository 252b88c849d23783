"""Resumption and retries of one download, against a local server with scripted responses."""

import random
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from capmake.data.downloads import transfer
from capmake.data.downloads.transfer import Limits, TransferError, download_file, make_client

BODY = random.Random(0).randbytes(10_000)
NEW_BODY = random.Random(1).randbytes(10_000)
SERVER_DATE = "Sun, 06 Nov 1994 08:49:37 GMT"


class ScriptedHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        offset = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").removesuffix("-"))
        self.server.offsets.append(offset)
        script = self.server.script
        response = script.pop(0) if len(script) > 1 else script[0]  # the last response repeats
        status, headers, body = response(offset) if callable(response) else response
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture(scope="module")
def client():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with make_client() as client:
            yield client


@pytest.fixture
def server(client, tmp_path, monkeypatch):
    """Yield a server whose `download(*responses)` returns the file. Delays are recorded and advance a fake clock."""
    with HTTPServer(("127.0.0.1", 0), ScriptedHandler) as server:
        server.offsets, server.delays = [], []
        clock = SimpleNamespace(sleep=server.delays.append, monotonic=lambda: sum(server.delays))
        monkeypatch.setattr(transfer, "time", clock)

        def download(*responses, **limits):
            server.script = list(responses)
            download_file(client, f"http://127.0.0.1:{server.server_port}/", tmp_path / "file", Limits(**limits))
            assert [path.name for path in tmp_path.iterdir()] == ["file"]
            return (tmp_path / "file").read_bytes()

        server.download = download
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def make_range_response(start, stop, body=BODY, total=None, etag='"a"', sent_bytes=None):
    stop = min(stop, len(body))
    headers = {"Content-Range": f"bytes {start}-{stop - 1}/{total or len(body)}"}
    if etag:
        headers["ETag"] = etag
    return 206, headers, body[start:stop][:sent_bytes]


def make_full_response(body=BODY, etag='"a"', sent_bytes=None):
    return 200, {"ETag": etag, "Content-Length": len(body)}, body[:sent_bytes]


def test_download_of_short_ranges_continues_beyond_max_attempts_without_delay(server):
    assert server.download(lambda offset: make_range_response(offset, offset + 500)) == BODY
    assert server.offsets == list(range(0, 10_000, 500))
    assert sum(server.delays) == 0


def test_download_resets_attempt_count_after_progress(server):
    responses = [make_full_response(sent_bytes=1000)]
    for offset in range(1000, 10_000, 1000):
        responses += [(503, {}, b"")] * 7 + [make_range_response(offset, 10_000, sent_bytes=1000)]
    assert server.download(*responses) == BODY


def test_download_without_progress_backs_off_and_fails_after_max_attempts(server):
    with pytest.raises(TransferError, match=r"HTTP status 503 \(8 attempts without progress"):
        server.download((503, {}, b""))
    assert server.delays == [1, 2, 4, 8, 16, 32, 60]


@pytest.mark.parametrize(
    "response",
    [
        make_range_response(0, 3000),
        make_range_response(0, 3000, etag=None),
        make_range_response(0, 3000, total="*"),
        make_range_response(0, 10_000, sent_bytes=3000),
        make_range_response(3000, 10_000),
        make_range_response(0, 10_000, total=3000),
        (206, {}, BODY[:3000]),
        (200, {"Content-Range": "bytes 0-2999/10000"}, BODY[:3000]),
        (416, {"Content-Range": "bytes */0"}, b""),
    ],
    ids=lambda response: f"{response[0]} {response[1]}",
)
def test_download_of_incomplete_file_fails_without_output(server, tmp_path, response):
    with pytest.raises(TransferError, match=r"without progress|restarts"):
        server.download(response)
    assert not (tmp_path / "file").exists()


@pytest.mark.parametrize(
    "response",
    [
        make_range_response(3000, 10_000, NEW_BODY, etag='"b"'),
        make_range_response(3000, 9000, NEW_BODY[:9000]),
        make_range_response(4000, 10_000),
        (206, {"Content-Range": "bytes 3000-3999/10000"}, BODY[:7000]),
        (416, {"Content-Range": "bytes */2000"}, b""),
        (416, {"Content-Range": "bytes */3000"}, b""),
        (416, {}, b""),
    ],
    ids=["other ETag", "other total", "gap", "long body", "shorter file", "file of prefix size", "no Content-Range"],
)
def test_download_restarts_after_inconsistent_range(server, response):
    assert server.download(make_range_response(0, 3000), response, make_full_response(NEW_BODY, '"b"')) == NEW_BODY
    assert server.offsets == [0, 3000, 0]


def test_download_of_constantly_changing_file_fails_after_max_restarts(server):
    with pytest.raises(TransferError, match="8 restarts from offset 0"):
        server.download(lambda offset: make_range_response(offset, offset + 3000, etag=f'"{len(server.offsets)}"'))


def test_download_of_unknown_total_ends_at_unsatisfiable_range(server):
    ranges = [make_range_response(0, 6000, total="*"), make_range_response(6000, 10_000, total="*")]
    assert server.download(*ranges, (416, {"Content-Range": "bytes */10000"}, b"")) == BODY
    assert server.offsets == [0, 6000, 10_000]


def test_download_resumes_partial_file_without_stored_total(server, tmp_path):
    (tmp_path / ".file.part").write_bytes(BODY[:3000])
    (tmp_path / ".file.version").write_text('"a"')
    assert server.download(make_range_response(3000, 10_000)) == BODY


@pytest.mark.parametrize("seed", range(10))
def test_download_with_random_overlaps_truncations_and_one_change_returns_one_version(server, seed):
    rng = random.Random(seed)
    change_index = rng.randrange(2, 11)

    def respond(offset):
        body, etag = (BODY, '"a"') if len(server.offsets) < change_index else (NEW_BODY, '"b"')
        start = max(0, offset - rng.choice([0, 0, 200]))
        return make_range_response(start, start + 1000, body, etag=etag, sent_bytes=rng.choice([None, None, 700]))

    assert server.download(respond) == NEW_BODY


@pytest.mark.parametrize(
    ("retry_after", "expected_delay"),
    [
        ("120", 120),
        ("Sun, 06 Nov 1994 08:51:07 GMT", 90),
        ("Sunday, 06-Nov-94 08:51:07 GMT", 90),
        ("Sun Nov  6 08:51:07 1994", 90),
        ("Sun, 06 Nov 1994 08:00:00 GMT", 1),
        ("-5", 1),
        ("later", 1),
    ],
)
def test_download_waits_for_retry_after(server, retry_after, expected_delay):
    assert server.download((429, {"Retry-After": retry_after, "Date": SERVER_DATE}, b""), make_full_response()) == BODY
    assert server.delays == [expected_delay]


def test_retry_after_date_without_date_header_uses_local_clock(server):
    retry_after = time.asctime(time.gmtime(time.time() + 100))
    server.download((503, {"Retry-After": retry_after}, b""), make_full_response())
    assert 90 < server.delays[0] <= 100


def test_retry_after_above_limit_fails_at_once_and_keeps_partial_file(server):
    with pytest.raises(TransferError, match="Retry-After is 901 s, above the limit of 900 s"):
        server.download(make_range_response(0, 3000), (429, {"Retry-After": "901"}, b""))
    assert server.download(make_range_response(3000, 10_000)) == BODY
    assert server.offsets == [0, 3000, 3000]


def test_total_timeout_spans_attempts(server):
    with pytest.raises(TransferError, match="too slow"):
        server.download((429, {"Retry-After": "40"}, b""), total_timeout_seconds=100)
    assert server.delays == [40, 40]


@pytest.mark.parametrize("response", [make_range_response(0, 10), (200, {}, BODY)], ids=["declared", "undeclared"])
def test_download_above_max_bytes_fails_at_first_response(server, response):
    with pytest.raises(TransferError, match="too large"):
        server.download(response, max_bytes=9999)
    assert server.offsets == [0]
