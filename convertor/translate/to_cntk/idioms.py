"""Groups of ONNX nodes that are exactly one CNTK node, as the export from CNTK writes them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from convertor.dialects.cntk.operators.elementwise import LOG_OF_NOTHING, LOG_THRESHOLD
from convertor.dialects.onnx.inference import constant_of, infer_types
from convertor.dialects.onnx.runtime_gaps import NO_FLOAT64
from convertor.dialects.onnx.types import code_of
from convertor.ir import DType, Graph, Model, Node, TensorType, Value, prune, sorted_nodes
from convertor.translate.to_cntk.operand import Operand, known
from convertor.translate.to_cntk.rules import indexing, pooling
from convertor.translate.to_cntk.rules.elementwise import converted, extreme, require_float
from convertor.translate.to_cntk.steps import count_selected_steps, cut_to_lengths, selected_steps
from convertor.translate.to_cntk.table import Rule
from convertor.translate.to_cntk.translator import Translator


class Op:
    """A pattern for a node's output. An input is a pattern, a name that captures a value, or a constant.

    The node has `attributes` and no others; with those of `_ANY`, any.
    """

    def __init__(self, op: str, *inputs: Any, output: int = 0, **attributes: Any) -> None:
        self.op, self.inputs, self.output, self.attributes = op, inputs, output, attributes


class Idiom(NamedTuple):
    pattern: Op
    captures: str
    """The names of the values that `rule` takes, in order."""
    rule: Rule
    settings_of: str = ""
    """The operator in the pattern whose attributes `rule` takes."""
    only_if: Callable[[_Match], bool] = lambda _: True


def _single(op: str) -> Rule:
    def rule(b: Translator, *operands: Operand) -> Operand:
        if op == "Pow":
            require_float(operands[0])
        return b.apply(op, *operands)

    return rule


def _choose(b: Translator, condition: Operand, x: Operand, y: Operand) -> Operand:
    """`If` takes any number but 0 for true, so its condition needs no cast unless its element type differs."""
    return b.where(condition if condition.dtype is x.dtype else converted(b, condition, DType.BOOL), x, y)


def _first_steps(b: Translator, x: Operand, lengths: Operand, most: Operand) -> Operand:
    return cut_to_lengths(b, x, extreme(b, "Less", lengths, extreme(b, "Less", most, known(np.array(x.shape[1])))))


_ANY: dict[str, Any] = {"others": ...}
_SHAPE = Op("Shape", "image")
_PLACES = Op("MaxPool", "image", output=1, **_ANY)
_LAST_WRITERS = Op(
    "ScatterElements",
    Op("ConstantOfShape", Op("Reshape", Op("Size", "image"), [1]), value=[0]),
    Op("Reshape", _PLACES, [-1]),
    Op("Range", 1, Op("Add", Op("Size", "values"), 1), 1),
    reduction="max",
)
_ROW_NUMBERS = Op("Reshape", Op("Cast", Op("Range", 0, Op("Gather", _SHAPE, 0), 1), **_ANY), [-1, 1, 1])
_REGIONS = Op("Add", Op("Pad", "boxes", [0, 0, 1, 0, 0, 0]), Op("Mul", _ROW_NUMBERS, [1, 0, 0, 0, 0]))
_SOFT_GAP = Op("Neg", Op("Abs", Op("Sub", "x", "y")))
_TOTAL = Op("Add", Op("Exp", _SOFT_GAP), 1)
_LOG1P = Op("Add", Op("Log", _TOTAL), Op("Div", Op("Sub", Op("Exp", _SOFT_GAP), Op("Sub", _TOTAL, 1)), _TOTAL))
_POSITIVE = Op("Greater", "x", 0)
_DECAY = Op("Exp", Op("Where", _POSITIVE, Op("Neg", "x"), "x"))


def _step_selections(counts: Any) -> Iterator[Idiom]:
    """CNTK's Where node, which is exported as the running sum of a histogram of running sums."""
    plain = Op("Cast", Op("Ceil", Op("Mul", Op("CumSum", counts, 1), "margin")), to=code_of(DType.INT64))
    highest = Op("Scan", "zeros", Op("Transpose", plain, perm=(1, 0)), output=1, **_ANY)
    for emitted in (plain, Op("Transpose", highest, perm=(1, 0))):
        histogram = Op("ScatterElements", "empty", emitted, Op("Expand", 1, "shape"), axis=1, reduction="add")
        yield Idiom(
            Op("Min", Op("Slice", Op("CumSum", histogram, 1), [0], [-1], [1]), "last"),
            "c",
            selected_steps,
            only_if=_has_margin,
        )
        yield Idiom(Op("Gather", emitted, -1, axis=1), "c", count_selected_steps, only_if=_has_margin)


def _has_margin(match: _Match) -> bool:
    margin = constant_of(match.values["margin"], match.graph)
    return any(_holds(margin, 1 - float(np.finfo(dtype).eps)) for dtype in (np.float32, np.float64))


