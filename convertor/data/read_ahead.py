"""Reads the next batch in a thread. NumPy's parsing and a model's run then use a core each."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from convertor.data.batch import Batch

Progress = Callable[[int, int], None]


def read_ahead(read: Callable[[Progress], Generator[Batch, None, None]], progress: Progress) -> Iterator[Batch]:
    """The reader lives in one thread from start to end, and `progress` is called only in the caller's."""
    latest: deque[tuple[int, int]] = deque(maxlen=1)
    batches = read(lambda done, total: latest.append((done, total)))
    with ThreadPoolExecutor(1) as thread:
        try:
            pending = thread.submit(next, batches, None)
            while True:
                batch = pending.result()
                if latest:
                    progress(*latest.pop())
                if batch is None:
                    return
                pending = thread.submit(next, batches, None)
                yield batch
        finally:
            with suppress(RuntimeError):  # The interpreter is exiting, and takes no more tasks.
                thread.submit(batches.close)
