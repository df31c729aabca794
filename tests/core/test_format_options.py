"""A third-party format gets options of its own, and mistakes in a plugin are reported."""

import json
import shutil

import onnx
import pytest

import convertor
from support import CNTK

MODEL = CNTK / "mlp.model"

SHORT = """
from dataclasses import dataclass
from typing import Literal
import convertor

@dataclass(frozen=True)
class ShortOptions:
    digits: int = 6
    case: Literal["lower", "upper"] = "lower"
    def __post_init__(self):
        if self.digits < 1:
            raise ValueError("digits must be 1 or more")

def write(model, target):
    target.file.write(f"{target.options.digits} {target.options.case}".encode())

def write_old(model, target):
    target.file.write(f"{target.options}".encode())

@convertor.hookimpl
def register_formats(register):
    register(convertor.Format("short", suffixes=(".short",), writer=write, dialect="onnx", options=ShortOptions))
    register(convertor.Format("old", suffixes=(".old",), writer=write_old, dialect="onnx"))
"""


@pytest.fixture
def short(install_plugin):
    install_plugin("short_plugin", SHORT)


@pytest.mark.parametrize(
    ("typed", "written"),
    [("short", "6 lower"), ("short:digits=3", "3 lower"), ("SHORT: digits = 3, case=upper", "3 upper")],
)
def test_the_writer_gets_the_typed_options(typed, written, short, cli, tmp_path):
    assert cli(MODEL, "out", "-t", typed).status == 0
    assert (tmp_path / "out").read_text() == written


def test_python_gives_them_as_a_mapping_or_as_the_dataclass(short, tmp_path):
    from short_plugin import ShortOptions

    convertor.convert(MODEL, tmp_path / "a.short", target_options={"digits": 3})
    convertor.save(convertor.load(MODEL), tmp_path / "b.short", target_options=ShortOptions(case="upper"))
    assert [(tmp_path / name).read_text() for name in ("a.short", "b.short")] == ["3 lower", "6 upper"]


def test_every_model_of_a_folder_gets_them(short, cli, tmp_path):
    (tmp_path / "in").mkdir()
    shutil.copy(MODEL, tmp_path / "in")
    assert cli("in", "out", "-t", "short:digits=2").status == 0
    assert (tmp_path / "out/mlp.short").read_text() == "2 lower"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-t short:digit=3", "its options are digits=..., case=..."),
        ("-t short:digits", "its options are digits=..., case=..."),
        ("-t short:digits=three", "digits cannot be 'three'"),
        ("-t short:case=title", "it is lower or upper"),
        ("-t short:digits=0", "digits must be 1 or more"),
        ("-t dbn:digits=3", "it takes none"),
        ("-t short --external-data", "--external-data does not apply"),
    ],
)
def test_a_wrong_option_is_refused(words, message, short, cli, tmp_path):
    status, _, err = cli(MODEL, "out", *words.split())
    assert (status, message in err, list(tmp_path.iterdir())) == (1, True, [])


def test_formats_lists_the_options(short, cli):
    assert "-t short:digits=6,case=lower" in cli("formats").out
    (described,) = (each for each in json.loads(cli("formats", "--json").out)["formats"] if each["name"] == "short")
    assert described["options"][0] == {"name": "digits", "type": "int", "default": "6"}


def test_external_data_is_an_option_of_the_format(short, cli, tmp_path):
    assert cli(CNTK / "digits_cnn.model", "out.onnx", "-t", "onnx:external-data=yes").status == 0
    assert (tmp_path / "out.onnx.data").exists()
    assert "--external-data does not apply" in cli(MODEL, "out.old", "--external-data").err


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("misspelt", "@convertor.hookimpl\ndef register_format(register): pass", "did you mean 'register_formats'?"),
        ("undecorated", "def register_formats(register): pass", "without @convertor.hookimpl"),
        (
            "third_dialect",
            "@convertor.hookimpl\ndef register_formats(register): register(convertor.Format('x', dialect='ONNX'))",
            "has the dialect 'ONNX', not 'cntk', 'onnx' or None",
        ),
        (
            "last_in_line",
            "@convertor.hookimpl(trylast=True)\ndef register_formats(register):\n"
            "    register(convertor.Format('onnx', suffixes=('.onnx',), writer=lambda model, target: None))",
            "registers 'onnx', which is taken",
        ),
    ],
)
def test_a_mistake_in_a_plugin_is_a_warning(name, source, message, cli, install_plugin):
    install_plugin(name, f"import convertor\n{source}")
    status, _, err = cli(MODEL, "out.onnx")
    assert (status, f"plugin '{name}'" in err, message in err) == (0, True, True)
    assert onnx.load("out.onnx").graph.node
