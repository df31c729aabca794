"""Writing a model that came from a v2 file: what stays as it was, and that no edit is lost."""

from dataclasses import replace

import numpy as np
import pytest

import convertor
from convertor import ConvertorError
from convertor.cntk import Builder, infer_types, learning_rate
from convertor.ir import Tensor
from convertor_cntk_v2 import writer
from plugins.cntk_v2.encoding import NEGATE, Stored, framed, function, model, out, parameter, variable
from support import CNTK, UNANSWERED, assert_agrees, recorded_runs

SUM_ALL, TIMES, CROSS_ENTROPY, COMBINE, BLOCK = 18, 31, 35, 44, 57
ALL = sorted([*CNTK.glob("*.model"), *UNANSWERED.glob("*.model")])


def rewritten(model, folder, **options):
    report = convertor.save(model, folder / "new.cntkmodel", **options)
    return convertor.load(folder / "new.cntkmodel"), report


def wiring(model):
    return model.graph.private["cntk-v2"][1]


def functions(model):
    return {
        uid: (each.code, each.name, each.label, each.attributes.entries)
        for uid, each in wiring(model).functions.items()
    }


def blocks(model):
    return {uid for uid, each in wiring(model).functions.items() if each.code == BLOCK}


def interface(model):
    infer_types(model.graph)
    inputs = [uid for uid in wiring(model).variables_in_order() if uid in {each.uid for each in model.graph.inputs}]
    # The reader numbers derived sequence axes in the order of the file's functions, so their names may differ.
    outputs = [(each.name, each.uid, each.type and bool(each.type.sequence)) for each in model.graph.outputs]
    return inputs, [(each.name, each.uid, each.type) for each in model.graph.inputs], outputs


def assert_same_answers(first, second, name):
    inputs = recorded_runs(CNTK / f"{name}.model")[0].inputs
    for actual, expected in zip(*(convertor.evaluate(each, inputs).values() for each in (second, first)), strict=True):
        assert_agrees(actual, expected)


def first_node(model, op):
    return next(node for node in model.graph.nodes if node.op == op)


def test_every_unchanged_file_gives_the_same_bytes(tmp_path):
    for path in ALL:
        convertor.convert(path, tmp_path / "new.cntkmodel")
        assert (tmp_path / "new.cntkmodel").read_bytes() == path.read_bytes(), path.name


def test_reassembling_keeps_every_function_and_variable(tmp_path):
    for path in ALL:
        old = convertor.load(path)
        old.graph.name = "another name"
        new, report = rewritten(old, tmp_path)
        assert new.graph.name == "another name"
        assert functions(new) == functions(old), path.name
        assert wiring(new).outputs == wiring(old).outputs, path.name
        assert interface(new) == interface(old), path.name
        assert not report.warnings, path.name


@pytest.mark.parametrize("name", ["mlp", "seq_lstm", "checkpoint", "float16"])
def test_a_new_tensor_changes_only_its_own_bytes(name, tmp_path):
    old, data = convertor.load(CNTK / f"{name}.model"), (CNTK / f"{name}.model").read_bytes()
    weights = max(old.graph.parameters, key=lambda value: value.tensor.size)
    before = weights.tensor.numpy()
    weights.tensor = Tensor(before * 2)
    convertor.save(old, tmp_path / "new.cntkmodel")
    stored = [(before * factor).astype("<f4").tobytes() for factor in (1, 2)]
    assert (tmp_path / "new.cntkmodel").read_bytes() == data.replace(*stored) != data


def test_weights_from_a_file_are_patched_in(tmp_path):
    other = convertor.load(CNTK / "resnet.model")
    for value in other.graph.parameters:
        value.tensor = Tensor(np.asarray(value.tensor.numpy() + np.float32(0.25)))
    convertor.save(other, tmp_path / "weights.safetensors")
    convertor.save(other, tmp_path / "expected.cntkmodel")
    options = {"weights": tmp_path / "weights.safetensors", "verify": True}
    assert convertor.convert(CNTK / "resnet.model", tmp_path / "new.cntkmodel", **options).comparison
    assert (tmp_path / "new.cntkmodel").read_bytes() == (tmp_path / "expected.cntkmodel").read_bytes()
    assert (tmp_path / "new.cntkmodel").stat().st_size == (CNTK / "resnet.model").stat().st_size


def test_a_framed_file_keeps_its_frame_and_its_junk(tmp_path):
    variables = [parameter("H", Stored(4, (2,), None)), parameter("F", Stored(1, (2,), None))]
    message = model(variables, [function("N", NEGATE, "F")])
    halves = np.array([1, 77, 2, 88], "<f2").tobytes()
    (tmp_path / "old").write_bytes(framed(message, halves + np.array([3, 4], "<f4").tobytes()))
    old = convertor.load(tmp_path / "old")
    old.graph.parameters[1].tensor = Tensor(np.array([5, 6], np.float32))
    convertor.save(old, tmp_path / "new.cntkmodel")
    assert (tmp_path / "new.cntkmodel").read_bytes() == framed(message, halves + np.array([5, 6], "<f4").tobytes())


