import numpy as np
import pytest
from onnx import TensorProto

from convertor import ConvertorError
from translate.to_cntk.graphs import BATCH, TIME, floats, ints

MIXES = "mixes the samples of a batch"
# On an input of 3 samples with 4 numbers each.
CASES = {
    "softmax": (lambda g, x: g.Softmax(x, axis=0), MIXES),
    "concat": (lambda g, x: g.Concat(x, x, axis=0), MIXES),
    "slice": (lambda g, x: g.Slice(x, ints(0), ints(2), ints(0)), MIXES),
    "gather": (lambda g, x: g.Gather(x, ints(0)), MIXES),
    "reshape": (lambda g, x: g.Reshape(x, ints(2, -1)), MIXES),
    "gram matrix": (lambda g, x: g.Gemm(x, x, transB=1), MIXES),
    "a bias for each sample": (lambda g, x: g.Add(x, g.normal(3, 4)), MIXES),
    "flat output": (lambda g, x: g.Reshape(x, ints(-1)), "is merged with another axis"),
    "integer power": (lambda g, x: g.Pow(g.ArgMax(x, axis=1), ints(2)), "it rounds to int64"),
    "large integer": (lambda g, x: g.Add(g.ArgMax(x, axis=1), ints(2**24 + 1)), "cannot count to 16777217"),
    "hash": (lambda g, x: g.Mul(g.Cast(x, to=TensorProto.INT64), ints(1000003)), "multiplies integers by 1000003"),
    "bytes": (lambda g, x: g.Add(g.Cast(g.Abs(x), to=TensorProto.UINT8), np.uint8([255])), "may wrap around"),
    "mask": (lambda g, x: g.node("Dropout", x, outputs=2)[1], "its output 2 is not translated"),
}


@pytest.mark.parametrize("batch", [BATCH, 3])
@pytest.mark.parametrize("case", CASES)
def test_what_cntk_cannot_compute(g, case, batch):
    build, reason = CASES[case]
    with pytest.raises(ConvertorError, match=reason):
        g.translated(build(g, g.input(batch, 4)))


def test_an_index_into_another_sample(g):
    x = g.input(BATCH, 4)
    rows = g.Range(np.array(0), g.Squeeze(g.size(x, 0)), np.array(1))
    with pytest.raises(ConvertorError, match=MIXES):
        g.translated(g.Gather(g.Reshape(x, ints(-1)), g.Mul(rows, ints(3))))


def test_two_free_sizes_within_the_sample(g):
    with pytest.raises(ConvertorError, match=r"(?s)input 'x0'.*--dim"):
        g.translated(g.Relu(g.input(BATCH, "height", "width")))


@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: g.Add(x, g.normal(7, 4)),
        lambda g, x: g.Reshape(x, ints(-1, 7, 4)),
        lambda g, x: g.Concat(x, x, axis=1),
        lambda g, x: g.Resize(x, "", floats([1, 2, 1])),
    ],
)
def test_what_needs_a_fixed_length(g, build):
    with pytest.raises(ConvertorError, match="--dim"):
        g.translated(build(g, g.input("batch", TIME, 4)))


def test_all_nodes_at_fault_are_named_together(g):
    x = g.Softmax(g.input(BATCH, 2, 2), axis=0)
    with pytest.raises(ConvertorError) as refusal:
        g.translated(g.Det(g.Mod(g.Relu(x), floats(2), fmod=1)))
    assert refusal.value.message.splitlines() == [
        "3 nodes cannot be converted to CNTK:",
        f"  Softmax (node 'softmax0'): it {MIXES}, which CNTK keeps apart",
        "  Mod (node 'mod2'): CNTK has no exact remainder of floats",
        "  Det (node 'det3'): CNTK has no such operator",
    ]
