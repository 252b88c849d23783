"""Continue after a file whose decoding process ran out of memory or was killed.

This suits callers that report each file separately. A stage that defines a study's data must fail instead, since the
available memory depends on the machine.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from capmake.media.errors import UnreadableError
from capmake.media.isolation import WorkerKilledError


def map_surviving_kills[S: tuple[Any, ...], R](
    map_sources: Callable[[list[S]], Iterator[R]], sources: Sequence[S]
) -> Iterator[R | UnreadableError]:
    """Yield `map_sources(sources)`, with an error for each file whose worker ran out of memory or was killed.

    Each source starts with its path. WorkerKilledError ends `map_sources`, which is then called again for the other
    sources that have no result yet.
    """
    remaining = deque(sources)
    killed_paths: set[Path] = set()
    while remaining:
        results = map_sources([source for source in remaining if Path(source[0]) not in killed_paths])
        try:
            while remaining:
                path = Path(remaining[0][0])
                if path in killed_paths:
                    yield UnreadableError(path, "the decoder ran out of memory or was killed")
                else:
                    yield next(results)
                remaining.popleft()
        except WorkerKilledError as error:
            killed_paths.add(error.path)
