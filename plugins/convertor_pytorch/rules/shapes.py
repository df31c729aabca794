"""Operators that make, measure or reshape a tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from convertor.ir import DType, Node, Op, Value
from convertor_pytorch.program import literal, tuple_text
from convertor_pytorch.stored import Stored
from convertor_pytorch.translator import MOST_SIZES, Size, Sizes, Symbol, Translator, rule
from convertor_pytorch.values import dims, dtype_of, rank


def _listed(sizes: Sequence[Size]) -> str:
    return ", ".join(map(str, sizes)) or "()"


@rule("Shape")
def shape(t: Translator, node: Node) -> Symbol:
    value, start, end = node.operands[0], node.attributes.get("start"), node.attributes.get("end")
    if value.shape is None:
        return f"torch.tensor({t.tensor(value)}.shape[{start}:{end}]{t.placement(DType.INT64)})"
    return Sizes(tuple(t.shape(value)[start:end]))


@rule("Size")
def size(t: Translator, node: Node) -> Sizes:
    return Sizes((f"{t.tensor(node.operands[0])}.numel()",), scalar=True)


def _reshaped_without_code(t: Translator, node: Node) -> Symbol | None:
    """A reshape of a stored tensor or of sizes, or one that changes nothing."""
    value, new = node.operands[0], node.output.fixed_shape
    symbol = t.symbol(value)
    if new is None:
        return None
    if isinstance(symbol, Sizes) and len(new) <= 1:
        return Sizes(symbol.items, scalar=not new)
    stored = t.stored(value)
    if stored and not stored.dtype.is_float:  # Nothing needs to know where its elements came from.
        return Stored.constant(stored.array().reshape(new))
    return stored.reshaped(new) if stored else symbol if value.shape == new else None


@rule("Reshape")
def reshape(t: Translator, node: Node) -> Symbol:
    if (symbol := _reshaped_without_code(t, node)) is not None:
        return symbol
    value = node.operands[0]
    if (found := t.match(Op("Shape", "like"), node.operands[1])) and found["like"].rank is None:
        return f"{t.tensor(value)}.reshape_as({t.tensor(found['like'])})"
    target = t.sizes(node.operands[1])
    x, old = t.tensor(value), value.shape
    if old is None:
        return f"{x}.reshape({_listed([f'{x}.shape[{axis}]' if n == 0 else n for axis, n in enumerate(target)])})"
    own = t.shape(value)
    if not node.attributes.get("allowzero"):
        target = [own[axis] if size == 0 else size for axis, size in enumerate(target)]
        if any(isinstance(t.symbol(each), str) for each in node.operands[1:]):  # A tensor may hold zeros too.
            target[: len(own)] = [f"({size} or {kept})" for size, kept in zip(target, own, strict=False)]
    if target == own:
        return x
    source = t.reshapes.get(x)
    merged = t.shape_of(*source) if source else []
    if source and target[:-1] == merged[:-1] and target[-1] in (-1, merged[-1]):
        return source[0]
    if [*target, 1] == own:
        return _filled(t, node, target, t.fills[x]) if x in t.fills else f"{x}.squeeze({len(target)})"
    for axis in range(1, len(target)) if len(target) == len(own) + 1 and target[0] in (-1, *own[:1]) else ():
        if target[1:] == [*own[1:axis], 1, *own[axis:]]:
            return f"{x}.unsqueeze({axis})"
    kept = next((axis for axis, pair in enumerate(zip(own, target, strict=False)) if pair[0] != pair[1]), None)
    if kept is not None and kept == len(target) - 1 < len(own) - 1:
        return f"{x}.flatten({kept or ''})"
    if kept and kept == len(own) - 1 and not all(isinstance(size, int) for size in own[1:kept]):
        return f"{x}.unflatten({kept}, {tuple_text(target[kept:])})"
    free = [axis for axis, size in enumerate(target) if not isinstance(size, int) or size == -1]
    if len(free) == 1 and 0 not in target and target[free[0]] in own:
        target[free[0]] = -1
    return f"{x}.reshape({_listed(target)})"


@rule("Flatten")
def flatten(t: Translator, node: Node) -> Symbol:
    if (symbol := _reshaped_without_code(t, node)) is not None:
        return symbol
    x, axes, axis = t.tensor(node.operands[0]), node.operands[0].rank, node.attributes.get("axis", 1)
    if axes is None:
        return f"{x}.reshape(math.prod({x}.shape[:{axis}]), -1)"
    axis += axes * (axis < 0)
    if axis in (0, axes):
        return f"{x}.reshape({'-1, 1' if axis else '1, -1'})"
    return x + f".flatten({axis})" * (axis < axes - 1) + f".flatten(0, {axis - 1})" * (axis > 1)


@rule("Squeeze")
def squeeze(t: Translator, node: Node) -> Symbol:
    if (symbol := _reshaped_without_code(t, node)) is not None:
        return symbol
    axes = t.setting(node, "axes")
    return f"{t.tensor(node.operands[0])}.squeeze({tuple_text(axes) if len(axes) > 1 else ''.join(map(str, axes))})"


@rule("Unsqueeze")
def unsqueeze(t: Translator, node: Node) -> Symbol:
    if (symbol := _reshaped_without_code(t, node)) is not None:
        return symbol
    x, axes = t.tensor(node.operands[0]), t.setting(node, "axes")
    if len(axes) == 1:
        return f"{x}.unsqueeze({axes[0]})"
    added = {axis % (rank(node.operands[0]) + len(axes)) for axis in axes}
    return f"{x}[{', '.join('None' if axis in added else ':' for axis in range(max(added) + 1))}]" if axes else x


@rule("Transpose")
def transpose(t: Translator, node: Node) -> Symbol:
    value = node.operands[0]
    order = list(node.attributes.get("perm") or reversed(range(rank(value))))
    if stored := t.stored(value):
        return stored.transposed(order)
    x, moved = t.tensor(value), [axis for index, axis in enumerate(order) if axis != index]
    if moved == [1, 0]:
        return t.swapped(x, len(order))
    if len(moved) == 2:
        return f"{x}.transpose({moved[1]}, {moved[0]})"
    return f"{x}.permute({_listed(order)})" if moved else x


@rule("Concat")
def concatenate(t: Translator, node: Node) -> Symbol | None:
    values, axis = node.operands, node.attributes["axis"]
    stored = [each for value in values if (each := t.stored(value))]
    if len(values) == 1:
        return t.symbol(values[0])
    if len(stored) == len(values):
        return Stored.joined(stored, axis % len(stored[0].shape))
    if any(isinstance(t.symbol(value), Sizes) for value in values) and all(map(_is_short_vector, values)):
        return Sizes(tuple(size for value in values for size in t.sizes(value)))
    first, *others = map(t.tensor, values)
    if first in t.fills and set(others) == {first}:  # The first states of both directions.
        sizes = list(t.shapes[first])
        if isinstance(sizes[axis], int):
            sizes[axis] *= len(values)
            return _filled(t, node, sizes, t.fills[first])
    return f"torch.cat([{', '.join(map(t.tensor, _joined_values(t, node)))}], dim={axis})"


def _joined_values(t: Translator, node: Node) -> list[Value]:
    """Some toolkits join two values at a time."""

    def is_continued(value: Value) -> bool:
        first, second = value.producer, t.only_reader(value)
        is_alike = first and second and (first.op, first.attributes) == (second.op, second.attributes)
        return bool(is_alike and second and second.operands[0] is value and not t.stored(value))

    backward = list(node.operands[::-1])
    while not is_continued(node.output) and is_continued(backward[-1]) and (inner := backward[-1].producer):
        backward[-1:] = inner.operands[::-1]
    return backward[::-1]


def _is_short_vector(value: Value) -> bool:
    shape = value.fixed_shape or ()
    return len(shape) == 1 and shape[0] <= MOST_SIZES


@rule("ConstantOfShape")
def constant_of_shape(t: Translator, node: Node) -> Symbol:
    given, sizes = node.attributes.get("value"), t.sizes(node.operands[0])
    number = given.numpy().reshape(-1)[0] if given else np.float32(0)
    return _filled(t, node, sizes, number)


def _filled(t: Translator, node: Node, sizes: list[Size], number: object) -> Symbol:
    fixed, dtype = [size for size in sizes if isinstance(size, int)], dtype_of(node.output)
    if len(fixed) == len(sizes) and dtype is DType.INT64 and math.prod(fixed) <= MOST_SIZES:
        return Stored.constant(np.full(fixed, number, np.int64))
    result = t.emit(t.filled(sizes, number, dtype), role="zeros" if number == 0 else "")
    t.shapes[result], t.fills[result] = sizes, number
    return result


@rule("Expand")
def expand(t: Translator, node: Node) -> Symbol:
    value, sizes = node.operands[0], t.sizes(node.operands[1])
    old = dims(value)
    sizes = [*[1] * (len(old) - len(sizes)), *sizes]
    if (number := t.number(value)) is not None:
        return _filled(t, node, sizes, number)
    x, added = t.tensor(value), len(sizes) - len(old)
    known = t.shape(value)
    target = sizes[:added]
    for own, fixed, wanted, new in zip(known, old, sizes[added:], dims(node.output)[added:], strict=True):
        wanted = own if isinstance(fixed, str) and fixed == new else wanted
        if fixed != 1 and not isinstance(fixed, int) and not isinstance(wanted, int) and own != wanted:
            return f"{x}.expand(torch.broadcast_shapes({x}.shape, {tuple_text(sizes)}))"  # Either may be 1.
        target.append(-1 if wanted in (1, own) or (isinstance(fixed, int) and fixed != 1) else wanted)
    return x if all(size == -1 for size in target) else f"{x}.expand({_listed(target)})"


@rule("Tile")
def tile(t: Translator, node: Node) -> str:
    return f"{t.tensor(node.operands[0])}.repeat({_listed(t.sizes(node.operands[1]))})"


@rule("Range")
def count(t: Translator, node: Node) -> str:
    dtype = dtype_of(node.output)
    bounds = [t.scalar(value) or f"{t.tensor(value)}.item()" for value in node.operands]
    bounds = bounds if bounds[2] != "(1)" else bounds[1:2] if bounds[0] == "(0)" else bounds[:2]
    text = ", ".join(bounds)
    result = t.emit(f"torch.arange({text}{t.placement(dtype, text, typed=dtype is not DType.INT64)})", role="positions")
    if len(bounds) == 1 and isinstance(t.symbol(node.operands[1]), Sizes):
        t.shapes[result] = t.sizes(node.operands[1])
    return result


@rule("EyeLike")
def eye(t: Translator, node: Node) -> str:
    ones, offset = t.emit(t.filled(t.shape(node.operands[0]), 1, dtype_of(node.output))), node.attributes.get("k", 0)
    return f"{ones}.tril({offset}).triu({offset})"


@rule("Trilu")
def triangle(t: Translator, node: Node) -> str:
    offset = t.sizes(given)[0] if (given := node.input(1)) else 0
    return f"{t.tensor(node.operands[0])}.{'triu' if node.attributes.get('upper', 1) else 'tril'}({offset or ''})"


@rule("OneHot")
def one_hot(t: Translator, node: Node) -> str:
    indices, _, choices = node.operands
    (depth,), axis = map(int, t.setting(node, "depth")), node.attributes.get("axis", -1)
    ids, stored = t.emit(f"{t.tensor(indices)}.long().unsqueeze(-1)"), t.constant(choices)
    classes = t.emit(f"torch.arange({depth}, device={ids}.device)", role="classes")
    hot = t.emit(f"({ids} == {classes}) | ({ids} == {classes} - {depth})", role="mask")
    if stored is None:
        chosen = f"{t.tensor(choices)}[{hot}.long()]"
    else:
        off = t.emit(t.filled((), stored[0], dtype_of(node.output)))
        chosen = f"torch.where({hot}, {literal(stored[1])}, {off})"
    return chosen + f".movedim(-1, {axis})" * (axis != -1)
