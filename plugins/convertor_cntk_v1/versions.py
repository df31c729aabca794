"""Which model version a node needs, which release of CNTK reads a version, and the older forms of some nodes.

The tables follow `ComputationNode.h` and `ComputationNetworkBuilder.cpp` in CNTK's history.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

from convertor import ConvertorError, upgrade
from convertor.cntk import LEARNING_RATE, Builder, infer_types, old_nodes, traits_of
from convertor.ir import DType, Graph, Model, Node, Problem, Rule, Rules, Value, refusal, rewrite, sorted_nodes
from convertor_cntk_v1.fields import Encoder
from convertor_cntk_v1.records import RECORDS
from convertor_cntk_v1.stored import KEY, NEWEST_VERSION, stored_record

_RELEASES = {
    8: "1.1",
    9: "1.6",
    14: "1.7",
    15: "2.0 beta 1",
    16: "2.0 beta 6",
    18: "2.0 beta 7",
    19: "2.0 beta 11",
    21: "2.0 beta 15",
    23: "2.0 RC 1",
    25: "2.0",
    27: "2.1",
    28: "2.2",
    30: "2.4",
    31: "2.7",
}
"""The newest version that each release reads."""
_FIRST_RELEASE = 8
_CNTK_2 = 25
_OPERATIONS = {
    1: """
        AveragePooling Convolution CosDistance Cosine CrossEntropy CrossEntropyWithSoftmax Delay DiagTimes Dropout
        ElementTimes ErrorPrediction Exp KhatriRaoProduct Log LogSoftmax LookupTable MatrixL1Reg MatrixL2Reg
        MaxPooling Minus Negate PerDimMeanVarDeNormalization PerDimMeanVarNormalization Plus RectifiedLinear RowSlice
        Sigmoid Softmax SquareError SumColumnElements SumElements Tanh Times
    """,
    2: "BatchNormalization FutureValue Hardmax Logistic PastValue RowRepeat RowStack TransposeTimes",
    3: "Reshape",
    4: "Abs TransposeDimensions",
    5: "Pooling Slice Sqrt",
    8: "GatherPacked PackedIndex Pass Reciprocal ScatterPacked Sin Where",
    9: "Clip Equal Floor Greater GreaterEqual If Less LessEqual LogPlus MaxUnpooling NotEqual ReduceElements",
    14: "ClassificationError OptimizedRNNStack",
    27: "Cosh Sinh",
    28: "Acos Asin",
    30: "StopGradient LatticeSequenceWithSoftmax",
}
_FIRST_VERSIONS = {op: version for version, ops in _OPERATIONS.items() for op in ops.split()}
"""An operation that is not listed needs CNTK 2.0."""
_UNCHANGED_SINCE = {
    "BatchNormalization": 13,
    **dict.fromkeys(("GatherPacked", "ScatterPacked", "Where"), _CNTK_2),
}
"""The version from which an operation has its present meaning. A file is made no older unless it has to be."""
_REDUCTIONS = {"Sum": 9, "LogSum": 14, "Max": 14, "Mean": 14, "Min": 14}


def first_release(version: int) -> str:
    return f"CNTK {next(name for newest, name in _RELEASES.items() if newest >= version)} or later"


def give_version(
    model: Model,
    nodes: list[Node],
    version: int | None,
    restore: Callable[[], list[Problem]] | None = None,
    proven: Collection[str] = (),
) -> None:
    """Give the typed `nodes` the forms of that version, or else of the oldest that holds them.

    `restore` brings back the old forms of the other nodes. The file's CNTK has the `proven` operations.
    """
    graph, shapes = model.graph, {value: value.shape for value in model.graph.values()}
    roots = graph.roots()
    unread = {value for value in graph.parameters if not value.uses}
    _widen_scalars(nodes)
    rewrite(graph, _PLAINEST_FORMS, _Forms(graph, 0), nodes=nodes)
    version = version or _oldest_version(nodes)
    rewrite(graph, _OLD_FORMS, _Forms(graph, version), nodes=nodes)
    graph.parameters[:] = [value for value in graph.parameters if value.uses or value in unread or value in roots]
    problems = _too_new(nodes, version, proven)
    model.opsets = {"": version}
    problems += (restore or old_nodes(graph, Model(Graph(), "cntk", opsets=model.opsets), {}).restore)()
    if not problems and (restore or version < _FIRST_RELEASE):
        problems = _changed_meaning(model, shapes)
    if problems:
        raise refusal(problems, f"cannot be written to a version {version} file")


def has_newer_nodes(model: Model) -> bool:
    """Whether a node that was added to a model as it was read has an operation that the file's version lacks."""
    nodes = [node for node in model.graph.nodes if not node.domain]
    proven = {record.operation for node in nodes for value in node.results if (record := stored_record(value))}
    new = {node.op for node in nodes} - proven if KEY in model.graph.private else ()
    return any(op not in RECORDS or _FIRST_VERSIONS.get(op, _CNTK_2) > model.opsets[""] for op in new)


