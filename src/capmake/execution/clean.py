"""Find and delete the runs that the study no longer uses, and the temporary files of killed jobs."""

import shutil
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from filelock import Timeout

from capmake.artifacts.run_directory import RunDirectory
from capmake.errors import CapmakeError
from capmake.execution.study_lock import is_running
from capmake.utils.files import TEMPORARY_PATTERN, read_json

RESULTS = Path("results")
LAST_RUN_NAMES = RESULTS / "settings/runs.json"  # from the last workflow, which may have had other config files
MIN_TEMPORARY_AGE_SECONDS = 24 * 3600  # a newer file may belong to a cluster job that outlived its workflow


class StaleArtifact(NamedTuple):
    path: Path
    size_bytes: int
    description: str
    record_paths: list[Path]  # of experiments that were removed from the config


def find_stale_artifacts(run_names: Collection[str] | None) -> list[StaleArtifact]:
    """List what can be deleted. `run_names` are the config's runs; with None, every recorded run is in use."""
    if is_running():
        raise CapmakeError("A workflow is running in this directory. Clean up once it has ended.")
    if run_names is not None and LAST_RUN_NAMES.exists():
        run_names = {*run_names, *read_json(LAST_RUN_NAMES)}
    artifacts = list(_find_unused_runs(run_names))
    for path in RESULTS.rglob(TEMPORARY_PATTERN):
        if time.time() - _get_mtime(path) > MIN_TEMPORARY_AGE_SECONDS:
            artifacts.append(StaleArtifact(path, _compute_size(path), "temporary file of a killed job", []))
    return artifacts


def _find_unused_runs(run_names: Collection[str] | None) -> Iterator[StaleArtifact]:
    records_by_directory: dict[str, list[Path]] = {}
    finished_names = set()
    for record_path in RESULTS.glob("training/*.json"):
        directory_name = Path(read_json(record_path)["folder"]).name
        records_by_directory.setdefault(directory_name, []).append(record_path)
        finished_names.add(record_path.stem)
    # Until every run has finished, a renamed experiment may still reuse a recorded run, and a killed job may resume.
    is_complete = run_names is not None and finished_names.issuperset(run_names)

    for metadata_path in sorted(RESULTS.glob("runs/*/run.json"), key=_get_mtime):
        run_directory = metadata_path.parent
        record_paths = records_by_directory.get(run_directory.name, [])
        name, epoch_count = _read_run_summary(metadata_path)
        if is_complete:
            is_used = any(path.stem in (run_names or ()) for path in record_paths)
        else:
            is_used = bool(record_paths) or name not in finished_names
        if is_used:
            continue
        date = time.strftime("%Y-%m-%d", time.localtime(_get_mtime(metadata_path)))
        unit = "epoch" if epoch_count == 1 else "epochs"
        description = f"{name}, {epoch_count} {unit}, {date}"
        yield StaleArtifact(run_directory, _compute_size(run_directory), description, record_paths)


def _read_run_summary(metadata_path: Path) -> tuple[str, int]:
    """Return the run's name and epoch count from a `run.json` of any format version."""
    try:
        metadata = read_json(metadata_path)
        return metadata.get("name", "unnamed"), len(metadata["history"])
    except (ValueError, KeyError):
        return "corrupt", 0


def delete_artifact(artifact: StaleArtifact) -> None:
    """Delete `artifact`, or raise CapmakeError if it is a run that a job has locked."""
    if artifact.path.parent.name != "runs":
        _delete_files(artifact)
        return
    try:
        with RunDirectory(artifact.path).lock.acquire(blocking=False):
            _delete_files(artifact)
    except Timeout:
        raise CapmakeError(f"A job is training {artifact.path}. Clean up once it has ended.") from None


def _delete_files(artifact: StaleArtifact) -> None:
    # The records and `run.json` go first, so that nothing refers to a partly deleted directory.
    for path in [*artifact.record_paths, artifact.path / "run.json", artifact.path]:
        if path.is_file():
            path.unlink()
    shutil.rmtree(artifact.path, ignore_errors=True)


def _get_mtime(path: Path) -> float:
    return path.stat().st_mtime


def _compute_size(path: Path) -> int:
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())