@pytest.mark.parametrize("name", ["seq_lstm", "float16"])
def test_tensors_follow_a_message_that_would_be_too_large(name, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "LARGEST_MESSAGE", 100)
    old = convertor.load(CNTK / f"{name}.model")
    old.graph.name = "large"
    new, _ = rewritten(old, tmp_path)
    assert (tmp_path / "new.cntkmodel").read_bytes()[:4] == b"ktnc"
    assert_same_answers(old, new, name)


def test_int16_tensors_of_another_stored_length(tmp_path):
    (tmp_path / "old").write_bytes(model([parameter("Q", Stored(6, (3,), b"\0\1\2"))], [function("N", NEGATE, "Q")]))
    old = convertor.load(tmp_path / "old")
    old.graph.parameters[0].tensor = Tensor(np.array([-32768, 300, 32767], np.int16))
    assert rewritten(old, tmp_path)[0].graph.parameters[0].tensor.numpy().tolist() == [-32768, 300, 32767]


@pytest.mark.parametrize("name", ["mlp", "seq_lstm", "seq_attention", "checkpoint"])
def test_svd_keeps_the_interface_and_all_blocks(name, tmp_path):
    old = convertor.load(CNTK / f"{name}.model")
    new, report = rewritten(old, tmp_path, svd=0.3, svd_align=1, verify=True)
    assert len(new.graph.nodes) > len(old.graph.nodes)
    assert (interface(new), blocks(new), wiring(new).outputs) == (interface(old), blocks(old), wiring(old).outputs)
    convertor.save(old, tmp_path / "expected.onnx", svd=0.3, svd_align=1)
    assert_same_answers(tmp_path / "expected.onnx", new, name)
    assert not [note for note in report.notes if "opened" in note]


def _other_operator(model):
    first_node(model, "Plus").op = "Minus"


def _other_attribute(model):
    first_node(model, "PastValue").attributes["steps"] = 2


def _other_input(model):
    node = first_node(model, "ElementTimes")
    node.set_input(0, node.inputs[1])


def _new_node(model):
    node = first_node(model, "Tanh")
    node.set_input(0, Builder(model.graph).times(node.inputs[0], 3))


def _removed_node(model):
    node = first_node(model, "Tanh")
    model.graph.replace({node.output: node.inputs[0]})
    model.graph.remove(node)


def _scaled_input(model):
    (x,) = model.graph.inputs
    readers, scaled = list(x.uses), Builder(model.graph).times(x, 2)
    for node, position in readers:
        node.set_input(position, scaled)


def _broadcast_bias(model):
    bias = next(value for value in model.graph.parameters if len(value.tensor.shape) == 1 and value.tensor.size > 1)
    bias.tensor = Tensor(np.array([0.7], np.float32))


def _inner_output(model):
    model.graph.outputs.append(first_node(model, "Tanh").output)


EDITS = [
    _other_operator,
    _other_attribute,
    _other_input,
    _new_node,
    _removed_node,
    _scaled_input,
    _broadcast_bias,
    _inner_output,
]


@pytest.mark.parametrize("edit", EDITS, ids=lambda edit: edit.__name__)
def test_an_edit_of_the_graph_is_written(edit, tmp_path):
    old, edited = (convertor.load(CNTK / "seq_lstm.model") for _ in range(2))
    infer_types(edited.graph)
    edit(edited)
    new, report = rewritten(edited, tmp_path)
    with pytest.raises((AssertionError, ValueError)):
        assert_same_answers(old, new, "seq_lstm")
    assert_same_answers(edited, new, "seq_lstm")
    assert [value.uid for value in new.graph.outputs] == [value.uid for value in edited.graph.outputs]
    assert bool(blocks(old) - blocks(new)) == any("opened" in note for note in report.notes) == (edit is _inner_output)


def test_names_types_and_training_settings_are_written(tmp_path):
    old = convertor.load(CNTK / "resnet.model")
    kernel, x = first_node(old, "Convolution").inputs[0], old.graph.inputs[0]
    kernel.name, kernel.metadata["cntk.learning_rate"] = "frozen", "0"
    x.type = replace(x.type, sequence="frames")
    first_node(old, "BatchNormalization").metadata["cntk.time_constant"] = "7.0"
    first_node(old, "RectifiedLinear").name = "activation"
    new, _ = rewritten(old, tmp_path, rename={x.name: "in", old.graph.outputs[0].name: "out"})
    assert [(value.name, value.type.sequence) for value in new.graph.inputs] == [("in", "frames")]
    assert [(value.name, value.uid) for value in new.graph.outputs] == [("out", old.graph.outputs[0].uid)]
    assert wiring(new).variables[kernel.uid].entries.items() >= {("name", "frozen"), ("kind", 3)}
    assert "7.0" in {node.metadata.get("cntk.time_constant") for node in new.graph.nodes}
    assert "activation" in {node.name for node in new.graph.nodes}


