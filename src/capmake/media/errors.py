"""Define the errors for undecodable media files. Any other exception is a programming error, and propagates."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from capmake.errors import CapmakeError


class InvalidMediaError(Exception):
    """A decoder's diagnosis of a file's content, without the path."""


class UnreadableError(CapmakeError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(path, cause)  # both arguments, so that it can be unpickled from a worker process
        self.path = path
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


@contextmanager
def report_unreadable(path: Path) -> Iterator[None]:
    """Convert invalid content and I/O errors to an UnreadableError for `path`."""
    try:
        yield
    except InvalidMediaError as error:
        raise UnreadableError(path, str(error)) from error
    except OSError as error:
        raise UnreadableError(path, error.strerror or str(error)) from error
