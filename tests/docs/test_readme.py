"""The README shows what the commands really print and write."""

import re
import shlex

from support import ROOT

README = (ROOT / "README.md").read_text(encoding="utf-8")


def words_of(command):
    return [ROOT / word if word.startswith("fixtures/") else word for word in shlex.split(command)]


def test_the_transcripts_are_true(cli):
    transcripts = re.findall(r"^\$ convertor (.*)\n((?:(?!\$|```).*\n)*)", README, re.MULTILINE)
    assert transcripts
    for command, shown in transcripts:
        status, out, _ = cli(*words_of(command))
        assert status == 0
        assert [part for part in shown.split("...\n") if part not in out] == []


def test_the_module_is_the_generated_one(cli, tmp_path):
    command, shown = re.search(r"`convertor (\S+ net\.py)`.*?```python\n(.*?)```", README, re.DOTALL).groups()
    assert cli(*words_of(command)).status == 0
    assert shown in (tmp_path / "net.py").read_text(encoding="utf-8")