def test_chosen_outputs_leave_out_the_loss(tmp_path):
    old = convertor.load(CNTK / "checkpoint.model")
    new, _ = rewritten(old, tmp_path, outputs=old.graph.outputs[0].uid)
    assert (wiring(new).outputs, new.graph.groups["labels"]) == ([old.graph.outputs[0].uid], [])


def test_a_weight_that_no_longer_fits_is_refused(tmp_path):
    old = convertor.load(CNTK / "mlp.model")
    first_node(old, "Times").inputs[0].tensor = Tensor(np.zeros((97, 2), np.float32))
    with pytest.raises(ConvertorError, match=r"Times .*do not fit"):
        rewritten(old, tmp_path)


def test_a_changed_user_function_is_refused(tmp_path):
    old = next(each for each in map(convertor.load, ALL) if any(node.domain for node in each.graph.nodes))
    next(node for node in old.graph.nodes if node.domain).attributes["new"] = 1
    with pytest.raises(ConvertorError, match="user-defined"):
        rewritten(old, tmp_path)


def test_nodes_that_need_a_gpu_are_rewritten_on_request(tmp_path):
    old = convertor.load(CNTK / "convolution_dilated.model")
    assert "cpu=true" in rewritten(old, tmp_path)[1].notes[0]
    new, _ = rewritten(old, tmp_path, target_options={"cpu": True})
    assert {size for node in new.graph.nodes for size in node.attributes.get("dilation", ())} == {1}
    assert interface(new) == interface(old)
    assert_same_answers(old, new, "convolution_dilated")


def test_float16_is_widened_on_request(tmp_path):
    convertor.convert(CNTK / "mlp.model", tmp_path / "half.cntkmodel", dtype="float16")
    half = convertor.load(tmp_path / "half.cntkmodel")
    assert "cpu=true" in rewritten(half, tmp_path)[1].notes[0]
    wide, _ = rewritten(half, tmp_path, target_options={"cpu": True})
    assert {value.tensor.dtype for value in wide.graph.parameters} == {"float32"}


@pytest.mark.parametrize("dtype", ["float64", "float16"])
@pytest.mark.parametrize("name", ["mlp", "nested_blocks", "resnet", "seq_lstm", "activations", "checkpoint"])
def test_no_block_has_a_constant_that_cntk_cannot_convert(name, dtype, tmp_path):
    """CNTK converts a block's constants to the type of its first other input, and only from float32."""
    new, _ = rewritten(convertor.load(CNTK / f"{name}.model"), tmp_path, dtype=dtype, keep_io_types=True)
    infer_types(new.graph)
    stored, values = wiring(new), {}
    for value in new.graph.values():
        values[stored.links[value.uid].source] = value
    assert {value.dtype for value in (*new.graph.inputs, *new.graph.outputs)} == {"float32"}
    for uid in blocks(new):
        inputs = [values[stored.links[each].source] for each in stored.functions[uid].inputs]
        constants = [value for value in inputs if value.tensor and not learning_rate(value)]
        others = {value.dtype for value in inputs if value not in constants} - {"float16"}
        assert all(value.dtype == "float32" or others <= {value.dtype} for value in constants), uid


@pytest.mark.parametrize("format", ["cntk-v2", "cntk-v1"])
@pytest.mark.parametrize("has_prediction", [True, False])
def test_a_softmax_is_written_and_the_loss_still_reads_the_scores(has_prediction, format, tmp_path):
    rng = np.random.default_rng(0)
    weights = parameter("W", Stored(1, (3, 4), rng.normal(size=12).astype("<f4").tobytes()))
    roots = [out("Times")] * has_prediction + [out("Loss"), out("Sum")]
    functions = [
        function("Times", TIMES, "W", "X", outputRank=1),
        function("Loss", CROSS_ENTROPY, out("Times"), "Y"),
        function("Sum", SUM_ALL, out("Loss")),
        function("All", COMBINE, *roots),
    ]
    (tmp_path / "old").write_bytes(model([weights, variable("X", (4,)), variable("Y", (3,))], functions))
    convertor.convert(tmp_path / "old", tmp_path / "new", target_format=format, softmax=True)
    x, new = rng.normal(size=(2, 4)).astype("f"), convertor.load(tmp_path / "new")
    (scores,), (probabilities,) = (convertor.evaluate(each, x).values() for each in (tmp_path / "old", new))
    assert_agrees(probabilities, np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True))
    assert first_node(new, "CrossEntropyWithSoftmax").inputs[1].producer.op == "Times"


def test_a_softmax_after_a_user_function_is_refused(tmp_path):
    old = next(each for each in map(convertor.load, ALL) if any(node.domain for node in each.graph.nodes))
    with pytest.raises(ConvertorError, match="user-defined"):
        rewritten(old, tmp_path, softmax=True)
