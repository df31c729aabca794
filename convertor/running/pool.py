"""Runs tasks in worker processes. Unlike `ProcessPoolExecutor`, it loses only one task when a worker dies."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from multiprocessing import get_context
from multiprocessing.connection import wait
from typing import Any, Generic, TypeVar

from convertor.core.interruption import interruptible

Task = TypeVar("Task")
Result = TypeVar("Result")

_MOST_ON_WINDOWS = 61  # A process there can wait for only so many pipes at once.
_CLEANUP_SECONDS = 5


def in_workers(
    work: Callable[[Task], Result], tasks: Iterable[Task], jobs: int
) -> Generator[tuple[Task, Result | None], None, None]:
    """Each task as it finishes, with its result, or with None if its process died. Closing this stops the workers."""
    jobs = min(jobs, _MOST_ON_WINDOWS) if sys.platform == "win32" else jobs
    waiting = list(tasks)[::-1]
    workers: list[_Worker[Task, Result]] = []
    try:
        while True:
            busy = {worker.pipe: worker for worker in workers if worker.tasks}
            if waiting and len(busy) < jobs:
                if len(busy) == len(workers):
                    workers.append(_Worker(work))
                next(worker for worker in workers if not worker.tasks).begin(waiting.pop())
            elif busy:
                worker = busy[wait(list(busy))[0]]
                task, result = worker.finish()
                if result is None:
                    workers.remove(worker)
                    worker.join()
                yield task, result
            else:
                return
    finally:
        for worker in workers:
            worker.stop()
        for worker in workers:
            worker.join()


class _Worker(Generic[Task, Result]):
    def __init__(self, work: Callable[[Task], Result]) -> None:
        context = get_context("spawn")
        self.pipe: Any
        self.pipe, other_end = context.Pipe()
        self.tasks: list[Task] = []
        """The task in progress, if there is one."""
        self._process = context.Process(target=_serve, args=(work, other_end))
        with other_end:
            self._process.start()

    def begin(self, task: Task) -> None:
        self.tasks.append(task)
        with suppress(OSError):  # `finish` reports that the process has died.
            self.pipe.send(task)

    def finish(self) -> tuple[Task, Result | None]:
        result = None
        with suppress(EOFError, OSError):
            result = self.pipe.recv()
        return self.tasks.pop(), result

    def stop(self) -> None:
        self.pipe.close()
        if self.tasks and os.name == "posix":  # On Windows this would kill it, and Ctrl-C has reached it anyway.
            self._process.terminate()

    def join(self) -> None:
        self._process.join(_CLEANUP_SECONDS)
        self._process.kill()
        self._process.join()


def _serve(work: Callable[[Task], Result], pipe: Any) -> None:
    with interruptible():
        try:
            while True:
                pipe.send(work(pipe.recv()))
        except (EOFError, OSError):  # The parent has closed the pipe.
            pass
        except KeyboardInterrupt:
            os._exit(1)  # The task has cleaned up, and a second signal would now print a traceback.
