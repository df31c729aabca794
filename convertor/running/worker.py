"""The child process that hosts a runtime. `isolation.py` starts it and speaks to it."""

from __future__ import annotations

import gc
import os
import pickle
import signal
import sys
from collections.abc import Callable
from pkgutil import resolve_name
from queue import SimpleQueue
from threading import Thread
from typing import Any, BinaryIO

from convertor.core.errors import ConvertorError


class Host:
    """Holds one loaded model. A request is the name of a method, and its arguments."""

    def __init__(self) -> None:
        self._function: Callable[..., Any] | None = None

    def load(self, search_path: list[str], loader: str, arguments: tuple[Any, ...]) -> None:
        sys.path[:] = search_path
        self._function = resolve_name(loader)(*arguments)

    def call(self, *arguments: Any) -> Any:
        assert self._function is not None
        return self._function(*arguments)

    def unload(self) -> None:
        self._function = None
        gc.collect()  # A runtime may keep the model's files open until its objects are gone.


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which decides what happens.
    incoming, outgoing = (os.fdopen(os.dup(number), mode) for number, mode in ((0, "rb"), (1, "wb")))
    nowhere = os.open(os.devnull, os.O_RDWR)
    for number in (0, 1):  # What a runtime prints must not get into the replies.
        os.dup2(nowhere, number)
    requests: SimpleQueue[Any] = SimpleQueue()
    Thread(target=_receive, args=(incoming, requests), daemon=True).start()
    host = Host()
    while True:
        pickle.dump(_answer(host, *requests.get()), outgoing, protocol=5)
        outgoing.flush()


def _receive(incoming: BinaryIO, requests: SimpleQueue[Any]) -> None:
    """The pipe closes when the parent dies. This thread then ends the process, even in the middle of a run."""
    try:
        while True:
            requests.put(pickle.load(incoming))
    finally:
        os._exit(1)


def _answer(host: Host, method: str, *arguments: Any) -> tuple[Any, BaseException | None]:
    try:
        return getattr(host, method)(*arguments), None
    except Exception as error:
        return None, portable(error)


def portable(error: Exception) -> Exception:
    """The error in a form that the parent can unpickle without importing the runtime."""
    if isinstance(error, MemoryError):
        return MemoryError()
    if isinstance(error, ConvertorError):
        return ConvertorError(error.message, error.hint)
    return RuntimeError(str(error) or type(error).__name__)
