"""Runs the commands and code of docs/data.md and docs/configs.md, and the data format of docs/plugins.md."""

import re
import shlex
import shutil
import sys

import pytest

import convertor
from data.helpers import DATA, echo, written
from support import ROOT

PAGE, CONFIGS, PLUGINS = (
    (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8") for name in ("data", "configs", "plugins")
)
TRANSCRIPTS = re.findall(r"^\$ convertor (.*)\n((?:[^$`].*\n)*)", PAGE + CONFIGS, re.MULTILINE)


@pytest.fixture
def in_fixtures(cli, tmp_path):
    shutil.copytree(DATA, tmp_path, dirs_exist_ok=True)
    return cli


@pytest.mark.parametrize(("command", "shown"), TRANSCRIPTS)
def test_the_commands_print_what_the_page_shows(in_fixtures, command, shown):
    status, out, _ = in_fixtures(*shlex.split(command))
    assert status == 0
    assert shown.replace("...\n", "") in out


def test_the_python_example(in_fixtures, capsys):
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], names := {})
    assert capsys.readouterr().out.startswith("6 273\nPrediction(name='0'")
    assert names["scores"].shape[::2] == (40, 6)
    exec(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], names)
    assert (names["words"].shape[::2], names["tags"].shape[::2]) == ((8, 20), (8, 6))


def test_a_strangers_data_format(cli, install_plugin, tmp_path, request):
    install_plugin("csv_plugin", re.search(r"# csv_plugin.py\n(.*?)```", PLUGINS, re.DOTALL)[1])
    request.addfinalizer(lambda: sys.modules.pop("csv_plugin", None))
    convertor.save(echo(2), "m.dnn")
    written(tmp_path, "class,a,b\n" + "0,5,1\n1,5,1\n1,0.5,1\n" * 400, "flowers.csv")
    assert cli("run", "m.dnn", "flowers.csv", "--labels", "class").out.startswith("y: 400 errors in 1200 samples")
    assert "400 errors" in cli("m.dnn", "m.onnx", "--verify", "--data", "flowers.csv", "--labels", "class").out
    written(tmp_path, "class,a,b\n0,5,1\n1,5\n0,5,1\n", "flowers.csv")
    assert "flowers.csv: line 3: stream 'features' has 1 values" in cli("run", "m.dnn", "flowers.csv").err
    assert "csv" in cli("formats").out


def test_a_strangers_format_keeps_a_name_that_a_fallback_has(cli, install_plugin, tmp_path, request):
    source = re.search(r"# csv_plugin.py\n(.*?)```", PLUGINS, re.DOTALL)[1]
    install_plugin("table_plugin", source.replace('"csv"', '"table"'))
    request.addfinalizer(lambda: sys.modules.pop("table_plugin", None))
    convertor.save(echo(2), "m.dnn")
    written(tmp_path, "class,a,b\n0,5,1\n1,5\n0,5,1\n", "flowers.csv")
    message = cli("run", "m.dnn", "flowers.csv").err
    assert "stream 'features' has 1 values" in message
    assert "is taken" not in message
