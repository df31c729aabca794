"""Records that no fixture has, each in a file of its own: (version, operation, payload, attributes as read)."""

import numpy as np

from plugins.cntk_v1.spelling import CHW, File, flags, geometry, matrix, pack, shape, text

_TRACE = text("note") + pack("QQ??", 1, 2, 0, 1) + text("a/b") + pack("??", 0, 1) + b"%f\0" * 8 + pack("QQ", 3, 4)
_POOL = geometry((2, 3), 1, (1, 2), [True, False], kind=2)
_POOLED = {"window": (3, 2), "strides": (2, 1), "auto_pad": (False, True), "lower_pad": (0,), "upper_pad": (0,)}
_POOLED |= {"kind": "average", "layout": "CHW"}
_STACK = {"bidirectional": True, "layers": 2, "hidden_size": 3, "cell": "rnnReLU"}

RECORDS = [
    (1, "Delay", pack("iQQ", 2, 5, 9), {"steps": 2, "shape": (5,), "initial_value": 0.1}),
    (2, "FutureValue", pack("iQQf", 1, 0, 0, 0.5), {"steps": 1, "initial_value": 0.5}),
    (4, "PastValue", pack("i", 1) + shape(2, 3) + pack("f", 2), {"steps": 1, "shape": (3, 2), "initial_value": 2}),
    (2, "Transpose", b"", {"axes": (-1, -2)}),
    (3, "TransposeDimensions", pack("ii", 3, 1), {"axes": (-3, -1)}),
    (25, "TransposeDimensions", pack("ii4Q", 0, 0, 3, 1, 2, 0), {"permutation": (2, 0, 1)}),
    (3, "Times", b"", {}),
    (3, "Times", pack("Q", 2), {"output_rank": 2}),
    (3, "RowStack", b"", {}),
    (3, "RowStack", pack("i", 2), {"axis": -2}),
    (15, "QuantizedTimes", pack("QiQQ", 1, 0, 2, 3), {"output_rank": 1, "input_rank_to_map": 0, "bit_shifts": (2, 3)}),
    (2, "Reshape", pack("4Q", 30, 5, 3, 2), {"rows": 30, "image": (3, 5, 2)}),
    (2, "Reshape", pack("4Q", 30, 0, 0, 0), {"rows": 30, "image": (0, 0, 0)}),
    (2, "Reshape", pack("ii", 1, 3) + shape(0, 2), {"start": -3, "stop": -1, "shape": (2, -1)}),
    (4, "RowSlice", pack("QQ", 1, 2), {"begin": 1, "length": 2}),
    (5, "Slice", pack("qqi", -3, 2, 2), {"axes": (-2,), "begins": (-3,), "ends": (-1,)}),
    (27, "Slice", pack("iqqii", 1, 1, 3, 1, -2), {"axes": (-1,), "begins": (1,), "ends": (4,), "strides": (-2,)}),
    (9, "ReduceElements", pack("i", 0) + text("Plus"), {"over": "sample", "reduction": "Sum", "keep_dims": False}),
    (9, "ReduceElements", pack("i", 2) + text("Max"), {"over": "sample", "reduction": "Max", "axes": (-2,)}),
    (
        24,
        "ReduceElements",
        pack("i", -2) + text("Sum") + b"\7",
        {"over": "time", "reduction": "Sum", "keep_dims": True},
    ),
    (5, "Pooling", _POOL, _POOLED),
    (21, "Pooling", _POOL + b"\0" + shape(0) + b"\1", {**_POOLED, "ceil": True}),
    (14, "ROIPooling", shape(2, 3), {"output_shape": (3, 2), "relative": True}),
    (26, "ROIPooling", shape(2, 3) + pack("id", 1, 0.25), {"output_shape": (3, 2), "kind": "max", "scale": 0.25}),
    (15, "Crop", pack("dd", 1.5, 2), {"offsets": (2, 1)}),
    (15, "Crop", pack("dd", *[np.finfo(float).max] * 2), {}),
    (2, "BatchNormalization", pack("ii??d", 0x10001, 0x10001, 1, 0, 1), {"spatial": False, "epsilon": 0}),
    (
        19,
        "BatchNormalization",
        pack("?ddi?d?", 1, 0, 0, CHW, 1, 2, 0),
        {"spatial": True, "layout": "CHW", "epsilon": 2},
    ),
    (16, "Dropout", pack("IQ", 5, 0), {}),
    (16, "Dropout", pack("QQ", 5, 0), {}),
    (16, "RandomSample", pack("?QIQ", 0, 4, 5, 6), {"duplicates": False, "count": 4}),
    (13, "RNN", pack("3Q", 1, 2, 3) + text("RNN_RELU"), _STACK),
    (14, "OptimizedRNNStack", pack("3Q", 1, 2, 3) + text("rnnReLU") + pack("i", 2), {**_STACK, "over_time": False}),
    (11, "Where", text("__noSequenceAxis7"), {"axis": None}),
    (20, "ForwardBackward", pack("iQ", 3, 9), {"delay_limit": 3, "blank_token": 9}),
    (21, "ForwardBackward", b"", {"blank_token": 2**64 - 1}),
    (21, "EditDistanceError", b"", {}),
    (30, "EditDistanceError", pack("3f?Q", 1, 1, 1, 0, 0) + pack("ifQ", 1, 0.5, 9), {}),
    (30, "LatticeSequenceWithSoftmax", text("a", "b", "c"), {}),
    (1, "NCEBasedCrossEntropyWithSoftmax", b"", {}),
    (2, "NCEBasedCrossEntropyWithSoftmax", pack("i", 1), {}),
    (30, "LatticeSequenceWithSoftmax", text("a", "b", "c", "d") + pack("6d??", *range(6), 0, 1), {}),
    (8, "Trace", _TRACE, {}),
    (8, "EnvironmentInput", text("isTraining"), {"dtype": "float32", "property": "isTraining"}),
    (2, "LSTM", pack("QQf", 3, 4, 0.5), {"input_size": 3, "output_size": 4, "initial_value": 0.5}),
    (2, "Shift", pack("3i", 1, 0, -1), {"offset": 1, "boundary_mode": 0, "axis": -1}),
    (6, "FancyTimes", b"", {}),
    (6, "Fancy", flags(1, 0) + text("Plus", "x"), {"payload": flags(1, 0) + text("Plus", "x")}),
    (20, "Squeeze", b"odd", {"payload": b"odd"}),
]


