"""List media files, and detect changes to them."""

import os
from collections.abc import Collection
from pathlib import Path

from capmake.utils.files import compute_digest, get_file_state

IMAGE_EXTENSIONS = {"avif", "bmp", "gif", "heic", "heif", "hif", "jfif", "jpeg", "jpg", "png", "tif", "tiff", "webp"}
VIDEO_EXTENSIONS = {"3gp", "avi", "flv", "m4v", "mkv", "mov", "mp4", "ogv", "webm", "wmv"}
MPEG_EXTENSIONS = {"m2ts", "mpeg", "mpg", "mts", "ts"}
EXTENSIONS = IMAGE_EXTENSIONS | VIDEO_EXTENSIONS | MPEG_EXTENSIONS
SIDECAR_EXTENSIONS = {"caption", "txt"}
UNPACKED_DIRECTORY = Path("results/unpacked")  # in a study: the media that its shards embed


def escape_path(path: str) -> str:
    """Return `path` with each byte that is not UTF-8 written as `\\xNN`."""
    if path.isascii():
        return path
    return os.fsencode(path).decode("utf-8", "backslashreplace")


def list_media(directory: Path) -> list[str]:
    """Return the paths of the images and videos below `directory`."""
    return list_files(directory, EXTENSIONS)


def list_files(directory: Path, extensions: Collection[str] | None = None) -> list[str]:
    """Return the paths below `directory` that have one of `extensions`, except hidden files and studies' results.

    They are strings, since there may be millions.
    """
    paths = []
    visited_directories = set()
    for parent, subdirectories, names in os.walk(directory, followlinks=True):
        real_parent = os.path.realpath(parent)
        if real_parent in visited_directories:  # a symlink cycle
            subdirectories.clear()
            continue
        visited_directories.add(real_parent)
        subdirectories[:] = _select_subdirectories(parent, subdirectories)
        for name in sorted(names):
            if name.startswith("."):
                continue
            stem, _, extension = name.rpartition(".")
            if extensions is None or (stem and extension.casefold() in extensions):
                paths.append(f"{parent}/{name}")
    return paths


def _select_subdirectories(parent: str, names: list[str]) -> list[str]:
    skipped_names = {"__MACOSX"}
    is_study = ".snakemake" in names or ("results" in names and (parent / UNPACKED_DIRECTORY).is_dir())
    if is_study:
        skipped_names.add("results")
    return sorted(name for name in names if not name.startswith(".") and name not in skipped_names)


def get_directory_state(directory: Path, extensions: Collection[str] = EXTENSIONS) -> str:
    """Return a digest that changes when a file with one of `extensions` is added, removed or modified."""
    return compute_digest([(path, get_file_state(path)) for path in list_files(directory, extensions)])


def get_annotation_state(path: Path) -> str:
    """Return a value that changes with an annotation file, or with the sidecars and shards in a directory."""
    if path.is_dir():
        return get_directory_state(path, {*SIDECAR_EXTENSIONS, "parquet", "tar"})
    return get_file_state(str(path))


def get_unpacked_state() -> str:
    """Return a value that changes when UNPACKED_DIRECTORY is deleted or copied, but not when it is filled."""
    marker = UNPACKED_DIRECTORY / ".created"
    if not marker.exists():
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
    return get_file_state(str(marker))
