"""Blocks, names, root groups, and files whose references are damaged."""

import numpy as np
import pytest

import convertor
from convertor import ConvertorError
from convertor.ir import DType, TensorType
from plugins.cntk_v2.encoding import (
    COMBINE,
    DYNAMIC,
    NEGATE,
    NO_OP,
    PAST_VALUE,
    PLUS,
    SUM_ALL,
    Axis,
    block,
    dictionary,
    field,
    floats,
    function,
    graph_of,
    model,
    out,
    parameter,
    read,
    variable,
)
from support import run_onnx

X = variable("X", name="x")
NEGATED = function("N", NEGATE, "X", name="negated")
CROSS_ENTROPY, CLASSIFICATION_ERROR = 35, 36


def identities(values):
    return [(value.name, value.uid) for value in values]


def nested(outer_name):
    return [
        function("N", NEGATE, "P2", name="primitive"),
        block("Inner", "N", {"P2": "P1"}, name="inner"),
        block("Outer", "Inner", {"P1": "X"}, name=outer_name),
    ]


ARGUMENTS = [X, variable("P1", kind=4, name="x"), variable("P2", kind=4, name="x")]


@pytest.mark.parametrize(
    ("outer_name", "expected"), [("outer", ("outer", out("Outer"))), ("", ("inner", out("Inner")))]
)
def test_a_value_goes_by_its_outermost_name_and_answers_to_the_rest(outer_name, expected):
    graph = graph_of(ARGUMENTS, [*nested(outer_name), function("Last", NEGATE, out("Outer"))])
    (value,) = graph.outputs[0].producer.inputs
    assert (value.producer.name, value.uid) == expected
    assert value.producer.inputs == tuple(graph.inputs)
    assert graph.inputs[0].aliases == ()
    names = {"N": "primitive", "Inner": "inner", "Outer": outer_name}
    assert {expected, *value.aliases} == {(name, uid) for key, name in names.items() for uid in (key, out(key))}


def test_an_output_is_named_as_its_block_even_if_that_has_no_name():
    assert identities(graph_of(ARGUMENTS, nested("")).outputs) == [("", out("Outer"))]


def test_a_value_with_two_identities_is_passed_on():
    aliases = [function("A", NO_OP, out("N"), name="again"), function("B", NO_OP, "X", name="echo")]
    graph = graph_of([X], [NEGATED, *aliases, function("C", COMBINE, out("A"), out("N"), out("B"), out("N"))])
    assert identities(graph.outputs) == [
        ("again", out("A")),
        ("negated", out("N")),
        ("echo", out("B")),
        ("negated", out("N")),
    ]
    assert [value.producer.op for value in graph.outputs] == ["Pass", "Negate", "Pass", "Negate"]
    assert identities(graph.inputs) == [("x", "X")]


def test_a_forward_reference_closes_a_loop_and_gives_the_delay_its_shape():
    variables = [variable("X", (3, 2)), variable(out("Sum"), (3, 2), kind=4), parameter("Zero", floats(1))]
    graph = graph_of(
        variables, [function("D", PAST_VALUE, out("Sum"), "Zero", offset=2), function("Sum", PLUS, "X", out("D"))]
    )
    delay = graph.outputs[0].producer.inputs[1].producer
    assert delay.inputs[0] is graph.outputs[0]
    assert delay.attributes == {"steps": 2, "shape": (2, 3)}
    assert identities(graph.inputs) == [("", "X")]


def test_input_types():
    variables = [
        variable("P", (4,), kind=4, data_type=0, dynamic_axis=[Axis(DYNAMIC - 2)]),
        variable("A", (-3, 5, -1), name="image", data_type=2, dynamic_axis=[]),
        variable("B", (-3,), name="image", is_sparse=True, dynamic_axis=[Axis(DYNAMIC, "time")]),
        variable("U", (-2,), kind=4),
    ]
    assert [value.type for value in graph_of(variables, [function("C", COMBINE, *"PABU")]).inputs] == [
        TensorType(DType.FLOAT32, (4,), batch=True, sequence="time"),
        TensorType(DType.FLOAT64, ("image_dim0", 5, "image_dim2")),
        TensorType(DType.FLOAT32, ("image_dim0_2",), batch=True, sequence="time_2", sparse=True),
        TensorType(DType.FLOAT32, None, batch=True, sequence="time"),
    ]


