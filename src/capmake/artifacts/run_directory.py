"""The run directory. It is not a rule's output, so Snakemake never deletes it.

run.json              format version, the experiment that last trained it, the identity that its name is a digest of,
                      each epoch's metrics and checksum, and the epochs that finished experiments depend on
state.pt              the last checkpoint, for resuming: weights, optimizers, and the state of the current epoch
epoch-N.safetensors   the weights that epoch N validated (the last or their running average), until they are pruned
captions-N.json       their greedy captions of the validation items
ranked-N.parquet      under drop-worst: each training caption's index and loss, and whether it was dropped

run.json is written last, so an epoch exists only once all its files do.
"""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout
from pydantic import BaseModel

from capmake.errors import CapmakeError, check_format
from capmake.registry import Component
from capmake.utils.files import TEMPORARY_PATTERN, compute_digest, compute_file_digest, read_json, write_json
from capmake.utils.fingerprint import compute_code_fingerprint

log = logging.getLogger(__name__)

FORMAT = 3
METADATA_FILE = "run.json"
TRAINING_MODULE = "capmake.training.loop"  # its import closure is the code that determines the weights


class CorruptRunError(CapmakeError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is missing or corrupt. Restore its run directory from a backup, or delete it.")


class RunMetadata(BaseModel):
    """The schema of `run.json`."""

    format: int = FORMAT
    name: str = ""
    identity: dict[str, Any] = {}
    history: list[dict[str, Any]] = []
    checksums: dict[int, str] = {}  # of the weights, by epoch
    kept: list[int] = []  # the epochs that are never pruned


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.state_path = path / "state.pt"
        self.lock = FileLock(path / "lock")

    @classmethod
    def iterate_candidates(
        cls, runs_directory: Path, identity: dict[str, Any], components: list[Component], any_code: bool
    ) -> Iterator[Self]:
        """Yield the run directories for `identity` in order of preference, without end.

        Those of the current code come first. With `any_code`, those of other code follow, longest history first.
        The rest do not exist yet.
        """
        identity_digest = compute_digest(identity)
        prefix = f"{identity_digest}-{compute_code_fingerprint(TRAINING_MODULE, components)}"
        current_paths = set()
        other_runs = []
        for metadata_path in sorted(runs_directory.glob(f"{identity_digest}-*/{METADATA_FILE}")):
            run = cls(metadata_path.parent)
            if run.path.name.startswith(prefix):
                current_paths.add(run.path)
                yield run
            else:
                other_runs.append(run)
        if any_code:
            yield from sorted(other_runs, key=lambda run: (-len(run.read_history()), -run.path.stat().st_mtime))
        for attempt in count(1):
            path = runs_directory / f"{prefix}-{attempt}"
            if path not in current_paths:
                yield cls(path)

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Lock the directory, which jobs with equal settings have in common. Process exit releases the lock."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            acquired_lock = self.lock.acquire(blocking=False)
        except Timeout:
            log.info("Waiting for the job that holds %s", self.lock.lock_file)
            acquired_lock = self.lock.acquire()
        with acquired_lock:
            for temporary_path in self.path.glob(TEMPORARY_PATTERN):  # left by a killed job
                temporary_path.unlink()
            yield

    def read_metadata(self) -> RunMetadata:
        """Read `run.json`, or return the defaults if it does not exist."""
        path = self.path / METADATA_FILE
        if not path.exists():
            return RunMetadata()
        try:
            values = read_json(path)
            check_format(values.get("format"), FORMAT, self.path)
            return RunMetadata.model_validate(values)
        except ValueError:
            raise CorruptRunError(path) from None

    def update_metadata(self, **changes: Any) -> None:
        """Replace the fields of `run.json` that `changes` names."""
        metadata = self.read_metadata().model_copy(update=changes)
        write_json(self.path / METADATA_FILE, metadata.model_dump())

    def read_history(self) -> list[dict[str, Any]]:
        """Read the metrics of each recorded epoch."""
        return self.read_metadata().history

    def commit_epoch(self, metrics: dict[str, Any]) -> None:
        """Record the `metrics` of an epoch whose files are written."""
        metadata = self.read_metadata()
        epoch = metrics["epoch"]
        checksums = metadata.checksums | {epoch: compute_file_digest(self.get_weights_path(epoch))}
        self.update_metadata(history=[*metadata.history, metrics], checksums=checksums)

    def pin_epochs(self, epochs: Collection[int]) -> None:
        """Exempt `epochs` from all later pruning, also by a longer run in this directory."""
        kept_epochs = set(self.read_metadata().kept)
        if not kept_epochs.issuperset(epochs):
            self.update_metadata(kept=sorted(kept_epochs.union(epochs)))

    def prune_epochs(self, required_epochs: Collection[int]) -> None:
        """Delete the weights of all epochs except `required_epochs` and the exempt ones."""
        metadata = self.read_metadata()
        for epoch in metadata.checksums.keys() - {*required_epochs, *metadata.kept}:
            self.get_weights_path(epoch).unlink(missing_ok=True)

    def get_verified_weights(self, epoch: int) -> Path:
        """Return the path of the weights of `epoch`, after verifying their checksum."""
        path = self.get_weights_path(epoch)
        if not path.is_file():
            raise CapmakeError(f"{path} does not exist. Run with `--forcerun train` to train it again.")
        if compute_file_digest(path) != self.read_metadata().checksums.get(epoch):
            raise CapmakeError(f"{path} is corrupt. Restore it, or delete it and run with `--forcerun train`.")
        return path

    def read_captions(self, epoch: int) -> list[str]:
        """Read the greedy validation captions of `epoch`."""
        path = self.get_captions_path(epoch)
        try:
            return list(read_json(path))
        except (FileNotFoundError, ValueError):
            raise CorruptRunError(path) from None

    def get_weights_path(self, epoch: int) -> Path:
        return self.path / f"epoch-{epoch:03}.safetensors"

    def get_captions_path(self, epoch: int) -> Path:
        return self.path / f"captions-{epoch:03}.json"

    def get_ranking_path(self, epoch: int) -> Path:
        return self.path / f"ranked-{epoch:03}.parquet"
