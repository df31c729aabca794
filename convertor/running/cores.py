"""Shares the processor between models that run at the same time."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import Lock

_LIMITING = Lock()  # The limit holds for the whole process, so overlapping blocks would restore the wrong one.


@contextmanager
def blas_on_half_the_cores() -> Iterator[None]:
    """BLAS threads wait for each other by spinning, so each one that finds its core busy wastes another core."""
    with ExitStack() as stack:
        if _LIMITING.acquire(blocking=False):
            stack.callback(_LIMITING.release)
            with suppress(ImportError):  # It comes with the `verify` extra, which CNTK models do not need.
                from threadpoolctl import ThreadpoolController

                blas = ThreadpoolController().select(user_api="blas")
                threads = min([(os.cpu_count() or 1) // 2, *(each["num_threads"] for each in blas.info())])
                stack.enter_context(blas.limit(limits=max(threads, 1)))
        yield
