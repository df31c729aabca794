"""Operators that read or write elements by index."""

from __future__ import annotations

from convertor import require
from convertor.ir import DType, Node, Op, Value
from convertor_pytorch.program import Argument
from convertor_pytorch.rules.slicing import subscript
from convertor_pytorch.translator import Sizes, Symbol, Translator, rule
from convertor_pytorch.values import dims, dtype_of, rank

_REDUCTIONS = {"mul": "prod", "max": "amax", "min": "amin"}


@rule("Gather")
def gather(t: Translator, node: Node) -> Symbol:
    (data, indices), axis = node.operands, node.attributes.get("axis", 0)
    axis += rank(data) if axis < 0 else 0
    sizes, table, known = t.symbol(data), t.stored(data), t.constant(indices)
    if isinstance(sizes, Sizes) and known is not None and known.ndim <= 1:
        require(all(-len(sizes.items) <= index < len(sizes.items) for index in known.flat), "an index is out of range")
        return Sizes(tuple(sizes.items[index] for index in known.flat), scalar=not known.ndim)
    if known is not None and known.ndim <= 1 and (found := t.match(Op("Shape", "x"), data)):  # Of an unknown rank.
        return Sizes(tuple(f"{t.tensor(found['x'])}.shape[{index}]" for index in known.flat), scalar=not known.ndim)
    if indices.shape == () and (index := t.scalar(indices)):
        return subscript(t.tensor(data), {axis: index}, len(data.shape or ()))
    if table and len(table.shape) == 2 and table.dtype.is_float and axis == 0 and known is None:
        arguments = [Argument("words", str(table.shape[0])), Argument("features", str(table.shape[1]))]
        return f"{t.layer(node, 'nn.Embedding', 'embedding', arguments, {'weight': table})}({t.tensor(indices)})"
    symbol = t.symbol(indices)
    index = f"[{', '.join(map(str, symbol.items))}]" if isinstance(symbol, Sizes) else t.tensor(indices)
    return subscript(t.tensor(data), {axis: index})


def _long(t: Translator, indices: Value) -> str:
    return t.tensor(indices) + ".long()" * (dtype_of(indices) is not DType.INT64)


def _along(t: Translator, node: Node) -> tuple[str, int, str]:
    """The data, the axis and the indices. PyTorch's gather and scatter take no negative ones."""
    x, axis, known = t.tensor(node.operands[0]), node.attributes.get("axis", 0), t.constant(node.operands[1])
    may_be_negative = known is not None and (known < 0).any()
    return x, axis, _long(t, node.operands[1]) + f" % {x}.shape[{axis}]" * bool(may_be_negative)


@rule("GatherElements")
def gather_elements(t: Translator, node: Node) -> str:
    return "{}.gather({}, {})".format(*_along(t, node))


@rule("ScatterElements")
def scatter_elements(t: Translator, node: Node) -> str:
    (x, axis, indices), reduction = _along(t, node), node.attributes.get("reduction", "none")
    source, updates = t.match(Op("Expand", "x", "_"), node.operands[1]), t.tensor(node.operands[2])
    if source and indices == t.tensor(node.operands[1]):
        indices = f"{t.tensor(source['x'])}.expand_as({updates})"
    arguments = f"{axis}, {indices}, {updates}"
    if reduction in _REDUCTIONS:
        return f'{x}.scatter_reduce({arguments}, "{_REDUCTIONS[reduction]}")'
    require(reduction in ("none", "add"), f"its reduction is {reduction!r}")
    return f"{x}.scatter{'_add' * (reduction == 'add')}({arguments})"


def _mask_of(t: Translator, indices: Value) -> str | None:
    """The mask, if the indices are the places where it is true."""
    found = t.match(Op("Transpose", Op("NonZero", "mask"), perm=(1, 0)), indices)
    return t.tensor(found["mask"]) if found and found["mask"].dtype is DType.BOOL else None


@rule("GatherND")
def gather_nd(t: Translator, node: Node) -> str:
    (data, indices), batch_axes = node.operands, node.attributes.get("batch_dims", 0)
    if not batch_axes:
        return f"{t.tensor(data)}[{_mask_of(t, indices) or f'{t.tensor(indices)}.unbind(-1)'}]"
    require(batch_axes == 1 and dims(indices)[-1] == 1, "it has batch_dims, and indexes several axes")
    if found := t.match(Op("Unsqueeze", "steps", [-1]), indices):
        return f"take_steps({t.tensor(data)}, {t.tensor(found['steps'])})"
    return f"take_steps({t.tensor(data)}, {t.tensor(indices)}[..., 0])"


@rule("ScatterND")
def scatter_nd(t: Translator, node: Node) -> str:
    (x, indices, updates), reduction = map(t.tensor, node.operands), node.attributes.get("reduction", "none")
    require(reduction in ("none", "add"), f"its reduction is {reduction!r}")
    places = f"({mask},)" if (mask := _mask_of(t, node.operands[1])) else f"{indices}.unbind(-1)"
    return f"{x}.index_put({places}, {updates}{', accumulate=True' * (reduction == 'add')})"


@rule("NonZero")
def nonzero(t: Translator, node: Node) -> str:
    return f"{t.tensor(node.operands[0])}.nonzero().T"


@rule("Compress")
def compress(t: Translator, node: Node) -> str:
    (x, condition), axis = map(t.tensor, node.operands), node.attributes.get("axis")
    return f"{x}{'.flatten()' * (axis is None)}.index_select({axis or 0}, {condition}.nonzero().flatten())"


@rule("ReverseSequence")
def reverse_sequence(t: Translator, node: Node) -> str:
    (x, lengths), axes = map(t.tensor, node.operands), rank(node.operands[0])
    if node.attributes.get("batch_axis", 1) == 0:
        return f"reverse_steps({x}, {lengths})"
    return t.swapped(t.emit(f"reverse_steps({t.swapped(x, axes)}, {lengths})"), axes)
