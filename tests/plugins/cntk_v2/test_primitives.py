"""Spellings that the fixtures, all written by CNTK 2.7, do not have."""

import pytest

from convertor.cntk import USER_DOMAIN
from convertor.dialects.cntk.inference import infer_types
from plugins.cntk_v2.encoding import BATCH, COMBINE, DYNAMIC, RESHAPE, Axis, floats, function, graph_of, out, variable

WHERE, SLICE, POOLING, REDUCE, SPLICE, ROI_POOLING, SQUEEZE, TOP_K = 13, 14, 17, 39, 43, 47, 88, 87
END = Axis(DYNAMIC - 3)


def applied(op, **attributes):
    return graph_of([variable("X", (4, 1, 2))], [function("F", op, "X", **attributes)])


@pytest.mark.parametrize(
    ("op", "attributes", "shape"),
    [
        (RESHAPE, {"newShape": (-1, 4)}, (4, 2)),
        (RESHAPE, {"newShape": (2, -3), "beginAxis": Axis(0), "endAxis": Axis(1)}, (2, 1, 2, 2)),
        (RESHAPE, {"newShape": (2,), "beginAxis": Axis(-2), "endAxis": END}, (2, 4)),
        (RESHAPE, {"newShape": (1,), "beginAxis": END, "endAxis": END}, (1, 2, 1, 4)),
        (SLICE, {"axis": Axis(0), "beginIndex": -3, "endIndex": 0}, (2, 1, 3)),
        (SQUEEZE, {"axisVec": [Axis(-2)]}, (2, 4)),
        (REDUCE, {"axis": Axis(2), "reductionOpName": "Plus"}, (1, 1, 4)),
        (REDUCE, {"axis": Axis(DYNAMIC - 1), "reductionOpName": "Max"}, (1, 1, 1)),
    ],
)
def test_unresolved_axes_and_missing_attributes(op, attributes, shape):
    graph = applied(op, **attributes)
    assert infer_types(graph) == []
    assert graph.outputs[0].type.shape == shape


def test_roi_pooling_without_a_scale_takes_relative_boxes():
    (node,) = applied(ROI_POOLING, roiOutputShape=(3, 2)).nodes
    assert node.attributes == {"output_shape": (2, 3), "kind": "max", "scale": 1.0, "relative": True}


@pytest.mark.parametrize(("scale", "offset", "is_sequence"), [(0, 1, False), (0, 2, True), (1, -1, True)])
def test_an_old_where_gives_its_length_in_place_of_its_axes(scale, offset, is_sequence):
    (node,) = applied(WHERE, newSequenceAxisLengthScalingFactor=scale, newSequenceAxisLengthAdditiveFactor=offset).nodes
    assert (node.attributes["axis"] is not None) == is_sequence


def test_new_axes_are_equal_only_if_they_come_from_the_same_condition():
    axes = [Axis(DYNAMIC, "chosen"), BATCH]
    wheres = [function(uid, WHERE, source, newDynamicAxes=axes) for uid, source in zip("ABC", "XYX", strict=True)]
    graph = graph_of([variable("X"), variable("Y")], [*wheres, function("All", COMBINE, *map(out, "ABC"))])
    assert [node.attributes["axis"] for node in graph.nodes] == ["chosen", "chosen_2", "chosen"]


@pytest.mark.parametrize(
    ("op", "attributes", "name"),
    [
        (197, {}, "Primitive197"),
        (SPLICE, {"axis": BATCH}, "RowStack[its axis is not a single static one]"),
        (POOLING, {}, "Pooling['strides' is missing]"),
        (TOP_K, {"numItems": 1.5}, "TopK['numItems' is not an integer]"),
    ],
)
def test_what_cannot_be_mapped_stays_opaque_and_says_why(op, attributes, name):
    graph = applied(op, **attributes)
    assert [problem.node.op for problem in infer_types(graph)] == [name]


def test_a_native_user_function_has_the_outputs_that_are_referenced():
    state = {"sizes": [1, 2], "inner": {"shape": (3, 2), "table": floats(2)}}
    stored = {"module": "Library", "deserialize_method": "Load", "op": "Plus", "user_defined_state": state}
    user = {"uid": "U", "type": "UserDefinedFunction", "inputs": ["X"], "native": True, "user_defined_state": stored}
    graph = graph_of([variable("X")], [user, function("C", COMBINE, out("U", 2))])
    (node,) = graph.nodes
    assert (node.op, node.domain, node.metadata) == ("Plus", USER_DOMAIN, {"module": "Library", "class": "Load"})
    assert node.outputs[2:] == tuple(graph.outputs)
    assert (node.attributes["sizes"], node.attributes["inner"]["shape"]) == ((1, 2), (2, 3))
    assert node.attributes["inner"]["table"].numpy().tolist() == [0, 1]
