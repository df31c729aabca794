"""The Python programs of docs/applications.md print what their comments say."""

import re
import subprocess
import sys

import pytest

import convertor
from support import FIXTURES, ROOT

PROGRAMS = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "applications.md").read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("program", PROGRAMS, ids=["compat", "ONNX Runtime"])
def test_a_program_prints_the_tags(program, tmp_path):
    convertor.convert(FIXTURES / "data" / "tagger.model", tmp_path / "tagger.onnx")
    folder = tmp_path if "tagger.onnx" in program else ROOT
    done = subprocess.run([sys.executable, "-c", program], cwd=folder, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (program.rpartition("# ")[2], "")
