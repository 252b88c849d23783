"""Test downloads against a local server that stalls, truncates responses and serves error pages."""

import csv
import hashlib
import io
import threading
import time
import zipfile
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml
from link_faults import check_file_or_fail
from media_files import write_media
from workflows import run_snakemake

from capmake.config.datasets import DatasetConfig, DownloadConfig
from capmake.data.downloads import archives, links
from capmake.data.downloads.transfer import Limits
from capmake.errors import CapmakeError
from capmake.stages.download import download_data
from capmake.utils.files import read_json

BODY = bytes(range(256)) * 400


class FaultyHandler(BaseHTTPRequestHandler):
    """Serve `server.files`. Each request for a path consumes one entry of `server.faults[path]`."""

    def do_GET(self):
        self.server.requests[self.path].append(self.headers["Range"])
        faults = self.server.faults[self.path]
        fault = faults.pop(0) if faults else None
        body = self.server.files.get(self.path)
        if isinstance(fault, int) or body is None:
            self.send_error(fault or 404)
            return
        etag = f'"{hashlib.md5(body).hexdigest()}"'
        status, offset, headers = 200, 0, {"ETag": etag}
        if self.headers["If-Range"] == etag:
            status, offset = 206, int(self.headers["Range"][6:-1])
            headers["Content-Range"] = f"bytes {offset}-{len(body) - 1}/{len(body)}"
        headers["Content-Length"] = len(body) - offset
        if fault == "file redirect":
            status, headers["Location"] = 302, f"file://{__file__}"
        if fault == "html":
            headers["Content-Type"] = "text/html"
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if fault in ("truncate", "stall"):
            body = body[: offset + 1000]
        self.wfile.write(body[offset:])
        if fault == "stall":
            time.sleep(1.5)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for module in (archives, links):
        monkeypatch.setattr(module, "LIMITS", Limits(max_attempts=4, read_timeout_seconds=1, initial_backoff_seconds=0))
    with ThreadingHTTPServer(("127.0.0.1", 0), FaultyHandler) as server:
        server.files, server.faults, server.requests = {"/file": BODY}, defaultdict(list), defaultdict(list)
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def download_url(directory, url, **settings):
    download_data(
        directory, {directory / "output": DownloadConfig(url=url, **settings)}, {}, 0, directory / "receipt.json"
    )
    return directory / "output"


