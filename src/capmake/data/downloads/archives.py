"""Download published files and zip archives, verify their checksums, and extract their members."""

import errno
import hashlib
import lzma
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

import httpx2

from capmake.config.datasets import DownloadConfig
from capmake.data.downloads.transfer import Limits, TransferError, download_file
from capmake.errors import CapmakeError, format_truncated_list
from capmake.utils.disk import check_space
from capmake.utils.files import compute_digest, write_atomically

LIMITS = Limits()
# zipfile propagates each decompressor's error type. A password or an unknown method is a RuntimeError.
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError, ValueError)


def download_source(client: httpx2.Client, downloads: dict[Path, DownloadConfig], staging_directory: Path) -> None:
    """Download the one URL that all `downloads` have into `staging_directory`, and write each output path from it."""
    url = next(iter(downloads.values())).url
    download_path = staging_directory / compute_digest(url)
    checksums = {download.checksum for download in downloads.values() if download.checksum}
    try:
        if not download_path.exists():
            download_file(client, url, download_path, LIMITS)
        for checksum in checksums:
            _verify_checksum(download_path, checksum)
        for output_path, download in downloads.items():
            with write_atomically(output_path) as temporary_path:
                if download.member:
                    _extract_member(download_path, PurePosixPath(download.member), temporary_path)
                else:
                    shutil.copyfile(download_path, temporary_path)
    except TransferError as error:
        download_path.unlink(missing_ok=True)
        output_paths = format_truncated_list(downloads)
        raise CapmakeError(f"{url}: {error}. Run again, or download {output_paths} manually.") from None
    download_path.unlink()


def _verify_checksum(path: Path, checksum: str) -> None:
    algorithm, expected = checksum.lower().split(":")
    with path.open("rb") as file:
        actual = hashlib.file_digest(file, algorithm).hexdigest()
    if actual != expected:
        raise TransferError(f"its {algorithm} is {actual} and not {expected}")


@contextmanager
def _open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    """Convert the errors of a corrupt archive to TransferError. Disk errors propagate, which keeps the download."""
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except ZIP_ERRORS as error:
        # A bzip2 error has no errno, and an invalid offset gives EINVAL.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise TransferError(str(error)) from None


def _list_entries(archive: zipfile.ZipFile) -> dict[PurePosixPath, zipfile.ZipInfo]:
    """Return the file entries by name. Raise TransferError if a name could escape the output directory."""
    entries = {}
    for entry in archive.infolist():
        if entry.is_dir():
            continue
        name = PurePosixPath(entry.filename.replace("\\", "/"))
        if name.is_absolute() or ".." in name.parts or ":" in str(name):
            raise TransferError(f"the archive would write outside the output directory ({name})")
        entries[name] = entry
    return entries


def _extract_member(archive_path: Path, member: PurePosixPath, output_path: Path) -> None:
    """Extract the file or directory `member`. Symbolic links are written as regular files."""
    with _open_zip(archive_path) as archive:
        entries = _list_entries(archive)
        requested_entries = {}
        for name, entry in entries.items():
            if name.is_relative_to(member):
                requested_entries[output_path / name.relative_to(member)] = entry
        if not requested_entries:
            raise TransferError(f"the archive has no member {member}; it has {format_truncated_list(entries, 3)}")
        byte_count = sum(entry.file_size for entry in requested_entries.values())
        check_space(output_path.parent, byte_count, f"Unpacking {member}")
        for path, entry in requested_entries.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with archive.open(entry) as source, path.open("wb") as output_file:
                shutil.copyfileobj(source, output_file)
