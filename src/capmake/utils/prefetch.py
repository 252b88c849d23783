"""Prefetch values on a thread."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice


def prefetch_items[T](values: Iterable[T]) -> Iterator[T]:
    """Yield `values`, while a background thread computes the next value."""
    iterator = iter(values)
    with ThreadPoolExecutor(1) as pool:
        future: Future[list[T]] = pool.submit(list, islice(iterator, 1))
        while True:
            prefetched_values = future.result()  # empty once `iterator` is exhausted
            if not prefetched_values:
                return
            future = pool.submit(list, islice(iterator, 1))
            yield prefetched_values[0]
