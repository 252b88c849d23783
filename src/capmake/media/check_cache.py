"""Check media files in the worker pool, and cache the results in the store."""

import logging
import os
import uuid
from collections.abc import Collection, Iterable
from itertools import batched
from pathlib import Path

from capmake.media.errors import UnreadableError
from capmake.media.file_check import FileCheck, check_file, read_content_key
from capmake.media.isolation import map_isolated
from capmake.utils.files import get_file_state, write_atomically
from capmake.utils.fingerprint import compute_code_fingerprint
from capmake.utils.progress import show_progress

log = logging.getLogger(__name__)

FILES_PER_PART = 2000
INTERACTIVE_WORKER_COUNT = min(8, os.cpu_count() or 1)


class CheckCache:
    """Results by file state and by content key. Without a `store` they are kept in memory only."""

    def __init__(self, store: Path | None = None, worker_count: int = 1) -> None:
        self._directory = store / "media" / compute_code_fingerprint(check_file.__module__) if store else None
        self._worker_count = worker_count
        self._by_content_key: dict[str, FileCheck] = {}
        self._content_keys: dict[tuple[str, str], str] = {}  # by path and state
        self._failures: dict[tuple[str, str], FileCheck] = {}  # never stored, so the next job tries again
        self._is_loaded = False

    def check_files(
        self, paths: Iterable[str], thumbnail_paths: Collection[str] = (), detail: bool = False
    ) -> dict[str, FileCheck]:
        """Return each file's check by path. Decode only the files whose content or requested field is not cached."""
        states = {path: get_file_state(path) for path in paths}
        self._load_parts()
        self._rehash_files(states)
        requests = []
        for path, state in states.items():
            cached = self._get_check(path, state)
            needs_thumbnail = path in thumbnail_paths
            if cached and cached.cause:
                continue
            if not cached or (needs_thumbnail and not cached.thumbnail) or (detail and not cached.detail):
                requests.append((path, needs_thumbnail, detail))
        if requests:
            log.info("Decoding %d files; %d more are cached", len(requests), len(states) - len(requests))
            results = show_progress(map_isolated(check_file, requests, self._worker_count), "media", len(requests))
            checks = []
            for (path, *_), result in zip(requests, results, strict=True):
                if isinstance(result, UnreadableError):
                    result = FileCheck(path, states[path], cause=result.cause)
                states[path] = result.state
                checks.append(result)
                if len(checks) == FILES_PER_PART:
                    self._store_checks(checks)
                    checks = []
            self._store_checks(checks)
        checks_by_path = {}
        for path, state in states.items():
            check = self._get_check(path, state)
            if check:
                checks_by_path[path] = check
        return checks_by_path

    def list_unchecked(self, paths: Iterable[str]) -> list[str]:
        """Return the paths that `check_files` would have to read."""
        self._load_parts()
        return [path for path in paths if (path, get_file_state(path)) not in self._content_keys]

    def _get_check(self, path: str, state: str) -> FileCheck | None:
        if (path, state) in self._failures:
            return self._failures[path, state]
        if (path, state) not in self._content_keys:
            return None
        return self._by_content_key[self._content_keys[path, state]]._replace(path=path, state=state)

    def _rehash_files(self, states: dict[str, str]) -> None:
        """Find cached content under a new path or state, as after `cp -a` or `chmod`. Only a known size can match."""
        unknown_paths = [path for path, state in states.items() if not self._get_check(path, state)]
        if not unknown_paths:
            return
        known_sizes = {parse_file_size(check.state) for check in self._by_content_key.values()}
        requests = [(path,) for path in unknown_paths if parse_file_size(states[path]) in known_sizes]
        if not requests:
            return
        results = show_progress(map_isolated(read_content_key, requests, self._worker_count), "hashing", len(requests))
        for part in batched(zip(requests, results, strict=True), FILES_PER_PART):
            checks = []
            for (path,), result in part:
                if isinstance(result, UnreadableError):  # decoding reports it
                    continue
                state, content_key = result
                if content_key in self._by_content_key:
                    cached = self._by_content_key[content_key]
                    checks.append(cached._replace(path=path, state=state, thumbnail=b"", detail=b""))
            self._store_checks(checks)

    def _add_check(self, check: FileCheck) -> None:
        if check.cause:
            self._failures[check.path, check.state] = check
            return
        self._content_keys[check.path, check.state] = check.digest
        previous = self._by_content_key.get(check.digest, check)
        self._by_content_key[check.digest] = check._replace(
            thumbnail=check.thumbnail or previous.thumbnail, detail=check.detail or previous.detail
        )

    def _store_checks(self, checks: list[FileCheck]) -> None:
        for check in checks:
            self._add_check(check)
        rows = [check._asdict() for check in checks if not check.cause]
        if self._directory and rows:
            import pyarrow as pa
            import pyarrow.parquet as pq

            with write_atomically(self._directory / f"{uuid.uuid4().hex}.parquet") as temporary_path:
                pq.write_table(pa.Table.from_pylist(rows), temporary_path)

    def _load_parts(self) -> None:
        if self._is_loaded or not self._directory:
            return
        import pyarrow.parquet as pq

        self._is_loaded = True
        for part in self._directory.glob("*.parquet"):
            try:
                with pq.ParquetFile(part) as file:
                    rows = file.read().to_pylist()
            except (ValueError, OSError):  # a corrupt part's files are decoded again
                continue
            for row in rows:
                self._add_check(FileCheck(**row))


def parse_file_size(state: str) -> int:
    """Return the size in bytes that a result of `get_file_state` starts with, or 0 for a missing file."""
    return int(state.partition(":")[0] or 0)
