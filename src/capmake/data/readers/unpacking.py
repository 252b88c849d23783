"""Unpack the media that a shard embeds into the study's cache, once."""

import hashlib
import logging
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from filelock import FileLock

from capmake.config.datasets import ColumnsConfig
from capmake.data.readers.shards import Media, read_media
from capmake.utils.disk import check_space
from capmake.utils.files import compute_digest, get_file_state, read_json, write_atomically, write_json

log = logging.getLogger(__name__)

INDEX_NAME = "index.json"
SAFE_STEM = re.compile(r"[\w-][\w.-]{0,150}", re.ASCII)


def unpack_shard(
    format: str, shard: Path, columns: ColumnsConfig, sample_names: Sequence[str], cache_directory: Path
) -> list[str | None]:
    """Return the path of each sample's media file, or None for a sample without one."""
    shard_directory = cache_directory / compute_digest([str(shard.resolve()), columns.file, columns.ignore])
    output_directory = shard_directory / compute_digest(get_file_state(str(shard)))
    cache_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(shard_directory.with_suffix(".lock")):
        if not _is_complete(output_directory):
            shutil.rmtree(shard_directory, ignore_errors=True)  # the files of the shard's previous version
            check_space(cache_directory, shard.stat().st_size if shard.exists() else 0, f"Unpacking {shard}")
            log.info("Unpacking %s into %s", shard, output_directory)
            with write_atomically(output_directory) as temporary_directory:
                _write_media(read_media(format, shard, columns), sample_names, temporary_directory)
        names = read_json(output_directory / INDEX_NAME)
    return [f"{output_directory}/{name}" if name else None for name in names]


def _is_complete(directory: Path) -> bool:
    if not (directory / INDEX_NAME).exists():
        return False
    existing_names = {path.name for path in directory.iterdir()}
    return set(filter(None, read_json(directory / INDEX_NAME))) <= existing_names


def _write_media(contents: Iterable[Media | None], sample_names: Sequence[str], output_directory: Path) -> None:
    """Write all files directly into `output_directory`, whatever directories their names contain.

    A file keeps its base name if that is safe and unused, since VIDEO_START_END identifies a clip's source video.
    Otherwise its name is the hash of its content.
    """
    output_directory.mkdir()
    names: list[str | None] = []
    hashes_by_name: dict[str, str] = {}
    for media, sample_name in zip(contents, sample_names, strict=False):
        if media is None:
            names.append(None)
            continue
        content_hash = hashlib.sha256(media.content).hexdigest()[:32]
        stem = sample_name.rpartition("/")[2].removesuffix(f".{media.extension}")
        name = f"{stem}.{media.extension}"
        if not SAFE_STEM.fullmatch(stem) or hashes_by_name.setdefault(name.casefold(), content_hash) != content_hash:
            name = f"{content_hash}.{media.extension}"
        (output_directory / name).write_bytes(media.content)
        names.append(name)
    write_json(output_directory / INDEX_NAME, names)
