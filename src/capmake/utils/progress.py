"""Display progress bars."""

import sys
from collections.abc import Iterable

from tqdm import tqdm

TERMINAL_REFRESH_SECONDS, LOG_REFRESH_SECONDS = 0.2, 30


def show_progress[T](values: Iterable[T], label: str, total: int | None = None, unit: str = "file") -> Iterable[T]:
    """Wrap `values` in a progress bar on stderr, which is refreshed less often if stderr is not a terminal."""
    interval = TERMINAL_REFRESH_SECONDS if sys.stderr.isatty() else LOG_REFRESH_SECONDS
    return tqdm(values, label, total, leave=False, unit=unit, mininterval=interval, maxinterval=60, delay=interval)
