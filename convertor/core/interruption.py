"""Makes a request to terminate act as Ctrl-C does, so that temporary files and workers are cleaned up."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


@contextmanager
def interruptible() -> Iterator[None]:
    """Within the block, these signals raise `KeyboardInterrupt`. One that is ignored, as under `nohup`, stays so."""
    may_handle = threading.current_thread() is threading.main_thread()
    defaults = (signal.SIG_DFL, signal.default_int_handler)
    old = {each: signal.signal(each, _raise) for each in _SIGNALS if may_handle and signal.getsignal(each) in defaults}
    try:
        yield
    finally:
        for each, handler in old.items():
            signal.signal(each, handler)


def _raise(number: int, frame: object) -> None:
    error = sys.exception()
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    if error is None:  # A second signal must not interrupt the cleanup after the first.
        raise KeyboardInterrupt