def _too_new(nodes: list[Node], version: int, proven: Collection[str]) -> list[Problem]:
    needs = {node: max(_first_version_of_use(node), 0 if node.op in proven else _first_version(node)) for node in nodes}
    return [
        Problem(node, ConvertorError(f"it needs {first_release(needed)}"))
        for node, needed in needs.items()
        if needed > version
    ]


def _first_version(node: Node) -> int:
    return _FIRST_VERSIONS.get(node.op, _CNTK_2)


def _first_version_of_use(node: Node) -> int:
    """What later releases learned to do with an operation, where the record does not show it."""
    types = [type for value in (*node.operands, *node.results) if (type := value.known_type)]
    if node.op == "ReduceElements" and node.attributes.get("over", "sample") == "sample":
        return _REDUCTIONS.get(node.attributes.get("reduction", ""), _CNTK_2)
    if node.op == "RowStack" and _broadcasts(node):
        return 10
    is_new = (
        node.op == "ReduceElements"
        or node.attributes.get("shape") == ()
        or any(value.shape == () and value.tensor for value in node.operands)
        or (node.op in ("FutureValue", "PastValue") and len(node.inputs) > 1)
        or (node.op in ("Times", "TransposeTimes") and types[0].batch if types else False)
    )
    return _CNTK_2 if is_new else 1


def _broadcasts(stack: Node) -> bool:
    axis, types = stack.attributes.get("axis", -1), [type for value in stack.operands if (type := value.known_type)]
    return len({(type.batch, (type.shape or ())[:axis], (type.shape or ())[axis:][1:]) for type in types}) > 1


def _oldest_version(nodes: list[Node]) -> int:
    """No file is made older than the first numbered release. Before it, the same nodes had other meanings."""
    version = _FIRST_RELEASE
    for node in nodes:
        version = max(version, _first_version(node), _first_version_of_use(node), _UNCHANGED_SINCE.get(node.op, 1))
        while version < NEWEST_VERSION and not _record_holds(node, version):
            version += 1
    return version


def _record_holds(node: Node, version: int) -> bool:
    fields = Encoder(lambda piece: None, version, node.output.dtype or DType.FLOAT32, node.attributes, {})
    try:
        RECORDS[node.op](fields)
        fields.finish()
    except ConvertorError:
        return False
    return True


def _changed_meaning(model: Model, shapes: dict[Value, Any]) -> list[Problem]:
    """The first node whose result, read with the meaning of the file's version, does not have the shape it had."""

    def sizes(shape: Any) -> list[Any] | None:
        return None if shape is None else [size for size in shape if size != 1]

    copy = model.copy()
    twins = dict(zip(model.graph.values(), copy.graph.values(), strict=True))
    upgrade(copy)
    infer_types(copy.graph)
    changed = {value for value, twin in twins.items() if sizes(shapes.get(value)) not in (None, sizes(twin.shape))}
    nodes = [node for node in sorted_nodes(model.graph.nodes) if not changed.isdisjoint(node.results)]
    return [Problem(node, ConvertorError("it would compute something else there")) for node in nodes[:1]]


class _Forms(Builder):
    """Its rules change their node, and take only the builder and the node."""

    def __init__(self, graph: Graph, version: int) -> None:
        super().__init__(graph)
        self.version = version

    def apply_rule(self, rule: Rule, node: Node) -> None:
        rule(self, node)


_PLAINEST_FORMS = Rules()
"""These compute the same in every version, and need an older one."""
_OLD_FORMS = Rules()
"""What the chosen version has in place of a current node."""


def _widen_scalars(nodes: list[Node]) -> None:
    """Before CNTK 2.0, a stored shape has at least one axis."""
    among = set(nodes)
    for value in {value for node in nodes for value in node.operands if value.shape == ()}:
        traits = [traits_of(node) if node in among and node.output.shape else None for node in value.readers]
        if value.dense and all(each and each.elementwise for each in traits):
            value.tensor, value.type = value.dense.reshape((1,)), replace(value.tensor_type, shape=(1,))


def _constant(value: Value) -> float | None:
    """The number in a parameter of one element that is not trained."""
    record, tensor = stored_record(value), value.dense
    rate = value.metadata.get(LEARNING_RATE, record.extras.get("learning rate", 1) if record else 1)
    return float(tensor.numpy().item()) if tensor and tensor.size == 1 and not float(rate) else None


