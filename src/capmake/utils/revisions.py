"""Pin each Hub model of a study to the commit that the study first used.

Snakemake deletes a rule's outputs before it reruns the rule, so the pins are separate files, one for each name in the
config. Each has `revision`, or else, for a study that predates the pins, the checksums or the time of its use.
"""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from capmake.errors import CapmakeError
from capmake.utils import hub
from capmake.utils.files import compute_digest, write_json
from capmake.utils.weights import (
    find_local_file,
    find_verified_weights,
    find_weights,
    get_local_path,
    get_weights_filenames,
    list_cached_files,
    read_config,
)

log = logging.getLogger(__name__)

PINS_DIRECTORY = "hub_revisions"


def pin_weights(name: str, architecture: str, results_directory: Path | None = None) -> str:
    """Return a name whose files cannot change with the Hub: an absolute path, or `repository@commit`.

    The first call with a `results_directory` records the commit there, and later calls return the recorded one.
    """
    local_path = get_local_path(name)
    if local_path:
        return str(local_path)
    if results_directory is None:
        return hub.join_revision(name, _resolve_commit(name, architecture))
    pin_path = _get_pin_path(results_directory, name)
    pin = _read_pin(pin_path)
    if "revision" in pin:
        return hub.join_revision(name, pin["revision"])
    if "sha256" in pin:
        commit = _find_commit_by_checksum(name, architecture, pin)
    elif "used_at" in pin:
        commit = _find_commit_by_time(name, architecture, pin["used_at"])
    else:
        commit = _resolve_commit(name, architecture)
    write_json(pin_path, {"revision": commit})
    return hub.join_revision(name, commit)


def get_results_directory(output_path: Path) -> Path:
    """Return RESULTS for a rule's output, which is `RESULTS/KIND/FILE`."""
    return output_path.absolute().parent.parent


def read_pinned_revision(results_directory: Path, name: str | None) -> str | None:
    """Return the commit that the study uses for `name`, or None if it has pinned no such Hub model."""
    if name is None or get_local_path(name):
        return None
    return _read_pin(_get_pin_path(results_directory, name)).get("revision")


def split_pinned_name(name: str) -> tuple[str, str | None]:
    """Return the repository and revision in `name`. A local path has no revision, even if it contains `@`."""
    if not name or get_local_path(name):
        return name, None
    return hub.split_revision(name)


def pin_earlier_outputs(results_directory: Path, language_models: Iterable[str] = ()) -> None:
    """Record what identifies the weights behind outputs that have no revision, before a rerun deletes those outputs."""
    pins = list(_list_unpinned_weights(results_directory))
    pins.sort(key=lambda item: not item[1].get("configs_digest"))  # the first pin of a name is kept
    for name in language_models:
        vectors_path = results_directory / "word_vectors" / f"{compute_digest(name)}.safetensors"
        if vectors_path.exists():  # it records no checksum
            pins.append((name, {"used_at": vectors_path.stat().st_mtime}))
    for name, pin in pins:
        pin_path = _get_pin_path(results_directory, name)
        if not get_local_path(name) and "@" not in name and not pin_path.exists():
            write_json(pin_path, pin)


def _list_unpinned_weights(results_directory: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    for path in [*results_directory.glob("encoders/*.json"), *results_directory.glob("subwords/*.json")]:
        try:
            values = read_config(path)
        except CapmakeError:  # the rule that reads this file reports it, and a forced rerun must be able to replace it
            continue
        if values.get("sha256") and not values.get("revision"):
            yield values["weights"], {"sha256": values["sha256"], "configs_digest": values.get("configs_digest")}
        if values.get("detector_sha256") and not values.get("detector_revision"):
            yield values["detector"], {"sha256": values["detector_sha256"]}


def _get_pin_path(results_directory: Path, name: str) -> Path:
    return results_directory / PINS_DIRECTORY / f"{quote(name.replace('/', '--'), safe='@')}.json"


def _read_pin(pin_path: Path) -> dict[str, Any]:
    if not pin_path.exists():
        return {}
    return read_config(pin_path)


def _resolve_commit(name: str, architecture: str) -> str:
    """Return the commit of the cached revision, else of the downloaded one, else of the latest cached snapshot."""
    try:
        return find_weights(name, architecture).parent.name
    except CapmakeError:
        cached_path = find_local_file(name, *get_weights_filenames(architecture))
        if cached_path is None:
            raise
    commit = cached_path.parent.name
    log.warning("The main branch of %s could not be downloaded. Using its cached revision %s.", name, commit)
    return commit


def _find_commit_by_time(name: str, architecture: str, used_at: float) -> str:
    """Return the commit of weights that were cached by the time `used_at`, or else the current one with a warning."""
    for path in list_cached_files(name, get_weights_filenames(architecture)):
        if path.lstat().st_mtime <= used_at:
            return path.parent.name
    commit = _resolve_commit(name, architecture)
    log.warning("The cache no longer shows which revision of %s this study used. Using %s.", name, commit)
    return commit


def _find_commit_by_checksum(name: str, architecture: str, pin: dict[str, Any]) -> str:
    try:
        return find_verified_weights(name, architecture, pin["sha256"], pin.get("configs_digest")).parent.name
    except CapmakeError as error:
        raise CapmakeError(
            f"The revision of {name} that this study used was not found. {str(error).rstrip('.')}. "
            f"To use the current weights and retrain, write `{name}@main` in the config."
        ) from None