@pytest.mark.parametrize(
    ("roots", "outputs", "criteria", "evaluation"),
    [
        ("N Loss Error", "N", "Loss", "Error"),
        ("Loss Error", "Loss Error", "Loss", "Error"),
        ("Loss Total", "N", "Loss Total", ""),
        ("Renamed N", "N", "Renamed", ""),
        ("Custom CustomTotal", "N", "Custom CustomTotal", ""),
        ("Loss Total Custom CustomTotal", "N", "Loss Total", "Custom CustomTotal"),
        ("N CustomTotal", "N CustomTotal", "", ""),
    ],
)
def test_the_prediction_is_told_from_losses_and_metrics(roots, outputs, criteria, evaluation):
    functions = [
        NEGATED,
        function("Inner", PLUS, "P1", "P2"),
        block("Loss", "Inner", {"P1": out("N"), "P2": "Y"}, label="SquaredError"),
        function("Renamed", NO_OP, out("Primitive")),
        function("Primitive", CROSS_ENTROPY, out("N"), "Y"),
        function("Error", CLASSIFICATION_ERROR, out("N"), "Y"),
        function("Custom", PLUS, out("N"), "Y"),
        function("Total", SUM_ALL, out("Loss")),
        function("CustomTotal", SUM_ALL, out("Custom")),
        function("C", COMBINE, *map(out, roots.split())),
    ]
    groups = graph_of([*ARGUMENTS, variable("Y")], functions).groups
    for group, expected in [("outputs", outputs), ("criteria", criteria), ("evaluation", evaluation)]:
        assert [value.uid for value in groups[group]] == [out(uid) for uid in expected.split()]
    assert [value.uid for value in groups["labels"]] == (["Y"] if outputs == "N" else [])


def test_depth_is_no_limit():
    depth = 1500
    variables = [X, *(variable(f"P{level}", kind=4) for level in range(depth))]
    sources = [*(f"P{level}" for level in range(1, depth)), "X"]
    blocks = [block(f"B{level + 1}", f"B{level}", {f"P{level}": source}) for level, source in enumerate(sources)]
    graph = graph_of(variables, [function("B0", NEGATE, "P0"), *blocks])
    assert identities(graph.outputs) == [("", out(f"B{depth}"))]
    assert graph.outputs[0].producer.inputs == tuple(graph.inputs)


def deeply_nested():
    message = b""
    for _ in range(2000):
        message = field(2, field(1, b"root") + field(2, field(2, 10) + field(12, message)))
    return message


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (model([X], [function("N", NEGATE, "Gone")]), "function 'N': it refers to 'Gone'"),
        (model([variable(out("Gone"), kind=4)], [function("N", NEGATE, out("Gone"))]), "'Gone_Output_0', which is not"),
        (model([X], [NEGATED, function("M", NEGATE, out("N", 1))]), "no such output"),
        (model([X], [NEGATED], root="Gone"), "its root, 'Gone'"),
        (model([], [function("A", NO_OP, out("B")), function("B", NO_OP, out("A"))]), "stands for itself"),
        (model([X], [block("B", "B", {})]), "contains itself"),
        (model([X], [function("A", NO_OP)]), "0 inputs instead of one"),
        (model([X], [NEGATED, NEGATED]), "same uid"),
        (model([X, X], [NEGATED]), "same uid"),
        (model([X], [NEGATED | {"inputs": [1]}]), "an item of 'inputs' is not a string"),
        (model([X | {"shape": "3"}], [NEGATED]), "variable 'X': 'shape' is not a shape"),
        (model([X | {"kind": 2}], [NEGATED]), "variable 'X': 'value' is missing"),
        (model([parameter("X", floats(3)) | {"shape": (4,)}], [NEGATED]), "its tensor's is"),
        (model([variable("X", (1,) * 100)], [NEGATED]), "more than 32 axes"),
        (model([X], [NEGATED], version=4), "newer than CNTK 2.7"),
        (model([X], [NEGATED]).replace(b"root", b"boot"), "ends without 'root'"),
        (deeply_nested(), "nested more than 100 deep"),
        (b"\x08\x02\x12" + b"\xff" * 8 + b"\x7f", "byte 2: a field needs"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_damage_is_named(data, message):
    with pytest.raises(ConvertorError, match=message):
        read(data)


@pytest.mark.parametrize(
    ("data", "what"),
    [
        (dictionary({"epoch": 3}), "a CNTK dictionary with the keys 'epoch'"),
        (dictionary({"version": 1, "type": "Learner", "sample_count": 9}), "the saved state of a CNTK learner"),
        (dictionary({"version": 1, "type": "Variable", "uid": "V"}), "a CNTK dictionary of the type 'Variable'"),
        (dictionary({}) + field(2, field(1, b"new") + field(2, field(99, 1))), "a CNTK dictionary with the keys 'new'"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_an_intact_dictionary_that_is_no_model_says_what_it_is(data, what):
    with pytest.raises(convertor.NotAModelError, match=f"this is {what}, not a model"):
        read(data)


def test_an_output_that_is_combined_twice_is_exported_twice(tmp_path):
    convertor.save(read(model([X], [NEGATED, function("C", COMBINE, out("N"), out("N"))])), tmp_path / "net.onnx")
    results = run_onnx(tmp_path / "net.onnx", {"x": np.array([[1, 2, 3]], np.float32)})
    assert [result.tolist() for result in results.values()] == [[[-1, -2, -3]]] * 2
