"""Files of Hugging Face Hub repositories, from the local cache or by download.

A model's name is `owner/repository`, which means the main branch, or `owner/repository@revision`.
"""

import re
from pathlib import Path

from capmake.errors import CapmakeError

COMMIT_PATTERN = re.compile("[0-9a-f]{40}")
REVISION_PATTERN = re.compile(r"\w[\w.+-]*(/\w[\w.+-]*)*")  # a commit, a tag, a branch or refs/pr/N


class DownloadError(Exception):
    """The Hub did not supply a file. The message is the class name of the client's error."""


def split_revision(name: str) -> tuple[str, str | None]:
    """Return the repository in a Hub model's name, and its revision or None."""
    repository, separator, revision = name.partition("@")
    if not separator:
        return repository, None
    if not REVISION_PATTERN.fullmatch(revision):
        raise CapmakeError(f"The weights {name} need a commit, a tag or a branch after the `@`")
    return repository, revision


def join_revision(name: str, revision: str | None) -> str:
    """Return `name` with `revision` in place of its own, or unchanged if `revision` is None."""
    if revision is None:
        return name
    return f"{split_revision(name)[0]}@{revision}"


def find_cached_file(name: str, filename: str) -> Path | None:
    """Return the path of a file in the cached snapshot of `name`, without any request."""
    import huggingface_hub

    repository, revision = split_revision(name)
    try:
        path = huggingface_hub.try_to_load_from_cache(repository, filename, revision=revision)
    except ValueError:
        raise CapmakeError(f"The weights {name} are not a file, a directory or a valid repository name") from None
    if not isinstance(path, str):
        return None
    return Path(path)


def list_cached_snapshots(name: str) -> list[str]:
    """Return a name with a commit for each cached snapshot of the repository, the latest download first."""
    from huggingface_hub import constants

    repository, _ = split_revision(name)
    snapshots_directory = Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}", "snapshots")
    snapshots = [path for path in snapshots_directory.glob("*") if COMMIT_PATTERN.fullmatch(path.name)]
    snapshots.sort(key=lambda path: path.stat().st_mtime, reverse=True)
    return [join_revision(repository, path.name) for path in snapshots]


def download_file(name: str, filename: str) -> Path:
    """Download a file into the cache, and return its path in the snapshot's directory."""
    import huggingface_hub
    from huggingface_hub.errors import HTTPError, XetDownloadError

    repository, revision = split_revision(name)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, filename, revision=revision))
    except (OSError, RuntimeError, HTTPError, XetDownloadError) as error:  # hf_xet raises RuntimeError
        raise DownloadError(type(error).__name__) from error
