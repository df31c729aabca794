"""Models for the tests of the ONNX format."""

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from convertor.ir import DType, Graph, Model, Node, Tensor, TensorType, Value

FLOAT = TensorProto.FLOAT


def ramp(*shape):
    return (np.arange(np.prod(shape), dtype=np.float32) % 17 - 8).reshape(shape)


def floats(name, *shape):
    return Value(name, TensorType(DType.FLOAT32, shape))


def linear(weights=None):
    """y = x W, built in the IR."""
    weights = weights or Tensor(ramp(30, 40))
    graph = Graph(inputs=[floats("x", "batch", weights.shape[0])])
    product = Node("MatMul", [*graph.inputs, graph.add_parameter("W", weights)], name="product")
    product.outputs = graph.outputs = [floats("y", "batch", weights.shape[1])]
    graph.add(product)
    return Model(graph, "onnx", opsets={"": 18})


def _noted(message, word):
    message.doc_string = f"about {word}"
    message.metadata_props.add(key=word, value="é")
    return message


def _info(name, shape=(3, 40)):
    return helper.make_tensor_value_info(name, FLOAT, shape)


def _sparse(name):
    values = numpy_helper.from_array(np.array([5, 7], np.float32), name)
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array([1, 4])), [2, 3])


def _branch(op):
    nodes = [helper.make_node(op, ["h", "inner"], ["result"], name="same")]
    weights = [numpy_helper.from_array(ramp(3, 40), "inner")]
    return helper.make_graph(nodes, op, [], [_info("result")], weights, value_info=[_info("h")])


def _function():
    node = helper.make_node("LeakyRelu", ["a"], ["b"])
    node.attribute.add(name="alpha", ref_attr_name="slope", type=AttributeProto.FLOAT)
    defaults = [
        helper.make_attribute("slope", 0.25),
        helper.make_attribute("none", [], attr_type=AttributeProto.STRINGS),
    ]
    opsets = [helper.make_opsetid("", 21)]
    function = helper.make_function("local", "Leak", ["a"], ["b"], [node], opsets, ["unused"], defaults, overload="v")
    function.value_info.append(_info("b"))
    return _noted(function, "function")


def _foreign_node():
    tensor, type = numpy_helper.from_array(ramp(2), "named"), helper.make_tensor_type_proto(FLOAT, None)
    node = helper.make_node(
        "Anything",
        ["x", "", "sparse"],
        ["", "foreign"],
        domain="other",
        text="é",
        blob=b"\xff\x00",
        texts=["a", b"\xfe"],
        tensors=[tensor, numpy_helper.from_array(ramp(40, 40))],
        sparse=_sparse("s"),
        sparses=[_sparse("t")],
        graphs=[_branch("Mul")],
        type=type,
        types=[type, helper.make_sequence_type_proto(type)],
    )
    node.attribute.append(helper.make_attribute("empty", [], "no floats", AttributeProto.FLOATS))
    node.device_configurations.add(configuration_id="pair", pipeline_stage=1)
    return node


def _unusual_inputs():
    tensor = helper.make_tensor_type_proto(FLOAT, [None, "n", 0], ["DATA_BATCH", "", "DATA_FEATURE"])
    tensor.denotation = "TENSOR"
    types = {
        "denoted": tensor,
        "list": helper.make_sequence_type_proto(tensor),
        "maybe": helper.make_optional_type_proto(tensor),
        "table": helper.make_map_type_proto(TensorProto.STRING, tensor),
        "thin": helper.make_sparse_tensor_type_proto(FLOAT, [4]),
        "handle": onnx.TypeProto(opaque_type={"domain": "other", "name": "Handle"}),
    }
    return [helper.make_value_info(name, type) for name, type in types.items()]


def everything():
    """A valid model that uses each part of ONNX."""
    nodes = [
        _noted(helper.make_node("MatMul", ["x", "W"], ["h"], name="product"), "node"),
        helper.make_node("If", ["flag"], ["chosen"], then_branch=_branch("Add"), else_branch=_branch("Sub")),
        helper.make_node("Leak", ["chosen"], ["y"], domain="local", overload="v", slope=0.5),
        _foreign_node(),
    ]
    initializers = [
        _noted(numpy_helper.from_array(ramp(30, 40), "W"), "tensor"),
        helper.make_tensor("flag", TensorProto.BOOL, [], [True]),
        helper.make_tensor("scale", FLOAT, [], [0.5]),
        helper.make_tensor("words", TensorProto.STRING, [2], [b"a", "é".encode()]),
    ]
    inputs = [_noted(_info("x", (3, 30)), "input"), helper.make_tensor_value_info("flag", TensorProto.BOOL, [])]
    graph = helper.make_graph(
        nodes,
        "everything",
        inputs + _unusual_inputs(),
        [_info("y"), _info("x", ("rows", 30))],
        initializers,
        value_info=[_noted(_info("h"), "value"), _info("W", (30, None)), _info("y"), _info("foreign"), _info("stale")],
        sparse_initializer=[_sparse("sparse")],
    )
    graph.quantization_annotation.add(tensor_name="h").quant_parameter_tensor_names.add(key="SCALE", value="scale")
    opsets = [helper.make_opsetid(*each) for each in [("other", 3), ("", 21), ("local", 1)]]
    model = helper.make_model(_noted(graph, "graph"), opset_imports=opsets, functions=[_function()], ir_version=11)
    model.producer_name, model.producer_version, model.domain, model.model_version = "maker", "1.2", "org.example", 7
    model.configuration.add(name="pair", num_devices=2)
    step = helper.make_graph([helper.make_node("Neg", ["W"], ["next"])], "step", [], [_info("next", (30, 40))])
    model.training_info.append(helper.make_training_info(step, [("W", "next")], None, None))
    return _noted(model, "model")
