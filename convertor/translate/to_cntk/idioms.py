"""Groups of ONNX nodes that are exactly one CNTK node, as the export from CNTK writes them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from convertor.dialects.cntk.operators.elementwise import LOG_OF_NOTHING, LOG_THRESHOLD
from convertor.dialects.onnx.facts import Facts
from convertor.dialects.onnx.runtime_gaps import NO_FLOAT64
from convertor.dialects.onnx.types import code_of
from convertor.ir import DType, Graph, Node, OneOf, Op, Rule, match, prune, sorted_nodes
from convertor.ir.rules import RuleFunction
from convertor.translate.to_cntk.operand import Operand, known
from convertor.translate.to_cntk.rules import indexing, pooling
from convertor.translate.to_cntk.rules.elementwise import converted, extreme, require_float
from convertor.translate.to_cntk.steps import count_selected_steps, cut_to_lengths, selected_steps
from convertor.translate.to_cntk.translator import Translator


class Idiom(NamedTuple):
    pattern: Op
    captures: str
    """The names of the values that `rule` takes, in order."""
    rule: RuleFunction
    settings_of: str = ""
    """The operator in the pattern whose attributes `rule` takes."""


def _single(op: str) -> RuleFunction:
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


_SHAPE = Op("Shape", "image")
_PLACES = Op("MaxPool", "image", output=1, others=True)
_LAST_WRITERS = Op(
    "ScatterElements",
    Op("ConstantOfShape", Op("Reshape", Op("Size", "image"), [1]), value=[0]),
    Op("Reshape", _PLACES, [-1]),
    Op("Range", 1, Op("Add", Op("Size", "values"), 1), 1),
    reduction="max",
)
_ROW_NUMBERS = Op("Reshape", Op("Cast", Op("Range", 0, Op("Gather", _SHAPE, 0), 1), others=True), [-1, 1, 1])
_REGIONS = Op("Add", Op("Pad", "boxes", [0, 0, 1, 0, 0, 0]), Op("Mul", _ROW_NUMBERS, [1, 0, 0, 0, 0]))
_SOFT_GAP = Op("Neg", Op("Abs", Op("Sub", "x", "y")))
_TOTAL = Op("Add", Op("Exp", _SOFT_GAP), 1)
_LOG1P = Op("Add", Op("Log", _TOTAL), Op("Div", Op("Sub", Op("Exp", _SOFT_GAP), Op("Sub", _TOTAL, 1)), _TOTAL))
_POSITIVE = Op("Greater", "x", 0)
_DECAY = Op("Exp", Op("Where", _POSITIVE, Op("Neg", "x"), "x"))
_MARGIN = OneOf(*(1 - float(np.finfo(dtype).eps) for dtype in (np.float32, np.float64)))
# CNTK's Where node is exported as the running sum of a histogram of running sums.
_COUNTS = OneOf(Op("Cast", "c", to=code_of(DType.FLOAT64)), "c")
_RUNNING = Op("Cast", Op("Ceil", Op("Mul", Op("CumSum", _COUNTS, 1), _MARGIN)), to=code_of(DType.INT64))
_HIGHEST = Op("Scan", "zeros", Op("Transpose", _RUNNING, perm=(1, 0)), output=1, others=True)
_EMITTED = OneOf(_RUNNING, Op("Transpose", _HIGHEST, perm=(1, 0)))
_HISTOGRAM = Op("ScatterElements", "empty", _EMITTED, Op("Expand", 1, "shape"), axis=1, reduction="add")

_IDIOMS = [
    Idiom(Op("Min", Op("Slice", Op("CumSum", _HISTOGRAM, 1), [0], [-1], [1]), "last"), "c", selected_steps),
    Idiom(Op("Gather", _EMITTED, -1, axis=1), "c", count_selected_steps),
    Idiom(Op("Slice", "x", [0], Op("Max", Op("ReduceMax", Op("Min", "n", "most")), 1), [1]), "x n most", _first_steps),
    Idiom(
        Op("ScatterElements", "x", Op("Expand", "steps", "shape"), "updates", others=True),
        "x steps shape updates",
        indexing.scatter_steps,
        "ScatterElements",
    ),
    Idiom(Op("Where", Op("Less", "x", LOG_THRESHOLD), LOG_OF_NOTHING, Op("Log", "x")), "x", _single("Log")),
    Idiom(Op("Sqrt", Op("Where", _POSITIVE, "x", 0)), "x", _single("Sqrt")),
    Idiom(Op("Div", Op("Where", _POSITIVE, 1, _DECAY), Op("Add", _DECAY, 1)), "x", _single("StableSigmoid")),
    Idiom(Op("Where", Op("Equal", "x", 0), 0, Op("Reciprocal", "x")), "x", _single("Reciprocal")),
    Idiom(
        Op("Where", Op("And", Op("Equal", "x", 0), Op("Less", "y", 0)), 0, Op("Pow", "x", "y")), "x y", _single("Pow")
    ),
    Idiom(Op("Add", Op("Max", "x", "y"), OneOf(Op("Softplus", _SOFT_GAP), _LOG1P)), "x y", _single("LogPlus")),
    Idiom(Op("Where", Op("Cast", "c", to=code_of(DType.BOOL)), "x", "y"), "c x y", _choose),
    Idiom(
        Op("Where", Op("Less", "x", "low"), "low", Op("Where", Op("Greater", "x", "high"), "high", "x")),
        "low high x",
        _single("Clip"),
    ),
    Idiom(Op("MaxUnpool", "values", _PLACES, _SHAPE, others=True), "values image", pooling.unpool, "MaxPool"),
    Idiom(
        Op("Gather", Op("Pad", Op("Reshape", "values", [-1]), [1, 0]), Op("Reshape", _LAST_WRITERS, _SHAPE)),
        "values image",
        pooling.unpool,
        "MaxPool",
    ),
    Idiom(
        Op("MaxRoiPool", "image", Op("Reshape", _REGIONS, [-1, 5]), others=True),
        "image boxes",
        pooling.pool_regions,
        "MaxRoiPool",
    ),
]


def recognize_idioms(facts: Facts) -> dict[Node, Rule]:
    """Let the last node of each idiom read what the idiom reads, and give the rule that then translates it."""
    _widen_again(facts.model.graph)
    rules: dict[Node, Rule] = {}
    last_ops = {op for idiom in _IDIOMS for op in idiom.pattern.ops}
    graphs = list(facts.model.graph.all_graphs())
    for node in (node for graph in graphs for node in reversed(sorted_nodes(graph.nodes)) if node.op in last_ops):
        for idiom in _IDIOMS:
            found = node.outputs[0] and match(idiom.pattern, node.output, facts.stored)
            if found and rules.keys().isdisjoint(found.nodes):
                node.attributes = dict(found.node(idiom.settings_of).attributes) if idiom.settings_of else {}
                node.inputs = [found[name] for name in idiom.captures.split()]
                rules[node] = Rule(idiom.rule)
                break
    for graph in reversed(graphs):
        inputs = list(graph.inputs)
        prune(graph)
        graph.inputs = inputs
    return rules


def _widen_again(graph: Graph) -> None:
    """Drop the casts around a node that ONNX Runtime computes only in float32. CNTK has it in float64."""
    narrowed, widened = (Op("Cast", "x", to=code_of(dtype)) for dtype in (DType.FLOAT32, DType.FLOAT64))
    roots = graph.roots()
    for node in graph.nodes:
        if node.op in NO_FLOAT64 and not node.domain and node.output not in roots:
            sources = [found["x"] for value in node.operands if (found := match(narrowed, value))]
            is_widened = all(match(widened, reader.output) for reader in node.output.readers)
            if is_widened and [value.dtype for value in sources] == [DType.FLOAT64] * len(node.inputs):
                node.inputs = sources
