"""What runs in a child process. `processes.Child` starts it and speaks to it."""

from __future__ import annotations

import gc
import os
import pickle
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pkgutil import resolve_name
from queue import SimpleQueue
from threading import Thread, main_thread
from typing import Any, BinaryIO

from convertor.core.errors import ConvertorError
from convertor.core.interruption import interruptible

CLEANUP_SECONDS = 5

Reply = tuple[Any, Exception | None]
"""A result, or else an error."""


class Host:
    """Does a task, or holds one loaded model. A request is the name of a method, and its arguments."""

    _function: Any = None

    def apply(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)

    def load(self, loader: Any, arguments: tuple[Any, ...], search_path: list[str] | None = None) -> None:
        sys.path[:] = search_path or sys.path
        self._function = (resolve_name(loader) if isinstance(loader, str) else loader)(*arguments)

    def call(self, *arguments: Any) -> Any:
        return self._function(*arguments)

    def unload(self) -> None:
        self._function = None
        gc.collect()  # A runtime may keep the model's files open until its objects are gone.
        gc.freeze()  # What is left is the runtime itself, and scanning it again takes longer than most runs.


def main(library: str = "") -> None:
    """`library` is imported while the first request is still to come."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which decides what happens.
    incoming, outgoing = (os.fdopen(os.dup(number), mode) for number, mode in ((0, "rb"), (1, "wb")))
    nowhere = os.open(os.devnull, os.O_RDWR)
    for number in (0, 1):  # What a runtime prints must not get into the replies.
        os.dup2(nowhere, number)
    requests: SimpleQueue[Any] = SimpleQueue()
    host = Host()
    with interruptible():
        try:
            # This comes first, since unpickling imports too, and NumPy breaks if two threads import it at once.
            with suppress(Exception):  # The request that needs it will report that.
                import_module(library or __name__)
            Thread(target=_receive, args=(incoming, requests), daemon=True).start()
            while request := requests.get():
                pickle.dump(answer(host, *request), outgoing, protocol=5)
                outgoing.flush()
                del request  # It may hold a model's weights.
        finally:
            os._exit(1)  # The task has cleaned up, and a runtime's threads are not waited for.


def _receive(incoming: BinaryIO, requests: SimpleQueue[Any]) -> None:
    """The pipe closes when the parent is done, or dies. A task is then interrupted, and has a moment to clean up."""
    try:
        while True:
            requests.put(pickle.load(incoming))
    finally:
        if sys.platform == "win32":
            signal.raise_signal(signal.SIGTERM)
        else:  # Only a signal to its own thread ends a system call.
            signal.pthread_kill(main_thread().ident or 0, signal.SIGTERM)
        requests.put(None)
        time.sleep(CLEANUP_SECONDS)
        os._exit(1)


def answer(host: Host, method: str, *arguments: Any) -> Reply:
    """An error gets a class that the parent can unpickle without importing the runtime."""
    try:
        return getattr(host, method)(*arguments), None
    except MemoryError:
        return None, MemoryError()
    except ConvertorError as error:
        return None, ConvertorError(error.message, error.hint)
    except Exception as error:
        return None, RuntimeError(str(error) or type(error).__name__)
