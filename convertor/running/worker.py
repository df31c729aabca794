"""The child process that hosts a runtime. `isolation.py` starts it and speaks to it."""

from __future__ import annotations

import gc
import os
import pickle
import signal
import sys
from pkgutil import resolve_name
from queue import SimpleQueue
from threading import Thread
from typing import Any, BinaryIO

from convertor.core.errors import ConvertorError


class Host:
    """Holds one loaded model. A request is the name of a method, and its arguments."""

    _function: Any = None

    def load(self, loader: Any, arguments: tuple[Any, ...], search_path: list[str] | None = None) -> None:
        sys.path[:] = search_path or sys.path
        self._function = (resolve_name(loader) if isinstance(loader, str) else loader)(*arguments)

    def call(self, *arguments: Any) -> Any:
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
        pickle.dump(answer(host, *requests.get()), outgoing, protocol=5)
        outgoing.flush()


def _receive(incoming: BinaryIO, requests: SimpleQueue[Any]) -> None:
    """The pipe closes when the parent dies. This thread then ends the process, even in the middle of a run."""
    try:
        while True:
            requests.put(pickle.load(incoming))
    finally:
        os._exit(1)


def answer(host: Host, method: str, *arguments: Any) -> tuple[Any, Exception | None]:
    """The result, or else the error, as a class that the parent can unpickle without importing the runtime."""
    try:
        return getattr(host, method)(*arguments), None
    except MemoryError:
        return None, MemoryError()
    except ConvertorError as error:
        return None, ConvertorError(error.message, error.hint)
    except Exception as error:
        return None, RuntimeError(str(error) or type(error).__name__)
