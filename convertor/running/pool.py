"""Runs tasks in child processes. Unlike `ProcessPoolExecutor`, it loses only one task when a child dies."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import TypeVar

from convertor.running.processes import Child
from convertor.running.worker import CLEANUP_SECONDS, Reply

Task = TypeVar("Task")
Result = TypeVar("Result")

_WAKE_SECONDS = 0.2  # On Windows, Ctrl-C does not end a wait.


def in_workers(
    work: Callable[[Task], Result], tasks: Iterable[Task], jobs: int
) -> Generator[tuple[Task, Result | None], None, None]:
    """Each task as it finishes, with its result, or with None if its process died. Closing this stops the children."""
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
