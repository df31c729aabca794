"""The upgrade rules that need no shapes: renamed operations, removed ones, and attributes with an old meaning."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from convertor.ir import Alias, Array, DType, Node, SparseTensor, Tensor
from convertor.passes.upgrade.editor import (
    LAST_FLAT_VERSION,
    Editor,
    NoEquivalent,
    Rule,
    attribute,
    known_shape,
    known_type,
    operands,
    replace_operator,
    set_tensor,
)

NEW_NAMES = {
    "ColumnElementTimes": "ElementTimes",
    "Delay": "PastValue",
    "DeprecatedReshape": "LegacyReshape",
    "ErrorPrediction": "ClassificationError",
    "PerDimMeanVarDeNormalizationNode": "PerDimMeanVarDeNormalization",
    "PerDimMeanVarNormalizationNode": "PerDimMeanVarNormalization",
    "ReconcileMBLayout": "ReconcileDynamicAxis",
    "RNN": "OptimizedRNNStack",
    "RowElementTimes": "ElementTimes",
    "Scale": "ElementTimes",
    "SelectUserDefinedV2FunctionOutput": "OutputMultiplexer",
    "Trace": "Pass",
    "Transpose": "TransposeDimensions",
    "UnpackBatchAixs": "UnpackBatchAxis",  # Misspelt in CNTK 2.2.
}
_REMOVED = (
    "CRF",
    "GMMLogLikelihood",
    "LSTM",
    "PairNetwork",
    "Parallel",
    "SequenceDecoderNode",
    "Shift",
    "StrideTimes",
    "TimeReverse",
)


def upgrade_inputs_and_parameters(editor: Editor) -> None:
    for value in editor.graph.parameters:
        if isinstance(value.tensor, SparseTensor):
            set_tensor(value, Tensor.lazy(value.tensor.dtype, value.tensor.shape, value.tensor.numpy))
    for value in editor.graph.inputs:
        shape = known_shape(value)
        # A vector was stored as an image of one column and one channel.
        if editor.version <= LAST_FLAT_VERSION and shape and shape[1:] == (1, 1):
            value.type = replace(value.tensor_type, shape=shape[:1])


def _removed(editor: Editor, node: Node) -> None:
    raise NoEquivalent("is an operation of early CNTK that later releases cannot run, and has no equivalent")


def _reshape(editor: Editor, node: Node) -> None:
    if "rows" in node.attributes:
        node.op = "LegacyReshape"


def _delay(editor: Editor, node: Node) -> None:
    if len(node.inputs) > 1:
        node.attributes.pop("initial_value", None)
    if 0 in (node.attributes.get("shape") or (0,)):
        node.attributes.pop("shape", None)


def _rnn_stack(editor: Editor, node: Node) -> None:
    if editor.version < 14:
        node.inputs = node.inputs[::-1]


def _where(editor: Editor, node: Node) -> None:
    """Give each Where's new axis its own name. `cntk.exe` used one name for all, though their lengths differ."""
    axis = attribute(node, "axis")
    if axis == "WhereNodeAxis":
        node.attributes["axis"] = editor.axes.claim(axis)


def _environment(editor: Editor, node: Node) -> None:
    if attribute(node, "property") != "isTraining":
        raise NoEquivalent(f"reads {node.attributes['property']!r}, which only a running CNTK knows")
    editor.make_parameter(node, Tensor(np.zeros(1, DType(attribute(node, "dtype")).numpy)))


def _dynamic_axis(editor: Editor, node: Node) -> None:
    """Remove the node, since types name their axes. A ReconcileDynamicAxis that read it gets an input on that axis."""
    declared = node.output
    if declared.uses or declared in editor.roots:
        inputs = (value for value in editor.graph.inputs if (type := known_type(value)) and type.sequence == node.name)
        stand_in = next(inputs, None)
        gives_layout = all(use.node.op == "ReconcileDynamicAxis" and use.position == 1 for use in declared.uses)
        if stand_in is None or declared in editor.roots or not gives_layout:
            raise NoEquivalent("only declares an axis, and has no value")
        for reader, position in list(declared.uses):
            reader.set_input(position, stand_in)
    editor.graph.remove(node)


def _further_output(editor: Editor, node: Node) -> None:
    """A v1 node has one output, so CNTK adds a node for each further one. Only its uid says which one it selects."""
    value, source = node.output, operands(node, 1)[0].producer
    if source is None or not (source.domain or source.op in ("TopK", "UnpackSequence")):
        raise NoEquivalent("reads no node that has several outputs")
    stated = re.search(r"_Output_(\d\d?)$", value.uid)
    position = int(stated[1]) if stated else len(source.outputs)
    outputs = [*source.outputs, *[None] * (position + 1 - len(source.outputs))]
    if outputs[position] is not None:
        raise NoEquivalent(f"selects output {position} of {source.label!r}, which already has another name")
    editor.graph.remove(node)
    outputs[position] = value
    source.outputs = outputs


def _variance(editor: Editor, node: Node) -> None:
    """CNTK 2.7 adds epsilon when it loads an inverse deviation as a variance, and adds it again when it runs."""
    if editor.version >= 13:
        return
    value, epsilon = operands(node, 5)[4], attribute(node, "epsilon")
    stored = value.tensor
    if stored is None:
        raise NoEquivalent("takes its inverse deviation from something other than a parameter")

    def variance() -> Array:
        with np.errstate(all="ignore"):  # An untrained node has zeros there.
            result: Array = 1 / np.square(stored.numpy()) + stored.dtype.numpy.type(np.float32(epsilon))
        return result

    tensor = Tensor.lazy(stored.dtype, stored.shape, variance)
    name = editor.names.claim(f"{value.label}.variance")
    editor.report.note(
        "batch normalization stored inverse standard deviations; they became variances, named *.variance"
    )
    if editor.has_one_reader(value):
        set_tensor(value, tensor)
        value.name, value.aliases = name, (*value.aliases, Alias(value.name, ""))
    else:
        node.set_input(4, editor.graph.add_parameter(name, tensor))


def _without_layout(editor: Editor, node: Node) -> None:
    if node.attributes.pop("layout", "CHW") != "CHW":
        raise NoEquivalent("has the HWC layout, which CNTK supports only in MaxPooling and AveragePooling")


def _statistic(editor: Editor, node: Node) -> None:
    if not attribute(node, "computed"):
        replace_operator(node, node.op)


RULES: dict[str, Rule] = {
    **dict.fromkeys(_REMOVED, _removed),
    "BatchNormalization": _variance,
    "DynamicAxis": _dynamic_axis,
    "EnvironmentInput": _environment,
    "FutureValue": _delay,
    "InvStdDev": _statistic,
    "MaxUnpooling": _without_layout,
    "Mean": _statistic,
    "OptimizedRNNStack": _rnn_stack,
    "OutputMultiplexer": _further_output,
    "PastValue": _delay,
    "Pooling": _without_layout,
    "Reshape": _reshape,
    "Where": _where,
}
