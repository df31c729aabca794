"""Runs a runtime in a child process, so that a crash in it becomes an ordinary error."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from threading import Event, Timer
from time import monotonic
from typing import Any

from convertor.core.errors import ConvertorError
from convertor.ir import Model
from convertor.running.processes import BackgroundCall, Child, one_line, search_path
from convertor.running.runner import is_large
from convertor.running.worker import Host, Reply, answer

_MOST_IDLE = 3
# A runtime copies each weight several times as it loads a model. That takes half as long if glibc reuses the memory,
# and takes it in huge pages, instead of having each copy faulted in afresh.
_ALLOCATOR = {"hugetlb": 1, "mmap_max": 0, "trim_threshold": 1 << 30, "top_pad": 1 << 25}
_VARIABLES = {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{key}={value}" for key, value in _ALLOCATOR.items())}

Loader = Callable[..., Callable[..., Any]]


class RuntimeFailure(ConvertorError):
    """The runtime crashed or cannot load the model, so other inputs will not help."""


class _NoAnswer(ChildProcessError):
    pass


class IsolatedModel:
    """A model that `loader(*arguments)` loads in a child process.

    Loading goes on in the background until the first call. `title` names the runtime in messages. A child that
    takes more than `patience` seconds to load or to run is stopped.
    """

    patience: float | None = None

    def __init__(self, title: str, model: Model, loader: Loader | str, *arguments: Any) -> None:
        self._host: Child | _ThisProcess | None = None
        self._last_done: Event | None = None
        self._title = title
        self._failure: RuntimeFailure | None = None
        self._is_loaded = False
        self._is_large = is_large(model)  # Its process is not reused, as that may never give the memory back.
        if (name := _importable_name(loader)) and _has_interpreter():
            self._host = _idle_child()
            self._host.send("load", name, arguments, search_path())
        else:
            self._host = _ThisProcess()
            self._host.send("load", loader, arguments)

    def start(self, *arguments: Any) -> Callable[[], Any]:
        """Queue a call of what the loader returned. The function that this returns waits for its result."""
        assert self._host is not None
        if not isinstance(self._host, Child):
            return partial(self._call, self._host, arguments)
        call = BackgroundCall(partial(self._call, self._host, arguments), after=self._last_done)
        self._last_done = call.done
        return call.result

    def _call(self, host: Child | _ThisProcess, arguments: tuple[Any, ...]) -> Any:
        if self._failure:
            raise RuntimeFailure(self._failure.message, self._failure.hint)
        if not self._is_loaded:
            self._reply(host, "load")
            self._is_loaded = True
        host.send("call", *arguments)
        return self._reply(host, "run")

    def _reply(self, host: Child | _ThisProcess, action: str) -> Any:
        result, error = self._receive(host)
        if error is None:
            return result
        if isinstance(error, MemoryError):
            raise error
        if isinstance(error, _NoAnswer):
            message, hint = f"{self._title} did not {action} the model within {self.patience:.0f} seconds", None
        elif isinstance(error, ChildProcessError):
            message, hint = f"{self._title} crashed as it tried to {action} the model ({error})", None
        elif isinstance(error, ConvertorError):
            message, hint = error.message, error.hint
        else:
            message, hint = f"{self._title} cannot {action} the model: {one_line(str(error))}", None
        if action == "load" or isinstance(error, ChildProcessError):
            self._failure = RuntimeFailure(message, hint)
            raise RuntimeFailure(message, hint)
        raise ConvertorError(message, hint)

    def _receive(self, host: Child | _ThisProcess) -> Reply:
        if self.patience is None or not isinstance(host, Child):
            return host.receive()
        deadline, watchdog = monotonic() + self.patience, Timer(self.patience, host.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            result, error = host.receive()
        finally:
            watchdog.cancel()
        return (None, _NoAnswer()) if monotonic() >= deadline else (result, error)

    def close(self) -> None:
        """When this returns, the runtime has let go of the model's files."""
        host, self._host = self._host, None
        if isinstance(host, Child):
            _release(host, keep=not self._is_large and (self._last_done is None or self._last_done.is_set()))

    def __del__(self) -> None:
        self.close()


class _ThisProcess(Host):
    """Used instead of a child in a frozen application, and for a loader that a child could not import."""

    def send(self, *request: Any) -> None:
        self._reply = answer(self, *request)

    def receive(self) -> Reply:
        return self._reply


_IDLE: list[Child] = []


def start_children(count: int, library: str) -> None:
    """Have so many processes ready, with a runtime's library imported, by the time that there is a model to load."""
    while len(_IDLE) < count and _has_interpreter():
        _IDLE.insert(0, _new_child(library))


def _idle_child() -> Child:
    with suppress(IndexError):
        while not (child := _IDLE.pop()).is_usable:
            child.stop()
        return child
    return _new_child()


def _new_child(library: str = "") -> Child:
    return Child(os.path.abspath(os.sep), library, _VARIABLES)  # On Windows, a working directory cannot be deleted.


def _release(child: Child, *, keep: bool) -> None:
    """With `keep`, an idle process waits for the next model, since starting one takes longer than most runs."""
    if keep and child.is_usable and len(_IDLE) < _MOST_IDLE and not sys.is_finalizing():
        child.send("unload")
        child.receive()
        _IDLE.append(child)
    else:
        child.stop()


@atexit.register
def _stop_idle_children() -> None:
    while _IDLE:
        _IDLE.pop().stop()


def _has_interpreter() -> bool:
    return bool(sys.executable) and not getattr(sys, "frozen", False)


def _importable_name(loader: Loader | str) -> str | None:
    if isinstance(loader, str):
        return loader
    module, name = getattr(loader, "__module__", "__main__"), getattr(loader, "__qualname__", "")
    if module == "__main__" or getattr(sys.modules.get(module), name, None) is not loader:
        return None
    package = module.partition(".")[0]
    return f"{module}:{name}" if any(finder.find_spec(package, None) for finder in sys.meta_path) else None
