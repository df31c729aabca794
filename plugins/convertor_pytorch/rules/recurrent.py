"""LSTM, GRU and RNN: PyTorch's layer where it computes and trains the same, and otherwise a loop."""

from __future__ import annotations

from convertor import require
from convertor.ir import Node, Op, Value
from convertor.onnx import Cell
from convertor_pytorch.program import Argument
from convertor_pytorch.rules.cells import write_out
from convertor_pytorch.stored import Stored
from convertor_pytorch.translator import Size, Translator, rule
from convertor_pytorch.values import dtype_of

# Where ONNX keeps each of PyTorch's gates.
_GATE_ORDER = {"LSTM": (0, 2, 3, 1), "GRU": (1, 0, 2), "RNN": (0,)}


@rule("LSTM", "GRU", "RNN")
def recurrent(t: Translator, node: Node) -> list[str | None]:
    cell = Cell.of(node)
    require(not cell.batch_first, "its layout is 1")
    tensors = _tensors(t, cell)
    steps, finals = _as_layer(t, node, cell, tensors) if tensors else write_out(t, cell)
    if node.outputs[0]:
        _define_steps(t, node.outputs[0], steps, [*t.shape(cell.x)[:2], len(cell.backward), cell.size])
    return [None, *finals]


def _tensors(t: Translator, cell: Cell) -> dict[str, Stored] | None:
    """The layer's state dict, or None if no layer fits."""
    is_usual = cell.has_activations() or cell.has_activations("Relu")
    if not is_usual or cell.peepholes or cell.clip is not None or cell.couples_gates:
        return None
    if cell.kind == "GRU" and not cell.resets_late:
        return None
    w, r, bias = map(t.stored, (cell.weights, cell.recurrence, cell.bias))
    if w is None or r is None or (cell.bias and bias is None):
        return None
    size, directions = cell.size, len(cell.backward)
    order, tensors = _GATE_ORDER[cell.kind], {}
    for direction, suffix in enumerate(("_l0", "_l0_reverse")[:directions]):
        parts = {"weight_ih": (w, 0), "weight_hh": (r, 0)}
        if bias and not bias.is_zero:
            parts |= {"bias_ih": (bias, 0), "bias_hh": (bias, len(order))}
        for name, (stored, first) in parts.items():
            gates = [
                stored.row(direction).sliced(0, (first + gate) * size, (first + gate + 1) * size) for gate in order
            ]
            tensors[name + suffix] = Stored.joined(gates, 0)
    return tensors


def _as_layer(t: Translator, node: Node, cell: Cell, tensors: dict[str, Stored]) -> tuple[str, list[str]]:
    """The steps as `[time, batch, directions * size]`, and the final states."""
    x, lengths, is_backward = t.tensor(cell.x), _lengths(t, cell.lengths), cell.backward[0]
    batch_first = x in t.swaps or bool(is_backward and lengths)
    x = t.swapped(x, 3) if batch_first else x
    arguments = [
        Argument("input_size", str(tensors["weight_ih_l0"].shape[1])),
        Argument("hidden_size", str(cell.size)),
        Argument("nonlinearity", '"relu"' if cell.has_activations("Relu") else '"tanh"', '"tanh"'),
        Argument("bias", str("bias_ih_l0" in tensors), "True"),
        Argument("batch_first", str(batch_first), "False"),
        Argument("bidirectional", str(len(cell.backward) == 2), "False"),
    ]
    layer = t.layer(node, f"nn.{node.op}", node.op.lower(), arguments, tensors)

    def in_running_order(steps: str) -> str:
        if not is_backward:
            return steps
        return t.emit(f"reverse_steps({steps}, {lengths})" if lengths else f"{steps}.flip({int(batch_first)})")

    given = ", ".join(filter(None, [in_running_order(x), lengths, _start(t, cell)]))
    call = f"run_padded({layer}, {given})" if lengths else f"{layer}({given})"
    steps, state = t.emit_several(call, ["", "state" if node.op == "LSTM" else "h"])
    steps = in_running_order(steps)
    t.shapes[steps] = [*t.shape_of(x, 3)[:2], cell.size * len(cell.backward)]
    finals = t.emit_several(state, ["h", "c"]) if node.op == "LSTM" else [state]
    return t.swapped(steps, 3) if batch_first else steps, finals


def _lengths(t: Translator, value: Value | None) -> str:
    """The layer takes lengths of any integer type, so a Cast between those is left out."""
    if value is None:
        return ""
    cast = t.match(Op("Cast", "source", others=True), value)
    return t.tensor(cast["source"] if cast and not dtype_of(cast["source"]).is_float else value)


def _start(t: Translator, cell: Cell) -> str:
    """The first state, or nothing for zeros."""
    given = [value and not _is_zero(t, value) and _first_state(t, value) for value in cell.starts]
    if not (known := next(filter(None, given), None)):
        return ""
    return f"({', '.join(each or f'torch.zeros_like({known})' for each in given)})"


def _first_state(t: Translator, value: Value) -> str:
    """cuDNN takes only contiguous states."""
    x = t.tensor(value)
    if x in t.fills:
        t.program.variables[x].role = "start"
    return x if x in t.fills else t.emit(f"{x}.contiguous()", role="start")


def _is_zero(t: Translator, value: Value) -> bool:
    stored = t.stored(value)
    return stored.is_zero if stored else t.fills.get(t.tensor(value)) == 0


def _define_steps(t: Translator, value: Value, steps: str, sizes: list[Size]) -> None:
    """ONNX's result is `[time, directions, batch, size]`, which nearly every model turns into PyTorch's at once."""
    time, batch, directions, size = sizes
    apart = t.emit(f"{steps}.unflatten(2, ({directions}, {size}))")
    t.shapes[steps] = [time, batch, int(directions) * int(size)]
    t.shapes[apart], t.reshapes[apart] = sizes, (steps, 3)
    if t.is_read(value):
        t.bind(value, f"{apart}.transpose(1, 2)")
    for reader in value.readers:
        if reader.op == "Squeeze" and t.stored(reader.input(1)) and t.setting(reader, "axes") == [1]:
            t.bind(reader.output, steps)
        elif reader.op == "Transpose" and reader.attributes.get("perm") == (0, 2, 1, 3):
            t.bind(reader.output, apart)
