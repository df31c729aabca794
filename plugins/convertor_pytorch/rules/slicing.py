"""Slices, splits and padding."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import accumulate, pairwise

from convertor import ConvertorError
from convertor.ir import Node, Value
from convertor_pytorch.program import tuple_text
from convertor_pytorch.rules.gates import part_names
from convertor_pytorch.stored import Stored
from convertor_pytorch.translator import Size, Sizes, Symbol, Translator, rule
from convertor_pytorch.values import dims, rank

Range = tuple[Size, Size, Size]
_ENDLESS = 2**31 - 1
_PAD_MODES = {"reflect": "reflect", "edge": "replicate", "wrap": "circular"}


def subscript(x: str, items: Mapping[int, str], axes: int | None = None) -> str:
    """`x[...]` with the items at their axes. Without the rank, `axes`, those must not be negative."""
    if not items:
        return x
    if axes and min(items) > 1 and max(items) == axes - 1:
        return f"{x}[..., {', '.join(items.get(axis, ':') for axis in range(min(items), axes))}]"
    return f"{x}[{', '.join(items.get(axis, ':') for axis in range(max(items) + 1))}]"


def _ranges(t: Translator, node: Node) -> dict[int, Range]:
    starts, ends = map(t.sizes, node.operands[1:3])
    axes = t.setting(node, "axes") or range(len(starts))
    steps = t.setting(node, "steps") or [1] * len(starts)
    value, ranges = node.operands[0], {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step < 0 and (isinstance(start, str) or start < -1):
            # Going backward from before the first element, ONNX still takes that one, and Python none.
            size = t.shape(value)[axis]
            are_known = isinstance(start, int) and isinstance(size, int)
            start = max(start, -int(size)) if are_known else f"max({start}, -({size}))"
        ranges[axis if axis >= 0 else axis + rank(value)] = start, end, step
    return ranges


def _fixed(bounds: Range, size: object) -> range | None:
    start, stop, step = bounds
    if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int) and isinstance(size, int) and step:
        return range(size)[start:stop:step]
    return None


@rule("Slice")
def slice_(t: Translator, node: Node) -> Symbol | list[Symbol]:
    value, ranges = node.operands[0], _ranges(t, node)
    symbol, stored, shape = t.symbol(value), t.stored(value), value.shape
    fixed = {axis: kept for axis, each in ranges.items() if (kept := _fixed(each, shape and shape[axis])) is not None}
    if isinstance(symbol, Sizes) and (kept := _fixed(ranges[0], len(symbol.items))) is not None:
        return Sizes(tuple(symbol.items[index] for index in kept))
    if stored and len(fixed) == len(ranges) and all(kept.step == 1 for kept in fixed.values()):
        for axis, kept in fixed.items():
            stored = stored.sliced(axis, kept.start, kept.stop)
        return stored
    if stored and len(fixed) == len(ranges) and not stored.dtype.is_float:
        array = stored.array()
        for axis, kept in fixed.items():
            array = array.take(list(kept), axis)
        return Stored.constant(array)
    x = t.tensor(value)
    if x in t.fills and len(fixed) == len(ranges):
        sizes = [len(fixed[axis]) if axis in fixed else size for axis, size in enumerate(t.shape(value))]
        result = t.emit(t.filled(sizes, t.fills[x], t.dtypes[x]))
        t.shapes[result], t.fills[result] = sizes, t.fills[x]
        return result
    if len(ranges) == len(fixed) == 1 and _split_with_siblings(t, value, *fixed) and node.output in t.symbols:
        return []
    items: dict[int, str] = {}
    for axis, (start, stop, step) in ranges.items():
        if isinstance(step, int) and step < 0:  # PyTorch has no negative steps.
            x, start, stop, step = f"{x}.flip({axis})", _mirrored(start), _mirrored(stop), -step
        length = shape[axis] if shape and axis in fixed else None
        is_to_end = isinstance(stop, int) and stop >= (length if isinstance(length, int) else _ENDLESS)
        is_from_start = start == 0 or (isinstance(start, int) and start <= -_ENDLESS)
        item = f"{'' if is_from_start else start}:{'' if is_to_end else stop}" + f":{step}" * (step != 1)
        items |= {axis: item} if item != ":" else {}
    if x in t.slices and items.keys().isdisjoint(t.slices[x][1]) and t.only_reader(value):
        x, items = t.slices[x][0], t.slices[x][1] | items
    if not items:
        return x
    result = t.emit(subscript(x, items, value.rank))
    t.slices[result] = x, items
    return result


def _mirrored(index: Size) -> Size:
    return -1 - index if isinstance(index, int) else f"-1 - ({index})"


def _split_with_siblings(t: Translator, value: Value, axis: int) -> bool:
    """Define all slices of the value in one statement, if they divide the axis among them."""
    if (value, axis) in t.unsplit:
        return False
    parts: dict[tuple[int, int], list[Value]] = {}
    size = dims(value)[axis]
    for node, position in value.uses:
        is_known = all(t.stored(each) for each in node.operands[1:])
        if node.op == "Slice" and position == 0 and node in t.graph.nodes and is_known and node.output not in t.symbols:
            ranges = _ranges(t, node)
            if list(ranges) == [axis] and (kept := _fixed(ranges[axis], size)) and kept.step == 1:
                parts.setdefault((kept.start, kept.stop), []).append(node.output)
    bounds = sorted(parts)
    if len(bounds) < 2 or bounds != list(pairwise([0, *(stop for _, stop in bounds[:-1]), size])):
        t.unsplit.add((value, axis))
        return False
    firsts = [parts[each][0] for each in bounds]
    variables = _split(t, value, axis, [stop - start for start, stop in bounds], firsts)
    for each, variable in zip(bounds, variables, strict=True):
        for result in parts[each]:
            t.bind(result, variable)
    return True


def _split(t: Translator, value: Value, axis: int, sizes: list[Size], results: list[Value]) -> list[str]:
    x = t.tensor(value)
    if len(set(sizes)) == 1 and sizes[0]:
        call = f"{x}.chunk({len(sizes)}, dim={axis})"
    else:
        call = f"{x}.split([{', '.join(map(str, sizes))}], dim={axis})"
    return t.emit_several(call, part_names(results, t.gates)) if len(sizes) > 1 else [x]


@rule("Split")
def split(t: Translator, node: Node) -> list[Symbol]:
    value, given, axis = node.operands[0], node.input(1), node.attributes.get("axis", 0)
    sizes: list[Size] = t.sizes(given) if given else ["equal"] * len(node.outputs)
    stored = t.stored(value)
    if stored and (fixed := [size for size in sizes if isinstance(size, int)]) == sizes:
        bounds = pairwise(accumulate(fixed, initial=0))
        return [stored.sliced(axis % len(stored.shape), start, stop) for start, stop in bounds]
    return [*_split(t, value, axis, sizes, [each or Value() for each in node.outputs])]


@rule("Pad")
def pad(t: Translator, node: Node) -> str:
    value, mode = node.operands[0], node.attributes.get("mode", "constant")
    x, amounts = t.tensor(value), t.sizes(node.operands[1])
    half, count = len(amounts) // 2, rank(value)
    axes = [axis % count for axis in t.setting(node, "axes") or range(half)]
    widths = {
        axis: pair
        for axis, pair in zip(axes, zip(amounts[:half], amounts[half:], strict=True), strict=True)
        if pair != (0, 0)
    }
    if not widths:
        return x
    padded = count - min(widths) if mode == "constant" else max(count - min(widths), count - 2)
    pads = tuple_text(size for axis in range(count - 1, count - 1 - padded, -1) for size in widths.get(axis, (0, 0)))
    if mode == "constant":
        given = node.input(2)
        fill = (t.scalar(given) or f"{t.tensor(given)}.item()") if given else "0"
        return f"F.pad({x}, {pads}{f', value={fill}' * (fill.strip('()') not in ('0', '0.0', 'False'))})"
    if mode not in _PAD_MODES:
        raise ConvertorError(f"its mode is {mode!r}")
    if min(widths) >= 1 and padded <= 3:
        return f'F.pad({x}, {pads}, mode="{_PAD_MODES[mode]}")'
    for axis, pair in widths.items():
        x = t.emit(f'pad_along({x}, {axis}, {tuple_text(pair)}, "{_PAD_MODES[mode]}")')
    return x
