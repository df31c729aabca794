"""Child processes: the pool of workers, and other programs."""

import os
import sys

import pytest

from convertor import ConvertorError, run_program
from convertor.running.processes import in_workers


def test_workers_are_reused_and_work_in_our_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tasks = [f"__import__('os').getpid(), __import__('os').getcwd(), {number}" for number in range(5)]
    processes, folders, numbers = zip(*(result for _, result in in_workers(eval, tasks, jobs=2)), strict=True)
    assert (len({*processes} - {os.getpid()}), {*folders}, sorted(numbers)) == (2, {os.getcwd()}, [0, 1, 2, 3, 4])


def test_a_worker_that_dies_is_replaced():
    tasks = ["1", "__import__('os')._exit(3)", "print('noise') or 2"]
    assert [result for _, result in in_workers(eval, tasks, jobs=1)] == [1, None, 2]


def python(code):
    return [sys.executable, "-S", "-c", f"import sys; {code}"]


def test_a_program_gives_its_output_and_its_remarks():
    output, remarks = run_program(python("print(input()[::-1]); print('a\\n  b', file=sys.stderr)"), b"abc")
    assert (output.strip(), remarks) == (b"cba", "a b")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (python("sys.exit('no licence')"), "^no licence$"),
        (python("sys.exit(3)"), r"failed \(exit status 3\)"),
        ([os.path.join("absent", "program")], "program cannot be run"),
    ],
)
def test_a_program_that_fails_says_why(command, message):
    with pytest.raises(ConvertorError, match=message):
        run_program(command)
