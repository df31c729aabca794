from typing import NamedTuple

import pytest

from convertor.cli import main
from convertor.core.registry import installed


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(scope="session", autouse=True)
def own_record_of_written_files(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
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