def _set_extra(value: Value, name: str, setting: Any) -> None:
    if record := stored_record(value):
        value.private[KEY] = record._replace(extras={**record.extras, name: setting})


@_PLAINEST_FORMS.on("StableSigmoid")
def _sigmoid(b: _Forms, node: Node) -> None:
    node.op = "Sigmoid"


@_PLAINEST_FORMS.on("FutureValue", "PastValue", when=lambda node: len(node.operands) == 2)
def _initial_value(b: _Forms, node: Node) -> None:
    if (number := _constant(node.operands[1])) is not None:
        node.inputs, node.attributes["initial_value"] = node.inputs[:1], number


@_PLAINEST_FORMS.on("Pooling")
def _unpadded_pooling(b: _Forms, node: Node) -> None:
    if node.attributes["kind"] == "max" or not any(node.attributes.get("auto_pad", ())):
        node.attributes.pop("include_pad", None)


@_OLD_FORMS.on("BatchNormalization", when=lambda node: len(node.operands) == 6)
def _count_in_record(b: _Forms, node: Node) -> None:
    count = float(stored.numpy().item()) if (stored := node.operands[5].dense) else 1
    count = int(count) if 0 <= count < 2**63 else 1
    if b.version < 19:
        # Before version 13 it counts minibatches, which later releases take for 16 samples each.
        _set_extra(node.output, "count", count if b.version >= 13 else -(-count // 16))
        node.inputs = node.inputs[:5]
    elif b.version == 19:
        _set_extra(node.output, "count", int(count == 0))


@_OLD_FORMS.on("ClassificationError")
def _error_prediction(b: _Forms, node: Node) -> None:
    if b.version < 14:
        node.op = "ErrorPrediction"


@_OLD_FORMS.on("PastValue")
def _delay(b: _Forms, node: Node) -> None:
    if b.version == 1:
        node.op = "Delay"


@_OLD_FORMS.on("Convolution", when=lambda node: "output_shape" in node.attributes)
def _implied_output_shape(b: _Forms, node: Node) -> None:
    others = {name: value for name, value in node.attributes.items() if name != "output_shape"}
    if b.version < 20:
        plain = b.graph.add(Node(node.op, node.inputs, attributes=others))
        with suppress(ConvertorError):
            b.infer(plain)
        node.attributes = others if plain.output.type == node.output.type else node.attributes
        b.graph.remove(plain)


@_OLD_FORMS.on("Where")
def _unnamed_axis(b: _Forms, node: Node) -> None:
    if b.version < 11 and str(node.attributes["axis"]).startswith("WhereNodeAxis"):
        node.attributes["axis"] = "WhereNodeAxis"


@_OLD_FORMS.on("Slice")
def _row_slice(b: _Forms, node: Node) -> None:
    """Not in versions 3 and 4, whose RowSlice later releases misread."""
    (begin,), (end,) = node.attributes["begins"], node.attributes["ends"]
    if b.version <= 2 and node.attributes["axes"] == (-1,):
        node.op, node.attributes = "RowSlice", {"begin": begin, "length": end - begin}


@_OLD_FORMS.on("Convolution", when=lambda node: len(node.attributes["window"]) == 3)
def _planar_convolution(b: _Forms, node: Node) -> None:
    """Before version 5 a kernel is declared as a matrix. Its padding is today's for odd windows and small strides."""
    kernel, settings = node.operands[0], node.attributes
    window, strides, pads = (settings[name][1:] for name in ("window", "strides", "auto_pad"))
    pads = {flag for flag, size in zip(pads, window, strict=True) if size > 1 or max(strides) > 1} or {False}
    is_alike = pads == {False} or (pads == {True} and all(size % 2 for size in window) and max(strides) == 1)
    if b.version < 5 and is_alike and kernel.dense and len(kernel.uses) == 1 and not settings.get("transpose"):
        maps = math.prod(settings["maps"])
        kernel.tensor = kernel.dense.reshape((kernel.dense.size // maps, maps))
        kernel.type = kernel.tensor.type
        geometry = {"window": window, "strides": strides, "maps": (maps,), "auto_pad": tuple(pads)}
        node.attributes = {**geometry, "two_dimensional": True}


@_OLD_FORMS.on("Pooling", when=lambda node: len(node.attributes["window"]) == 3)
def _planar_pooling(b: _Forms, node: Node) -> None:
    kind, window, strides = (node.attributes[name] for name in ("kind", "window", "strides"))
    if b.version < 5 and window[0] == strides[0] == 1 and not any(node.attributes.get("auto_pad", ())):
        node.op, node.attributes = f"{kind.title()}Pooling", {"window": window[1:], "strides": strides[1:]}