_IDIOMS = [
    *_step_selections(Op("Cast", "c", to=code_of(DType.FLOAT64))),
    *_step_selections("c"),
    Idiom(Op("Slice", "x", [0], Op("Max", Op("ReduceMax", Op("Min", "n", "most")), 1), [1]), "x n most", _first_steps),
    Idiom(
        Op("ScatterElements", "x", Op("Expand", "steps", "shape"), "updates", **_ANY),
        "x steps shape updates",
        indexing.scatter_steps,
        "ScatterElements",
    ),
    Idiom(Op("Where", Op("Less", "x", LOG_THRESHOLD), LOG_OF_NOTHING, Op("Log", "x")), "x", _single("Log")),
    Idiom(Op("Sqrt", Op("Max", "x", 0)), "x", _single("Sqrt")),
    Idiom(Op("Sqrt", Op("Where", _POSITIVE, "x", 0)), "x", _single("Sqrt")),
    Idiom(Op("Div", Op("Where", _POSITIVE, 1, _DECAY), Op("Add", _DECAY, 1)), "x", _single("StableSigmoid")),
    Idiom(Op("Where", Op("Equal", "x", 0), 0, Op("Reciprocal", "x")), "x", _single("Reciprocal")),
    Idiom(
        Op("Where", Op("And", Op("Equal", "x", 0), Op("Less", "y", 0)), 0, Op("Pow", "x", "y")), "x y", _single("Pow")
    ),
    Idiom(Op("Add", Op("Max", "x", "y"), Op("Softplus", _SOFT_GAP)), "x y", _single("LogPlus")),
    Idiom(Op("Add", Op("Max", "x", "y"), Op("Log", Op("Add", Op("Exp", _SOFT_GAP), 1))), "x y", _single("LogPlus")),
    Idiom(Op("Add", Op("Max", "x", "y"), _LOG1P), "x y", _single("LogPlus")),
    Idiom(Op("Where", Op("Cast", "c", to=code_of(DType.BOOL)), "x", "y"), "c x y", _choose),
    Idiom(
        Op("Where", Op("Less", "x", "low"), "low", Op("Where", Op("Greater", "x", "high"), "high", "x")),
        "low high x",
        _single("Clip"),
    ),
    Idiom(Op("MaxUnpool", "values", _PLACES, _SHAPE, **_ANY), "values image", pooling.unpool, "MaxPool"),
    Idiom(
        Op("Gather", Op("Pad", Op("Reshape", "values", [-1]), [1, 0]), Op("Reshape", _LAST_WRITERS, _SHAPE)),
        "values image",
        pooling.unpool,
        "MaxPool",
    ),
    Idiom(
        Op("MaxRoiPool", "image", Op("Reshape", _REGIONS, [-1, 5]), **_ANY),
        "image boxes",
        pooling.pool_regions,
        "MaxRoiPool",
    ),
]


def recognize_idioms(model: Model) -> dict[Node, Rule]:
    """Let the last node of each idiom read what the idiom reads, and give the rule that then translates it."""
    _widen_again(model)
    found: dict[Node, Rule] = {}
    last_ops = {idiom.pattern.op for idiom in _IDIOMS}
    graphs = list(model.graph.all_graphs())
    for node in (node for graph in graphs for node in reversed(sorted_nodes(graph.nodes)) if node.op in last_ops):
        for idiom in _IDIOMS:
            match = _Match(model.graph, found)
            if match.fits(idiom.pattern, node.outputs[0]) and idiom.only_if(match):
                node.attributes = dict(match.nodes[idiom.settings_of].attributes) if idiom.settings_of else {}
                node.inputs = [match.values[name] for name in idiom.captures.split()]
                found[node] = idiom.rule
                break
    for graph in reversed(graphs):
        inputs = list(graph.inputs)
        prune(graph)
        graph.inputs = inputs
    return found


class _Match:
    def __init__(self, graph: Graph, rewritten: dict[Node, Rule]) -> None:
        self.graph, self.rewritten = graph, rewritten
        self.values: dict[str, Value] = {}
        self.nodes: dict[str, Node] = {}

    def fits(self, pattern: Any, value: Value | None) -> bool:
        if value is None:
            return False
        if isinstance(pattern, str):
            return self.values.setdefault(pattern, value) is value
        if not isinstance(pattern, Op):
            return _holds(constant_of(value, self.graph), pattern)
        node = value.producer
        if node is None or node.op != pattern.op or node.domain or node in self.rewritten:
            return False
        self.nodes[node.op] = node
        return (
            node.outputs.index(value) == pattern.output
            and len(node.inputs) == len(pattern.inputs)
            and _same_attributes(node.attributes, pattern.attributes)
            and all(map(self.fits, pattern.inputs, node.inputs))
        )


def _same_attributes(actual: dict[str, Any], wanted: dict[str, Any]) -> bool:
    return wanted == _ANY or (
        actual.keys() == wanted.keys()
        and all(_holds(actual[key], item) if key == "value" else actual[key] == item for key, item in wanted.items())
    )


def _holds(tensor: Any, numbers: float | list[int]) -> bool:
    """Whether a tensor has the numbers, as nearly as its element type can."""
    if tensor is None or tensor.shape != np.shape(numbers) or tensor.dtype is DType.STRING:
        return False
    wanted = np.array(numbers, tensor.dtype.numpy if tensor.dtype.is_float else None)
    return np.array_equal(tensor.numpy(), wanted) and np.array_equal(wanted == 0, np.equal(numbers, 0))


def _is_cast(node: Node | None, dtype: DType) -> bool:
    return node is not None and (node.op, node.domain, node.attributes) == ("Cast", "", {"to": code_of(dtype)})


def _widen_again(model: Model) -> None:
    """Drop the casts around a node that ONNX Runtime computes only in float32. CNTK has it in float64."""
    roots = set(model.graph.outputs)
    narrowed = [
        node
        for node in model.graph.nodes
        if node.op in NO_FLOAT64
        and not node.domain
        and node.output not in roots
        and all(_is_cast(value.producer, DType.FLOAT32) for value in node.operands)
        and all(_is_cast(use.node, DType.FLOAT64) for use in node.output.uses)
    ]
    if narrowed:
        infer_types(model)
    for node in narrowed:
        sources = [value.producer.operands[0] for value in node.operands if value.producer]
        if all(isinstance(value.type, TensorType) and value.type.dtype is DType.FLOAT64 for value in sources):
            node.inputs = sources