def file_with(version, op, payload, last=False):
    """The node `it` reads x, and the output does not need it."""
    file = File(version)
    x = file.input("x", 3)
    file.node(op, "it", x, payload=payload)
    file.times("y", file.parameter("W", np.eye(3, dtype=np.float32)), x)
    if last:
        file.records.append(file.records.pop(1))
    return file.predicts("y")


SPARSE = np.array([[0, 1, 0], [2, 0, 3], [0, 0, 0], [0, 4, 0]], np.float32)


def sparse_file(by_rows):
    indices = (1, 0, 3, 1, 0, 1, 3, 4) if by_rows else (1, 0, 2, 1, 0, 1, 3, 3, 4)
    values = (2, 1, 4, 3) if by_rows else (1, 2, 3, 4)
    body = pack("i3Q4f", 6 + by_rows, 4, 4, 3, *values) + pack(f"{len(indices)}Q", *indices)
    stored = b"s" + text("BMAT") + pack("Q", 4) + text("nnmatrix") + body + text("EMAT")
    file = File(1)
    file.node("SparseLearnableParameter", "W", payload=pack("?QQ", True, 3, 4) + stored)
    file.node("SparseInputValue", "x", payload=pack("6Q", 4, 1, 400, 1, 4, 1))
    file.node("TimeReverse", "unused", "x", payload=b"\0" + matrix(SPARSE))
    return file.predicts(file.times("y", "W", "x"))
