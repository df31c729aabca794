import numpy as np
import pytest
from onnx import TensorProto

from convertor import ConvertorError
from to_cntk.graphs import BATCH, ints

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
    "transposed output": (lambda g, x: g.Transpose(x), "its first axis is not the batch"),
    "flat output": (lambda g, x: g.Reshape(x, ints(-1)), "its first axis is not the batch"),
    "integer division": (lambda g, x: g.Div(g.ArgMax(x, axis=1), ints(2)), "it rounds to int64"),
    "large integer": (lambda g, x: g.Add(g.ArgMax(x, axis=1), ints(2**24 + 1)), "cannot count to 16777217"),
    "bytes": (lambda g, x: g.Add(g.Cast(g.Abs(x), to=TensorProto.UINT8), np.uint8([255])), "may wrap around"),
    "mask": (lambda g, x: g.node("Dropout", x, outputs=2)[1], "its output 2 is not translated"),
}


@pytest.mark.parametrize("batch", [BATCH, 3])
@pytest.mark.parametrize("case", CASES)
def test_what_cntk_cannot_compute(g, case, batch):
    build, reason = CASES[case]
    with pytest.raises(ConvertorError, match=reason):
        g.translated(build(g, g.input(batch, 4)))


def test_a_free_batch_size_is_no_number(g):
    x = g.input(BATCH, 4)
    with pytest.raises(ConvertorError, match="computes with the batch size"):
        g.translated(g.Div(x, g.Cast(g.batch_size(x), to=TensorProto.FLOAT)))


def test_a_free_size_within_the_sample(g):
    with pytest.raises(ConvertorError, match=r"(?s)input 'x0'.*--dim"):
        g.translated(g.Relu(g.input(BATCH, "width")))


def test_all_nodes_at_fault_are_named_together(g):
    x = g.input(BATCH, 1, 4)
    states = g.LSTM(g.Softmax(x, axis=0), g.normal(1, 8, 4), g.normal(1, 8, 2), hidden_size=2)
    with pytest.raises(ConvertorError) as refusal:
        g.translated(g.Erf(states))
    assert refusal.value.message.splitlines() == [
        "3 nodes cannot be converted to CNTK:",
        f"  Softmax (node 'softmax0'): it {MIXES}, which CNTK keeps apart",
        "  LSTM (node 'lstm1'): recurrent nodes are not translated",
        "  Erf (node 'erf2'): it has no CNTK form",
    ]
