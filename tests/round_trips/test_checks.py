"""The checks of `convertor.testing` must catch the faults that a format can have."""

import subprocess
import sys

import pytest

import convertor
from convertor.testing import check_round_trip, check_truncations, sample_model
from support import CNTK

# Weights as lines of JSON, and a graph as a v1 file under another first byte. Each case below spoils one part.
PLUGIN = """
import dataclasses, itertools, json
import numpy as np
import convertor
from convertor.ir import Graph, Model, Tensor
from convertor_cntk_v1 import reader, writer

counter = itertools.count()

def write_lines(model, target):
    target.file.write(b"lines\\n")
    for value in model.graph.parameters:
        target.file.write(json.dumps([value.name, value.tensor.numpy().tolist()]).encode() + b"\\n")
    target.file.write(b"end")

def read_lines(source):
    lines, graph = bytes(source.data).split(b"\\n"), Graph()
    if lines[-1] != b"end":
        raise convertor.ConvertorError("it is truncated")
    for name, numbers in map(json.loads, lines[1:-1]):
        graph.add_parameter(name, Tensor(np.array(numbers, "float32")))
    return Model(graph, "cntk")

def write_graph(model, target):
    target.file.write(b"!")
    writer.write(model, target)

def read_graph(source):
    model = reader.read(dataclasses.replace(source, data=source.data[1:]))
    return model

@convertor.hookimpl
def register_formats(register):
    register(convertor.Format("lines", sniff=lambda data: data[:5] == b"lines", reader=read_lines, writer=write_lines))
    register(convertor.Format("graph", reader=read_graph, writer=write_graph, dialect="cntk"))
"""
TRUNCATION = 'raise convertor.ConvertorError("it is truncated")'


@pytest.fixture
def spoil(install_plugin):
    def install(old, new):
        assert old in PLUGIN
        install_plugin("spoiled_formats", PLUGIN.replace(old, new))

    yield install
    sys.modules.pop("spoiled_formats", None)


def test_sound_formats_pass(spoil, tmp_path):
    spoil("", "")
    for format in ("lines", "graph"):
        check_round_trip(format)
        convertor.save(sample_model(), tmp_path / format, format=format)
        check_truncations(tmp_path / format, format=format, cuts=100)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('b"lines\\n"', 'b"lines%d\\n" % next(counter)', "twice gave different bytes"),
        ('== b"lines"', '== b"lanes"', "is taken for no known format"),
        ("lines[1:-1]", "lines[2:-1]", "it lost 'hidden.W'"),
        ('"float32")', '"float32").T', r"'hidden.W' was float32\[5, 4\], and came back as float32\[4, 5\]"),
        (".tolist()", ".round(6).tolist()", "'hidden.W' came back with other numbers"),
        ('write(b"end")', 'write(b"")', "it is truncated"),
    ],
)
def test_a_fault_in_a_format_for_weights_is_named(old, new, message, spoil):
    spoil(old, new)
    with pytest.raises(AssertionError, match=f"lines does not make the round trip: .*{message}"):
        check_round_trip("lines")


def test_a_graph_that_computes_something_else_is_named(spoil):
    spoil("return model", 'next(n for n in model.graph.nodes if "Sigmoid" in n.op).op = "Tanh"; return model')
    with pytest.raises(AssertionError, match=r"computes something else.*hidden\.y"):
        check_round_trip("graph")


def test_a_lost_output_is_named(spoil):
    spoil("return model", "model.graph.outputs.pop(); return model")
    with pytest.raises(AssertionError, match=r"the outputs .* came back as"):
        check_round_trip("graph", convertor.load(CNTK / "binary.model"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (TRUNCATION, "pass", r"cut to 1 of \d+ bytes, is read as another model, which differs in value 0, 'hidden.W'"),
        (TRUNCATION, "raise EOFError('no end')", "raises EOFError, not ConvertorError: no end"),
        ('data[:5] == b"lines"', "data[0] == 108", "cut to 0 of .* raises IndexError"),
    ],
)
def test_a_reader_that_mishandles_a_cut_is_named(old, new, message, spoil, tmp_path):
    spoil(old, new)
    convertor.save(sample_model(), tmp_path / "weights", format="lines")
    with pytest.raises(AssertionError, match=message):
        check_truncations(tmp_path / "weights")


def test_the_checks_need_neither_pytest_nor_onnx_runtime():
    script = """if True:
        import sys
        sys.modules.update(pytest=None, onnxruntime=None)
        from convertor.testing import check_round_trip
        check_round_trip("cntk-v1")
        check_round_trip("safetensors")
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
