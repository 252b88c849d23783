"""The on-disk state of an incomplete download."""

from pathlib import Path
from typing import NamedTuple


class FileVersion(NamedTuple):
    """What identifies a version of a remote file. An empty `validator` and a `total_bytes` of None mean unknown."""

    validator: str = ""
    total_bytes: int | None = None

    def conflicts_with(self, other: "FileVersion") -> bool:
        """Return whether a field that both versions know differs."""
        if self.validator and other.validator and self.validator != other.validator:
            return True
        return None not in (self.total_bytes, other.total_bytes) and self.total_bytes != other.total_bytes


class PartialFile:
    """The received prefix of a remote file and its version, in two hidden files beside `output_path`."""

    def __init__(self, output_path: Path) -> None:
        self.output_path = output_path
        self.data_path = output_path.with_name(f".{output_path.name}.part")
        self._version_path = output_path.with_name(f".{output_path.name}.version")
        self.start_count = 0

    def get_size(self) -> int:
        return self.data_path.stat().st_size if self.data_path.exists() else 0

    def read_version(self) -> FileVersion:
        if not self._version_path.exists():
            return FileVersion()
        validator, _, total_bytes = self._version_path.read_text().partition("\n")
        return FileVersion(validator, int(total_bytes) if total_bytes else None)

    def restart(self, version: FileVersion) -> None:
        """Replace the received bytes with an empty prefix of `version`."""
        self.start_count += 1
        self.data_path.write_bytes(b"")
        self._version_path.write_text(f"{version.validator}\n{version.total_bytes or ''}")

    def discard(self) -> None:
        self.data_path.unlink(missing_ok=True)
        self._version_path.unlink(missing_ok=True)

    def commit(self) -> None:
        """Rename the complete data to `output_path`."""
        self.data_path.replace(self.output_path)
        self._version_path.unlink()
