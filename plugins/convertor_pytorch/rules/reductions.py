"""Reductions, and softmax and its kin."""

from __future__ import annotations

from convertor.ir import DType, Node
from convertor_pytorch.program import tuple_text
from convertor_pytorch.translator import Sizes, Symbol, Translator, rule
from convertor_pytorch.values import dtype_of, rank

_REDUCTIONS = {
    "ReduceL1": "{x}.abs().sum({axes})",
    "ReduceL2": "torch.linalg.vector_norm({x}, dim={axes})",
    "ReduceLogSum": "{x}.sum({axes}).log()",
    "ReduceLogSumExp": "{x}.logsumexp({axes})",
    "ReduceMax": "{x}.amax({axes})",
    "ReduceMean": "{x}.mean({axes})",
    "ReduceMin": "{x}.amin({axes})",
    "ReduceProd": "{x}.prod({axes})",
    "ReduceSum": "{x}.sum({axes})",
    "ReduceSumSquare": "{x}.square().sum({axes})",
}
_WITHOUT_AXES = {"ReduceL1": ".abs()", "ReduceL2": ".abs()", "ReduceLogSum": ".log()", "ReduceSumSquare": ".square()"}
_SOFTMAX = {"Softmax": "F.softmax", "LogSoftmax": "F.log_softmax", "Hardmax": "hardmax"}


@rule(*_REDUCTIONS)
def reduce(t: Translator, node: Node) -> Symbol:
    value, keeps = node.operands[0], bool(node.attributes.get("keepdims", 1))
    axes, sizes, dtype = t.setting(node, "axes"), t.symbol(value), dtype_of(value)
    if not axes and node.attributes.get("noop_with_empty_axes"):
        return t.tensor(value) + _WITHOUT_AXES.get(node.op, "")
    if node.op == "ReduceProd" and isinstance(sizes, Sizes):
        return Sizes((" * ".join(f"({size})" for size in sizes.items) or 1,), sizes.scalar or not keeps)
    axes, x = axes or list(range(rank(value))) or [0], t.tensor(value)
    # Integers have no mean, and a sum may overflow float16 although its logarithm fits.
    widened = ("ReduceLogSum", "ReduceLogSumExp", *(() if dtype.is_float else ("ReduceMean", "ReduceL2")))
    is_widened = node.op in widened and dtype not in (DType.FLOAT32, DType.FLOAT64)
    original, x = x, x + (".float()" if dtype.is_float else ".double()") * is_widened
    is_total = not keeps and value.rank == len(axes) > 1 and node.op in ("ReduceSum", "ReduceMean")
    # prod takes one axis at a time.
    groups = (
        [[axis] for axis in sorted((axis % max(rank(value), 1) for axis in axes), reverse=True)]
        if node.op == "ReduceProd"
        else [axes]
    )
    for group in groups:
        arguments = (str(group[0]) if len(group) == 1 else tuple_text(group)) + ", keepdim=True" * keeps
        x = _REDUCTIONS[node.op].format(x=x, axes="" if is_total else arguments)
    keeps_type = dtype.is_float or dtype is DType.INT64 or node.op in ("ReduceMax", "ReduceMin")
    return x if keeps_type and not is_widened else f"{x}.to({original}.dtype)"


@rule("ArgMax", "ArgMin")
def arg_extreme(t: Translator, node: Node) -> str:
    x, axis = t.tensor(node.operands[0]), node.attributes.get("axis", 0)
    call = f"{node.op.lower()}({axis}{', keepdim=True' * bool(node.attributes.get('keepdims', 1))})"
    if node.attributes.get("select_last_index"):
        return f"{x}.shape[{axis}] - 1 - {x}.flip({axis}).{call}"
    return t.emit(f"{x}.{call}", role="indices")


@rule(*_SOFTMAX)
def softmax(t: Translator, node: Node) -> str:
    return f"{_SOFTMAX[node.op]}({t.tensor(node.operands[0])}, dim={node.attributes.get('axis', -1)})"


@rule("CumSum")
def running_sum(t: Translator, node: Node) -> str:
    (axis,), x = t.setting(node, "axis"), t.tensor(node.operands[0])
    flip = f".flip({axis})" * bool(node.attributes.get("reverse"))
    typed = f", dtype={x}.dtype" * (dtype_of(node.output) is DType.INT32)
    if not node.attributes.get("exclusive"):
        return f"{x}{flip}.cumsum({axis}{typed}){flip}"
    first = t.emit(f"torch.zeros_like({x}.narrow({axis}, 0, 1))")
    sums = t.emit(f"torch.cat([{first}, {x}{flip}], {axis}).cumsum({axis}{typed})")
    return f"{sums}.narrow({axis}, 0, {x}.shape[{axis}]){flip}"


@rule("TopK")
def top_k(t: Translator, node: Node) -> list[str]:
    """A stable sort, because `topk` puts equal values in any order and ONNX the earlier one first."""
    (count,) = t.sizes(node.operands[1])
    axis, descending = node.attributes.get("axis", -1), bool(node.attributes.get("largest", 1))
    call = f"{t.tensor(node.operands[0])}.sort(dim={axis}, descending={descending}, stable=True)"
    return [f"{each}.narrow({axis}, 0, {count})" for each in t.emit_several(call, ["values", "indices"])]
