import gc
import os
from itertools import count
from typing import NamedTuple

import pytest

from convertor.cli import main
from convertor.core.registry import installed

# Before NumPy is imported. The models are small, and each pytest-xdist worker would start a thread for every core.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

_RECORDS = count()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """The tests of a file share exports, so `-n` keeps them in one worker."""
    from xdist.scheduler import LoadFileScheduling

    return LoadFileScheduling(config, log) if config.getvalue("dist") == "load" else None


def pytest_collection_finish():
    """Otherwise every garbage collection scans all the tests and libraries, and a folder conversion makes many."""
    gc.collect()
    gc.freeze()


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(scope="session", autouse=True)
def state_folder(tmp_path_factory):
    """Keeps the record of written files out of the user's home, for the fixtures that tests share too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(folder := tmp_path_factory.mktemp("state")))
        yield folder


@pytest.fixture(autouse=True)
def own_record_of_written_files(state_folder):
    """What a test may overwrite must not depend on which tests ran before it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(state_folder / str(next(_RECORDS))))
        yield


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        try:
            status = main([str(each) for each in arguments])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def install_plugin(tmp_path_factory, monkeypatch):
    """Makes source code an installed distribution with a `convertor` entry point, for one test."""
    folder = tmp_path_factory.mktemp("site")

    def install(name, source):
        (folder / f"{name}.py").write_text(source)
        info = folder / f"{name}-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[convertor]\n{name} = {name}\n")
        monkeypatch.syspath_prepend(folder)
        installed.cache_clear()

    yield install
    installed.cache_clear()
