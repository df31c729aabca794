import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import AttributeProto

import convertor
from convertor.ir import DType, Graph, Model, Node, Tensor, TensorType, Value
from convertor_onnx import writer
from plugins.onnx.models import floats, linear, ramp


def run(path, **inputs):
    return onnxruntime.InferenceSession(path).run(None, inputs)[0]


def test_a_new_model_runs_and_says_who_made_it(tmp_path):
    report = convertor.save(linear(), tmp_path / "m.onnx")
    np.testing.assert_array_equal(run(tmp_path / "m.onnx", x=ramp(2, 30)), ramp(2, 30) @ ramp(30, 40))
    message = onnx.load(tmp_path / "m.onnx")
    assert (message.producer_name, message.producer_version) == ("convertor", convertor.__version__)
    assert [each.name for each in message.graph.input] == ["x"]
    assert report.target_version == "opset 18"


@pytest.mark.parametrize(
    ("opset", "dtype", "ir_version"),
    [(18, DType.FLOAT32, 8), (21, DType.FLOAT32, 10), (18, DType.INT4, 10), (7, DType.FLOAT32, 3)],
)
def test_the_ir_version_is_the_lowest_possible(tmp_path, opset, dtype, ir_version):
    model = linear()
    model.opsets[""] = opset
    model.graph.outputs.append(model.graph.add_parameter("extra", Tensor(np.zeros(2, dtype.numpy))))
    convertor.save(model, tmp_path / "m.onnx")
    assert onnx.load(tmp_path / "m.onnx").ir_version == ir_version


def test_nodes_are_sorted_and_names_made_distinct(tmp_path):
    graph = Graph(inputs=[floats("x", 2)])
    nodes, value = [], graph.inputs[0]
    for name in ["y", "", "x", "Neg", "y_2", "y"]:
        nodes.append(Node("Neg", [value], [value := Value(name)], name="same"))
    graph.outputs = [value]
    for node in reversed(nodes):
        graph.add(node)
    convertor.save(Model(graph, "onnx", opsets={"": 18}), tmp_path / "m.onnx")
    written = onnx.load(tmp_path / "m.onnx").graph
    assert [node.output[0] for node in written.node] == ["y_3", "same", "x_2", "Neg", "y_2", "y"]
    np.testing.assert_array_equal(run(tmp_path / "m.onnx", x=ramp(2)), ramp(2))


def test_inputs_and_outputs_are_never_renamed(tmp_path):
    model = linear()
    model.graph.outputs[0].name = "x"
    with pytest.raises(convertor.ConvertorError, match="'x'"):
        convertor.save(model, tmp_path / "m.onnx")


@pytest.mark.parametrize("external_data", [False, True])
def test_subgraphs_capture_outer_values_and_hold_large_weights(tmp_path, external_data):
    x, flag = floats("x", 400), Value("flag", TensorType(DType.BOOL, ()))
    graph, then = Graph(inputs=[x, flag]), Graph()
    negated = Node("Neg", [x], name="x")
    constant = then.add(Node("Constant", attributes={"value": Tensor(ramp(400) * 2)}))
    then.outputs = then.add(
        Node("Sum", [negated.output, constant.output, then.add_parameter("x", Tensor(ramp(400) * 4))])
    ).results
    branches = {"then_branch": then, "else_branch": Graph(outputs=[negated.output])}
    graph.outputs = graph.add(Node("If", [flag], attributes=branches, name="y")).results
    graph.add(negated)
    convertor.save(Model(graph, "onnx", opsets={"": 18}), tmp_path / "m.onnx", external_data=external_data)
    for taken, factor in [(True, 5), (False, -1)]:
        np.testing.assert_array_equal(run(tmp_path / "m.onnx", x=ramp(400), flag=np.array(taken)), ramp(400) * factor)


def test_the_schema_settles_attribute_types(tmp_path):
    graph = Graph(inputs=[floats("x", 2, 2)])
    product = graph.add(Node("Gemm", graph.inputs * 2, attributes={"alpha": 2, "transB": True}))
    lists = [graph.add(Node("Constant", attributes={"value_floats": numbers})) for numbers in [(1, 2), (1, 2.5)]]
    graph.outputs = [node.output for node in (product, *lists)]
    convertor.save(Model(graph, "onnx", opsets={"": 18}), tmp_path / "m.onnx")
    kinds = [each.type for node in onnx.load(tmp_path / "m.onnx").graph.node for each in node.attribute]
    assert kinds == [AttributeProto.FLOAT, AttributeProto.INT, AttributeProto.FLOATS, AttributeProto.FLOATS]


def test_a_wrong_shape_is_refused_and_nothing_written(tmp_path):
    model = linear()
    model.graph.inputs[0].type = TensorType(DType.FLOAT32, ("batch", 31))
    with pytest.raises(convertor.ConvertorError, match=r"not valid ONNX.*product"):
        convertor.save(model, tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_a_lazy_weight_is_loaded_once_with_progress(tmp_path):
    loads, steps = [], []
    weights = Tensor.lazy(DType.FLOAT32, (30, 40), lambda: loads.append(1) or ramp(40, 30).T)
    convertor.save(
        linear(weights), tmp_path / "m.onnx", report=convertor.Report(on_progress=lambda *step: steps.append(step))
    )
    assert loads == [1]
    assert steps[-1] == ("writing weights", 4800, 4800)
    np.testing.assert_array_equal(run(tmp_path / "m.onnx", x=ramp(1, 30)), ramp(1, 30) @ ramp(40, 30).T)


def test_a_model_beyond_the_limit_gets_aligned_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "PROTOBUF_LIMIT", 6000)
    model = linear()
    model.graph.outputs.append(model.graph.add_parameter("more", Tensor(ramp(500))))
    report = convertor.save(model, tmp_path / "é m.onnx")
    tensors = onnx.load(tmp_path / "é m.onnx", load_external_data=False).graph.initializer
    assert [[entry.value for entry in each.external_data] for each in tensors] == [
        ["é m.onnx.data", "0", "4800"],
        ["é m.onnx.data", "8192", "2000"],
    ]
    assert "é m.onnx.data" in report.notes[0]
    np.testing.assert_array_equal(run(tmp_path / "é m.onnx", x=ramp(1, 30)), ramp(1, 30) @ ramp(30, 40))


def test_a_model_that_would_have_exactly_2_gib_less_one_byte_gets_external_data(tmp_path, monkeypatch):
    """ONNX Runtime cannot parse a file of that size."""
    sizes = []
    monkeypatch.setattr(writer, "_stream", lambda pieces, file, report: sizes.append(writer._size(pieces)))

    def notes_for(count):
        model = linear()
        model.graph.add_parameter("large", Tensor(np.broadcast_to(np.uint8(0), count)))
        return convertor.save(model, tmp_path / "m.onnx").notes

    assert notes_for(2**30) == []
    assert "m.onnx.data" in notes_for(2**31 - 1 - (sizes[0] - 2**30))[0]
