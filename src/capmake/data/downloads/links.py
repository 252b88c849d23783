"""Download the media of a dataset that lists URLs. Keep the files that decode, and list the other links as dead."""

import logging
import os
import re
import shutil
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import batched
from pathlib import Path

import httpx2

from capmake.config.datasets import DatasetConfig
from capmake.data.downloads.partial_file import PartialFile
from capmake.data.downloads.transfer import Limits, TransferError, download_file
from capmake.data.readers.formats import read_annotations
from capmake.errors import CapmakeError
from capmake.media.errors import UnreadableError
from capmake.media.file_check import FileCheck, check_file
from capmake.media.isolation import map_isolated
from capmake.media.worker_recovery import map_surviving_kills
from capmake.utils.files import compute_digest, write_csv_file
from capmake.utils.progress import show_progress

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 64
MAX_DECODING_WORKERS = 8
DECODING_BATCH_SIZE = 256
LIMITS = Limits(
    max_attempts=3, read_timeout_seconds=15, max_retry_after_seconds=60, total_timeout_seconds=360, max_bytes=200 << 20
)
PLAIN_NAME = re.compile(r"[^./\\:\0][^/\\:\0]{0,199}")
MAX_NAME_BYTES = 255
UNCHECKED_DIRECTORY_NAME = ".incoming"


def download_links(
    client: httpx2.Client, dataset: DatasetConfig, max_dead_fraction: float, dead_links_path: Path
) -> None:
    """Fill a hidden directory, which a later call resumes, and rename it to `dataset.media` once it is complete."""
    assert dataset.media
    links = read_annotations(dataset.format, dataset.captions, encoding=dataset.encoding).links
    staging_directory = dataset.media.with_name(f".{dataset.media.name}.part")
    (staging_directory / UNCHECKED_DIRECTORY_NAME).mkdir(parents=True, exist_ok=True)

    causes: dict[str, str] = {}
    with closing(_download_missing_files(client, links, staging_directory, causes)) as names:
        _keep_decodable_files(names, staging_directory, causes)
    dead_links = [(name, url, causes[name]) for name, url in links.items() if name in causes]
    write_csv_file(dead_links_path, [("file", "url", "cause"), *dead_links])
    if len(dead_links) > max_dead_fraction * len(links):
        raise CapmakeError(
            f"{len(dead_links):,} of the {len(links):,} links for {dataset.media} are dead; "
            f"{dead_links_path} has the causes. Run again to retry them, or raise the dataset's `max_missing`."
        )
    if dead_links:
        log.warning("%d of %d links are dead; %s lists them", len(dead_links), len(links), dead_links_path)
    shutil.rmtree(staging_directory / UNCHECKED_DIRECTORY_NAME)
    staging_directory.rename(dataset.media)


def _get_unchecked_path(staging_directory: Path, name: str) -> Path:
    return staging_directory / UNCHECKED_DIRECTORY_NAME / compute_digest(name)


def _download_missing_files(
    client: httpx2.Client, links: dict[str, str], staging_directory: Path, causes: dict[str, str]
) -> Generator[str]:
    """Yield the name of each newly downloaded file, and record each failure in `causes`."""

    def download_link(name: str) -> bool:
        if not PLAIN_NAME.fullmatch(name) or len(name.encode()) > MAX_NAME_BYTES:
            causes[name] = "no plain file name"
            return False
        if (staging_directory / name).exists():
            return False
        path = _get_unchecked_path(staging_directory, name)
        try:
            download_file(client, links[name], path, LIMITS)
        except TransferError as error:
            PartialFile(path).discard()  # millions of them would fill the disk
            causes[name] = str(error)
            return False
        return True

    pool = ThreadPoolExecutor(MAX_CONNECTIONS)
    try:
        results = pool.map(download_link, links, buffersize=64 * MAX_CONNECTIONS)
        for name, is_downloaded in zip(links, show_progress(results, "links", len(links)), strict=True):
            if is_downloaded:
                yield name
    finally:
        pool.shutdown(cancel_futures=True)


def _keep_decodable_files(names: Iterator[str], staging_directory: Path, causes: dict[str, str]) -> None:
    """Decode the files in worker processes. Move the valid ones into `staging_directory`, and delete the others."""
    worker_count = min(os.process_cpu_count() or 1, MAX_DECODING_WORKERS)

    def check_files(sources: list[tuple[str, bool]]) -> Iterator[FileCheck | UnreadableError]:
        return map_isolated(check_file, sources, worker_count)

    for batch in batched(names, DECODING_BATCH_SIZE):
        sources = [(str(_get_unchecked_path(staging_directory, name)), False) for name in batch]
        for name, result in zip(batch, map_surviving_kills(check_files, sources), strict=True):
            path = _get_unchecked_path(staging_directory, name)
            if result.cause:
                causes[name] = f"cannot be decoded: {result.cause}"
                path.unlink()
            else:
                path.replace(staging_directory / name)
