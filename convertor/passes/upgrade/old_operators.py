"""The upgrade rules that need no shapes: renamed operations, removed ones, and attributes with an old meaning."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.ir import Alias, Array, DType, Node, Rules, SparseTensor, Tensor
from convertor.passes.upgrade.editor import (
    LAST_FLAT_VERSION,
    Editor,
    attribute,
    known_shape,
    operands,
    replace_operator,
    set_tensor,
)

FIRST_VERSION_WITH_VARIANCES = 13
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

RULES = Rules()


def upgrade_inputs_and_parameters(editor: Editor) -> None:
    for value in editor.graph.parameters:
        if isinstance(value.tensor, SparseTensor):
            set_tensor(value, value.tensor.to_dense())
    for value in editor.graph.inputs:
        shape = known_shape(value)
        # A vector was stored as an image of one column and one channel.
        if editor.version <= LAST_FLAT_VERSION and shape and shape[1:] == (1, 1):
            value.type = replace(value.tensor_type, shape=shape[:1])


@RULES.on(*_REMOVED)
def _removed(editor: Editor, node: Node) -> None:
    raise ConvertorError("is an operation of early CNTK that later releases cannot run, and has no equivalent")


@RULES.on("Reshape")
def _reshape(editor: Editor, node: Node) -> None:
    if "rows" in node.attributes:
        node.op = "LegacyReshape"


@RULES.on("FutureValue", "PastValue")
def _delay(editor: Editor, node: Node) -> None:
    if len(node.inputs) > 1:
        node.attributes.pop("initial_value", None)
    if 0 in (node.attributes.get("shape") or (0,)):
        node.attributes.pop("shape", None)


@RULES.on("OptimizedRNNStack")
def _rnn_stack(editor: Editor, node: Node) -> None:
    if editor.version < 14:
        node.inputs = node.inputs[::-1]


@RULES.on("Where")
def _where(editor: Editor, node: Node) -> None:
    """Give each Where's new axis its own name. `cntk.exe` used one name for all, though their lengths differ."""
    axis = attribute(node, "axis")
    if axis == "WhereNodeAxis":
        node.attributes["axis"] = editor.axes.claim(axis)


@RULES.on("EnvironmentInput")
def _environment(editor: Editor, node: Node) -> None:
    if attribute(node, "property") != "isTraining":
        raise ConvertorError(f"reads {node.attributes['property']!r}, which only a running CNTK knows")
    editor.make_parameter(node, Tensor(np.zeros(1, DType(attribute(node, "dtype")).numpy)))


@RULES.on("DynamicAxis")
def _dynamic_axis(editor: Editor, node: Node) -> None:
    """Remove the node, since types name their axes. A ReconcileDynamicAxis that read it gets an input on that axis."""
    declared = node.output
    if declared.uses or declared in editor.roots:
        inputs = (value for value in editor.graph.inputs if (type := value.known_type) and type.sequence == node.name)
        stand_in = next(inputs, None)
        gives_layout = all(use.node.op == "ReconcileDynamicAxis" and use.position == 1 for use in declared.uses)
        if stand_in is None or declared in editor.roots or not gives_layout:
            raise ConvertorError("only declares an axis, and has no value")
        for reader, position in list(declared.uses):
            reader.set_input(position, stand_in)
    editor.graph.remove(node)


@RULES.on("OutputMultiplexer")
def _further_output(editor: Editor, node: Node) -> None:
    """A v1 node has one output, so CNTK adds a node for each further one. Only its uid says which one it selects."""
    value, source = node.output, operands(node, 1)[0].producer
    if source is None or not (source.domain or source.op in ("TopK", "UnpackSequence")):
        raise ConvertorError("reads no node that has several outputs")
    stated = re.search(r"_Output_(\d\d?)$", value.uid)
    position = int(stated[1]) if stated else len(source.outputs)
    outputs = [*source.outputs, *[None] * (position + 1 - len(source.outputs))]
    if outputs[position] is not None:
        raise ConvertorError(f"selects output {position} of {source.label!r}, which already has another name")
    editor.graph.remove(node)
    outputs[position] = value
    source.outputs = outputs


def variance_of(inverse_deviation: Array, epsilon: float) -> Array:
    """CNTK 2.7 adds epsilon when it loads an inverse deviation as a variance, and adds it again when it runs."""
    with np.errstate(all="ignore"):  # An untrained node has zeros there.
        variance: Array = 1 / np.square(inverse_deviation) + inverse_deviation.dtype.type(np.float32(epsilon))
    return variance


@RULES.on("BatchNormalization")
def _variance(editor: Editor, node: Node) -> None:
    if editor.version >= FIRST_VERSION_WITH_VARIANCES:
        return
    value, epsilon = operands(node, 5)[4], attribute(node, "epsilon")
    stored = value.tensor
    if stored is None:
        raise ConvertorError("takes its inverse deviation from something other than a parameter")
    tensor = Tensor.lazy(stored.dtype, stored.shape, lambda: variance_of(stored.numpy(), epsilon))
    name = editor.names.claim(f"{value.label}.variance")
    editor.report.note(
        "batch normalization stored inverse standard deviations; they became variances, named *.variance"
    )
    if editor.has_one_reader(value):
        set_tensor(value, tensor)
        value.name, value.aliases = name, (*value.aliases, Alias(value.name, ""))
    else:
        node.set_input(4, editor.graph.add_parameter(name, tensor))
        editor.stands_for[node.operands[4]] = value


@RULES.on("MaxUnpooling", "Pooling")
def _without_layout(editor: Editor, node: Node) -> None:
    if node.attributes.pop("layout", "CHW") != "CHW":
        raise ConvertorError("has the HWC layout, which CNTK supports only in MaxPooling and AveragePooling")


@RULES.on("InvStdDev", "Mean")
def _statistic(editor: Editor, node: Node) -> None:
    if not attribute(node, "computed"):
        replace_operator(node, node.op)
