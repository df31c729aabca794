import numpy as np
import pytest

from convertor import ConvertorError
from convertor.dialects.onnx.inference import check, constant_of, infer_types
from convertor.ir import DType, Graph, Model, Node, SparseTensor, Tensor, TensorType, Value
from plugins.onnx.models import floats, linear, ramp


def test_types_are_inferred_through_shape_computations_and_subgraphs():
    x, flat, flag = floats("x", "batch", 3), floats("flat", None), Value("flag", TensorType(DType.BOOL, ()))
    graph, branches = Graph(inputs=[x, flat, flag]), {"then_branch": Graph(), "else_branch": Graph()}
    shape = graph.add(Node("Shape", [x])).output
    shaped = graph.add(Node("Reshape", [flat, shape])).output
    found = graph.add(Node("NonZero", [x])).output
    for body in branches.values():
        turned = body.add(Node("Transpose", [shaped], name="same")).output
        body.outputs = body.add(Node("Cast", [turned], attributes={"to": 10})).results
    graph.outputs = graph.add(Node("If", [flag], attributes=branches)).results
    infer_types(Model(graph, "onnx", opsets={"": 18}))
    assert [str(value.type) for value in (flat, shaped, found, turned, *graph.outputs)] == [
        "float32[?]",
        "float32[batch, 3]",
        "int64[2, ?]",
        "float32[3, batch]",
        "float16[3, batch]",
    ]


def test_large_weights_are_not_loaded():
    model = linear(Tensor.lazy(DType.FLOAT32, (30_000, 40_000), lambda: pytest.fail("loaded")))
    model.graph.outputs[0].type = None
    check(model)
    assert model.graph.outputs[0].type is None
    infer_types(model)
    assert str(model.graph.outputs[0].type) == "float32[batch, 40000]"


@pytest.mark.parametrize(
    ("node", "complaint"),
    [
        (lambda x: Node("Nothing", [x]), "Nothing"),
        (lambda x: Node("Relu", [x], attributes={"size": 1}), "size"),
        (lambda x: Node("Relu", [x], attributes={"size": {}}), "attribute 'size'.*dict"),
        (lambda x: Node("Relu", [Value("stray")]), "'stray' is not in the graph"),
        (lambda x: Node("Relu", [x], name="\ud800"), "not valid Unicode"),
    ],
)
def test_check_names_the_fault(node, complaint):
    model = linear()
    model.graph.add(node(model.graph.inputs[0]))
    with pytest.raises(ConvertorError, match=complaint):
        check(model)


@pytest.mark.parametrize(
    ("attributes", "dtype", "elements"),
    [
        ({"value": Tensor(ramp(2))}, DType.FLOAT32, [-8, -7]),
        ({"value_float": 2}, DType.FLOAT32, 2),
        ({"value_ints": (1, 2)}, DType.INT64, [1, 2]),
        ({"value_string": "é"}, DType.STRING, "é".encode()),
        ({"value_strings": ("a", b"b")}, DType.STRING, [b"a", b"b"]),
        ({"sparse_value": SparseTensor(Tensor(ramp(1)), Tensor(np.array([1])), (3,))}, DType.FLOAT32, [0, -8, 0]),
    ],
)
def test_constant_nodes_are_constants(attributes, dtype, elements):
    tensor = constant_of(Node("Constant", attributes=attributes).output, Graph())
    assert (tensor.dtype, tensor.numpy().tolist()) == (dtype, elements)


def test_a_parameter_is_a_constant_unless_it_is_an_input():
    graph = linear().graph
    (weights,) = graph.parameters
    assert constant_of(weights, graph) is weights.tensor
    graph.inputs.append(weights)
    assert [constant_of(value, graph) for value in (*graph.inputs, *graph.outputs)] == [None] * 3