def create_zip(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, body in files.items():
            archive.writestr(name, body)
    return content.getvalue()


def test_download_resumes_after_truncation_error_and_stall(server, tmp_path):
    server.faults["/file"] = ["truncate", 503, "stall"]
    assert (
        download_url(tmp_path, f"{server.url}/file", checksum=f"sha256:{hashlib.sha256(BODY).hexdigest()}").read_bytes()
        == BODY
    )
    assert server.requests["/file"] == [None, "bytes=1000-", "bytes=1000-", "bytes=2000-"]
    download_url(tmp_path, f"{server.url}/file")
    assert len(server.requests["/file"]) == 4


@pytest.mark.parametrize("later_body", [BODY, BODY[::-1]], ids=["the same file", "a changed file"])
def test_second_call_resumes_only_unchanged_file(server, tmp_path, later_body):
    server.faults["/file"] = ["truncate"] * 4 + [503] * 4
    with pytest.raises(CapmakeError, match="Run again"):
        download_url(tmp_path, f"{server.url}/file")
    server.files["/file"] = later_body
    assert download_url(tmp_path, f"{server.url}/file").read_bytes() == later_body
    assert server.requests["/file"][-1] == "bytes=4000-"


@pytest.mark.parametrize(
    ("fault", "settings", "cause"),
    [
        (404, {}, "HTTP status 404"),
        ("html", {}, "a web page"),
        ("file redirect", {}, "UnsupportedProtocol"),
        (None, {"checksum": "md5:00"}, "and not 00"),
        (None, {"member": "a"}, "not a zip file"),
    ],
)
def test_invalid_response_leaves_no_file(server, tmp_path, fault, settings, cause):
    server.faults["/file"] = [fault]
    with pytest.raises(CapmakeError, match=f"/file: .*{cause}"):
        download_url(tmp_path, f"{server.url}/file", **settings)
    assert not (tmp_path / "output").exists()
    assert len(server.requests["/file"]) == 1


@pytest.mark.parametrize("name", ["a/../../out", "a\\..\\..\\out", "{}/out"])
def test_archive_with_path_traversal_writes_nothing(server, tmp_path, name):
    server.files["/file"] = create_zip({"a/in": "1", name.format(tmp_path): "2"})
    with pytest.raises(CapmakeError, match="outside the output directory"):
        download_url(tmp_path / "data", f"{server.url}/file", member="a")
    assert [path.name for path in tmp_path.rglob("*") if path.is_file() and path.name != "lock"] == []


def test_follow_links_keeps_decodable_files_and_lists_dead_links(server, tmp_path):
    gif = write_media(tmp_path / "source.gif", 0).read_bytes()
    server.files = {"/good.gif": gif, "/late.gif": gif, "/half.gif": gif[:9000], "/page.gif": b"<html>", "/.a.gif": gif}
    server.faults["/late.gif"] = ["truncate", 500]
    urls = [f"{server.url}{path}" for path in [*server.files, "/gone.gif"]] + [f"file://{tmp_path}/source.gif"]
    (tmp_path / "list.tsv").write_text("".join(f"{url}\ta wall\n" for url in urls))
    settings = {"format": "tgif", "captions": tmp_path / "list.tsv", "media": tmp_path / "gifs", "split": "train"}

    def follow_links(max_missing):
        dataset = DatasetConfig(**settings, follow_links=True, max_missing=max_missing)
        download_data(tmp_path, {}, {"tgif": dataset}, 0, tmp_path / "receipt.json")

    with pytest.raises(CapmakeError, match="5 of the 7 links"):
        follow_links(0.5)
    follow_links(0.8)
    assert {path.name: path.read_bytes() for path in settings["media"].iterdir()} == {"good.gif": gif, "late.gif": gif}
    assert len(server.requests["/good.gif"]) == 1
    with (tmp_path / "tgif-dead.csv").open() as file:
        causes = {row["url"]: row["cause"].partition(":")[0] for row in csv.DictReader(file)}
    assert [causes[url] for url in urls[2:]] == [
        *["cannot be decoded"] * 2,
        "no plain file name",
        "HTTP status 404",
        "no plain file name",
    ]


@pytest.mark.parametrize(
    ("fault", "cause"), [("segfault", "the decoder crashed"), ("kill", "out of memory"), ("allocate", "out of memory")]
)
def test_follow_links_continues_after_decoder_fault(server, tmp_path, monkeypatch, fault, cause):
    monkeypatch.setattr(links, "check_file", check_file_or_fail)
    gif = write_media(tmp_path / "source.gif", 0).read_bytes()
    server.files = {"/first.gif": gif, "/fault.gif": fault.encode(), "/last.gif": gif}
    (tmp_path / "list.tsv").write_text("".join(f"{server.url}{path}\ta wall\n" for path in server.files))
    dataset = DatasetConfig(
        format="tgif", captions=tmp_path / "list.tsv", media=tmp_path / "gifs", split="train", follow_links=True
    )
    download_data(tmp_path, {}, {"tgif": dataset}, 0.5, tmp_path / "receipt.json")
    assert sorted(path.name for path in dataset.media.iterdir()) == ["first.gif", "last.gif"]
    _, dead_link = (tmp_path / "tgif-dead.csv").read_text().splitlines()
    assert dead_link.startswith("fault.gif,")
    assert cause in dead_link


def test_workflow_downloads_data_once(server, study, tmp_path_factory):
    files = {
        f"set/{path.relative_to(study.directory)}": path.read_bytes() for path in [study.table, *study.media.iterdir()]
    }
    server.files["/set.zip"] = create_zip(files)
    directory = tmp_path_factory.mktemp("downloading")
    config = {
        "downloads": {
            name: {"url": f"{server.url}/set.zip", "member": f"set/{name}"} for name in ("captions.csv", "media")
        },
        "datasets": {"walls": {"format": "csv", "captions": "captions.csv", "media": "media"}},
        "tokeniser": "words",
        "encoders": {"unused": {"weights": "./unused"}},
        "features": {"image": "unused"},
        "experiments": {"xe": {"features": "image"}},
    }
    (directory / "config.yaml").write_text(yaml.safe_dump(config))
    run_snakemake(directory, target="results/manifest/summary.json")
    assert read_json(directory / "results/manifest/summary.json")["walls"]["splits"]["train"]["items"] == 6
    assert "Nothing to be done" in run_snakemake(directory, target="results/manifest/summary.json")
    assert len(server.requests["/set.zip"]) == 1
