"""The two reference pages name everything that is public."""

import dataclasses
import re
from importlib import import_module

import pytest

import convertor
from support import ROOT

PAGE = "".join((ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("reference.md", "plugin-api.md"))
CLASSES = [each for name in convertor.__all__ if dataclasses.is_dataclass(each := getattr(convertor, name))]


def words_in_code(text):
    return set(re.findall(r"\w+", " ".join(re.findall(r"`[^`]*`", text))))


@pytest.mark.parametrize("module", ["", ".ir", ".cntk", ".onnx", ".testing"])
def test_every_public_name_is_there(module):
    assert set(import_module(f"convertor{module}").__all__) - words_in_code(PAGE) <= {"__version__", *headings()}


def headings():
    return re.findall(r"^### (\w+)$", PAGE, re.MULTILINE)


@pytest.mark.parametrize("cls", CLASSES, ids=lambda cls: cls.__name__)
def test_every_field_is_there(cls):
    text = PAGE.split(f"### {cls.__name__}\n")[1].split("\n#")[0] if cls.__name__ in headings() else PAGE
    assert {field.name for field in dataclasses.fields(cls) if field.name[0] != "_"} <= words_in_code(text)
