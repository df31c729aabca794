"""Child processes: a Python interpreter that answers requests, a pool of those, and a program that is run once."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from threading import Event, Thread
from typing import Any, TypeVar

from convertor.core.errors import ConvertorError
from convertor.running.worker import CLEANUP_SECONDS, Reply

_START = "import sys; sys.path[:] = sys.argv[1:]; from convertor.running.worker import main; main({!r})"
_NO_WINDOW = getattr(subprocess, "CREATE_NO_WINDOW", 0)
_LONGEST_MESSAGE = 400
Task = TypeVar("Task")
Result = TypeVar("Result")

_WAKE_SECONDS = 0.2  # On Windows, Ctrl-C does not end a wait.


def run_program(
    command: Sequence[str], stdin: bytes = b"", *, environment: Mapping[str, str] | None = None
) -> tuple[bytes, str]:
    """Run a program without a shell. Returns its output, and what it wrote to stderr as one short line.

    If it cannot start, fails or crashes, a `ConvertorError` says why.
    """
    try:
        done = subprocess.run(command, input=stdin, capture_output=True, env=environment, creationflags=_NO_WINDOW)
    except OSError as error:
        raise ConvertorError(f"{command[0]} cannot be run: {error.strerror}") from error
    remarks = one_line(done.stderr.decode(errors="replace"))
    if done.returncode:
        raise ConvertorError(remarks or f"{command[0]} failed ({_cause_of_death(done.returncode)})")
    return done.stdout, remarks


class Child:
    """A new interpreter that imports nothing of the caller's script. `worker.Host` has the requests that it takes.

    Requests and replies go through pipes, so there are no temporary files. It ends when its pipe closes, and so it
    never outlives its parent. `folder` is its working directory, if not ours. It imports `library` at once, and
    gets the `variables` that our environment lacks.
    """

    def __init__(self, folder: str | None = None, library: str = "", variables: Mapping[str, str] = {}) -> None:
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START.format(library), *search_path()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                cwd=folder,
                env={**variables, **os.environ},
                creationflags=_NO_WINDOW,
            )
        except OSError as error:
            raise ConvertorError(f"cannot start a child process: {error.strerror}") from error
        if sys.platform == "linux":  # The inner values of a large model come back in a sixteenth of the turns.
            from fcntl import F_SETPIPE_SZ, fcntl

            with suppress(OSError):
                fcntl(self._process.stdout or -1, F_SETPIPE_SZ, 1 << 20)
        self._parent = os.getpid()
        self._is_busy = False

    @property
    def is_usable(self) -> bool:
        """False also in a fork of the parent, where the pipes are shared."""
        return self._parent == os.getpid() and not self._is_busy and self._process.poll() is None

    def send(self, *request: Any) -> None:
        assert self._process.stdin is not None
        self._is_busy = True
        with suppress(OSError):  # If the child has died, `receive` says how.
            pickle.dump(request, self._process.stdin, protocol=5)
            self._process.stdin.flush()

    def receive(self) -> Reply:
        """The error is a `ChildProcessError` if the child has died."""
        assert self._process.stdout is not None
        try:
            reply: Reply = pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            return None, ChildProcessError(_cause_of_death(self._process.wait()))
        self._is_busy = False
        return reply

    def interrupt(self) -> None:
        """Ask the child to clean up and end, as after Ctrl-C."""
        assert self._process.stdin is not None
        with suppress(OSError):
            self._process.stdin.close()

    def kill(self) -> None:
        """Unlike `stop`, this is safe while another thread waits for a reply."""
        self._process.kill()

    def stop(self, after: float = 0) -> None:
        """Kill the child, unless it ends within so many seconds."""
        if self._parent == os.getpid():
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(after)
            self._process.kill()
            with suppress(OSError), self._process:  # Closes the pipes, and waits.
                pass


class BackgroundCall:
    """Calls a function in a thread, once `after` is set. An executor would refuse work after the main thread's end."""

    def __init__(self, function: Callable[[], Any], after: Event | None) -> None:
        self.done, self._future = Event(), Future[Any]()
        Thread(target=self._run, args=(function, after), daemon=True).start()

    def _run(self, function: Callable[[], Any], after: Event | None) -> None:
        try:
            if after:
                after.wait()
            self._future.set_result(function())
        except BaseException as error:
            self._future.set_exception(error)
        finally:
            self.done.set()

    def result(self) -> Any:
        while not self.done.wait(_WAKE_SECONDS):
            pass
        return self._future.result()


def search_path() -> list[str]:
    return [os.path.abspath(folder) for folder in sys.path]


def one_line(message: str) -> str:
    return " ".join(message.split())[:_LONGEST_MESSAGE]


def _cause_of_death(status: int) -> str:
    if status >= 0:
        return f"exit status {status:#x}" if status > 255 else f"exit status {status}"
    cause = signal.strsignal(-status) or f"signal {-status}"
    killed = -status == getattr(signal, "SIGKILL", 0)
    return f"{cause.lower()}, perhaps for lack of memory" if killed else cause.lower()


def in_workers(
    work: Callable[[Task], Result], tasks: Iterable[Task], jobs: int
) -> Generator[tuple[Task, Result | None], None, None]:
    """Each task as it finishes, with its result, or with None if its process died. Closing this stops the children.

    Unlike `ProcessPoolExecutor`, it loses only one task when a child dies.
    """
    waiting, children = list(tasks)[::-1], list[Child]()
    running: dict[Future[Reply], tuple[Child, Task]] = {}
    with ThreadPoolExecutor(jobs) as receivers:  # Windows cannot select on pipes.
        try:
            while waiting or running:
                while waiting and len(running) < jobs:
                    busy = {child for child, _ in running.values()}
                    if (child := next((each for each in children if each not in busy), None)) is None:
                        children.append(child := Child())
                    child.send("apply", work, task := waiting.pop())
                    running[receivers.submit(child.receive)] = child, task
                for future in wait(running, _WAKE_SECONDS, FIRST_COMPLETED).done:
                    (child, task), (result, _) = running.pop(future), future.result()
                    if not child.is_usable:
                        children.remove(child)
                        child.stop()
                    yield task, result
        finally:
            for child in children:
                child.interrupt()
            for child in children:
                child.stop(after=CLEANUP_SECONDS)
