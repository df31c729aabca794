"""The README shows what the commands really print and write."""

import re
import shlex

import pytest

from support import ROOT


def words_of(command):
    return [ROOT / word if word.startswith("fixtures/") else word for word in shlex.split(command)]


@pytest.mark.parametrize("page", ["README.md", "docs/caffe.md", "docs/deploying.md"])
def test_the_transcripts_are_true(cli, page):
    text = (ROOT / page).read_text(encoding="utf-8")
    transcripts = re.findall(r"^\$ convertor (.*)\n((?:(?!\$|```).*\n)*)", text, re.MULTILINE)
    assert transcripts
    for command, shown in transcripts:
        status, out, _ = cli(*words_of(command))
        assert status == 0
        assert [part for part in shown.split("...\n") if part not in out] == []
