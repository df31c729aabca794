"""Operators that work element by element."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from convertor import require
from convertor.ir import DType, Node, Value, downstream
from convertor_pytorch.program import Argument, literal, tuple_text
from convertor_pytorch.rules.formulas import softplus_text
from convertor_pytorch.translator import Switch, Symbol, Translator, rule
from convertor_pytorch.values import dtype_of, least_rank

_SAME_NAME = "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor IsNaN Log Round Sign Sin Sinh Sqrt Tan"
_UNARY = {op: f"torch.{op.lower()}({{x}})" for op in _SAME_NAME.split()} | {
    "BitwiseNot": "~{x}",
    "Not": "~{x}",
    "Reciprocal": "1 / {x}",
}
# Each activation, with the defaults of its attributes.
ACTIVATIONS: dict[str, tuple[str, dict[str, float]]] = {
    "Celu": ("F.celu({x}, {alpha})", {"alpha": 1}),
    "Elu": ("F.elu({x}, {alpha})", {"alpha": 1}),
    "HardSigmoid": ("({alpha} * {x} + {beta}).clamp(0, 1)", {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": ("F.hardswish({x})", {}),
    "LeakyRelu": ("F.leaky_relu({x}, {alpha})", {"alpha": 0.01}),
    "Mish": ("F.mish({x})", {}),
    "Relu": ("F.relu({x})", {}),
    "Selu": ("{gamma} * F.elu({x}, {alpha})", {"alpha": 1.6732632, "gamma": 1.050701}),
    "Sigmoid": ("torch.sigmoid({x})", {}),
    "Softsign": ("F.softsign({x})", {}),
    "Swish": ("{x} * torch.sigmoid({alpha} * {x})", {"alpha": 1}),
    "Tanh": ("torch.tanh({x})", {}),
    "ThresholdedRelu": ("F.threshold({x}, {alpha}, 0.0)", {"alpha": 1}),
}
_BINARY = {
    "Add": "+",
    "Sub": "-",
    "Mul": "*",
    "Div": "/",
    "And": "&",
    "Or": "|",
    "Xor": "^",
    "BitwiseAnd": "&",
    "BitwiseOr": "|",
    "BitwiseXor": "^",
    "Equal": "==",
    "Greater": ">",
    "GreaterOrEqual": ">=",
    "Less": "<",
    "LessOrEqual": "<=",
}
_CASTS = {DType.BOOL: "bool()", DType.INT64: "long()", DType.INT32: "int()"}


def float_attribute(node: Node, name: str, default: float) -> str:
    return literal(np.float32(node.attributes.get(name, default)))


def operands(t: Translator, values: Sequence[Value], others: Sequence[Value] = ()) -> list[str]:
    """The values as Python numbers where that changes no shape. One at least stays a tensor."""
    scalars = [t.scalar(value) for value in values]
    if all(scalars):
        scalars[max(range(len(values)), key=lambda index: least_rank(values[index]))] = None
    tensors = [*others, *(value for value, scalar in zip(values, scalars, strict=True) if not scalar)]
    widest = max(map(least_rank, tensors))
    return [
        scalar if scalar and least_rank(value) <= widest else t.tensor(value)
        for value, scalar in zip(values, scalars, strict=True)
    ]


@rule(*_UNARY)
def unary(t: Translator, node: Node) -> str:
    stored = t.stored(node.operands[0])
    is_stabilizer = node.op == "Exp" and stored is not None and stored.size == 1
    return t.emit(_UNARY[node.op].format(x=t.tensor(node.operands[0])), role="scale" * is_stabilizer)


@rule("Neg")
def negate(t: Translator, node: Node) -> Symbol:
    stored = t.stored(node.operands[0])
    return stored.negated() if stored else f"-{t.tensor(node.operands[0])}"


@rule(*ACTIVATIONS)
def activation(t: Translator, node: Node) -> str:
    form, defaults = ACTIVATIONS[node.op]
    settings = {name: float_attribute(node, name, default) for name, default in defaults.items()}
    return t.emit(form.format(x=t.tensor(node.operands[0]), **settings), role=t.gates.get(node, "activation"))


@rule("Gelu")
def gelu(t: Translator, node: Node) -> str:
    approximation = ', approximate="tanh"' * (node.attributes.get("approximate") == "tanh")
    return t.emit(f"F.gelu({t.tensor(node.operands[0])}{approximation})", role="activation")


@rule("Softplus")
def softplus(t: Translator, node: Node) -> str:
    return softplus_text(t, node.operands[0])


@rule(*_BINARY)
def binary(t: Translator, node: Node) -> str:
    left, right = operands(t, node.operands)
    if node.op == "Add" and right == "(0.0)":
        return left
    if node.op == "Add" and right.startswith("(-") and (number := t.number(node.operands[1])) is not None:
        return f"{left} - {literal(number).removeprefix('-')}"
    if node.op == "Div" and not dtype_of(node.output).is_float:
        return f'torch.div({left}, {right}, rounding_mode="trunc")'
    return t.emit(f"{left} {_BINARY[node.op]} {right}", role="mask" * (dtype_of(node.output) is DType.BOOL))


@rule("Pow", "Mod")
def power_or_remainder(t: Translator, node: Node) -> str:
    left, right = node.operands
    second = t.scalar(right) if least_rank(right) <= least_rank(left) else None
    if node.op == "Pow" and dtype_of(left) is not dtype_of(right):
        x = t.tensor(left)
        return f"{x}.pow({second or t.tensor(right)}).to({x}.dtype)"
    method = "pow" if node.op == "Pow" else "fmod" if node.attributes.get("fmod") else "remainder"
    return f"{t.tensor(left)}.{method}({second or t.tensor(right)})"


@rule("Sum", "Mean")
def total(t: Translator, node: Node) -> str:
    text = reduce(lambda left, right: t.emit(f"{left} + {right}"), operands(t, node.operands))
    return text if node.op == "Sum" else f"({text}) / {len(node.operands)}"


@rule("Max", "Min")
def extreme(t: Translator, node: Node) -> str:
    result, *others = sorted(operands(t, node.operands), key=lambda text: text.startswith("("))
    function, bound = ("maximum", "min") if node.op == "Max" else ("minimum", "max")
    for other in others:
        is_number = other.startswith("(")
        result = t.emit(f"{result}.clamp({bound}={other})" if is_number else f"torch.{function}({result}, {other})")
    return result


@rule("Clip")
def clip(t: Translator, node: Node) -> str:
    given = zip(("min", "max"), node.inputs[1:], strict=False)
    bounds = {name: t.scalar(value) or t.tensor(value) for name, value in given if value}
    x = t.tensor(node.operands[0])
    if len(bounds) == 2 and bounds["min"].startswith("(") == bounds["max"].startswith("("):
        return f"{x}.clamp({bounds['min']}, {bounds['max']})"
    return x + "".join(f".clamp({name}={bound})" for name, bound in bounds.items())


@rule("Where")
def where(t: Translator, node: Node) -> str:
    condition, *choices = node.operands
    if isinstance(t.symbol(condition), Switch) and all(each.shape == node.output.shape for each in choices):
        return "{} if self.training else {}".format(*map(t.tensor, choices))
    return f"torch.where({t.tensor(condition)}, {', '.join(operands(t, choices, [condition]))})"


@rule("PRelu")
def parametric_relu(t: Translator, node: Node) -> str:
    source, axes, slopes = node.operands[0], node.operands[0].rank or 0, t.stored(node.operands[1])
    per_channel = slopes and axes > 1 and slopes.shape == (slopes.size, *[1] * (axes - 2))
    if slopes and slopes.trained and (per_channel or slopes.shape == (1,)) and (flat := slopes.reshaped([slopes.size])):
        count = Argument("num_parameters", str(flat.size))
        return t.emit(f"{t.layer(node, 'nn.PReLU', 'prelu', [count], {'weight': flat})}({t.tensor(source)})")
    x, slope = operands(t, node.operands)
    return t.emit(f"torch.where({x} < 0, {slope} * {x}, {x})", role="activation")


@rule("IsInf")
def is_infinite(t: Translator, node: Node) -> str:
    negative, positive = (node.attributes.get(f"detect_{sign}", 1) for sign in ("negative", "positive"))
    require(negative or positive, "it detects neither infinity")
    function = "isinf" if negative and positive else "isneginf" if negative else "isposinf"
    return f"torch.{function}({t.tensor(node.operands[0])})"


@rule("Cast", "CastLike")
def cast(t: Translator, node: Node) -> Symbol | None:
    source, dtype = node.operands[0], dtype_of(node.output)
    if dtype_of(source) is dtype or isinstance(t.symbol(source), Switch):
        return t.symbol(source)
    x = t.tensor(source)
    compared = source.producer.operands if source.producer and source.producer.op in _BINARY else []
    near = ", ".join(symbol for value in compared if isinstance(symbol := t.symbol(value), str))
    result = t.emit(f"{x}.{_CASTS.get(dtype) or f'to({t.type_text(dtype, near)})'}")
    if source.shape is not None:
        t.shapes[result] = t.shape(source)
    return result


@rule("Identity")
def identity(t: Translator, node: Node) -> Symbol | None:
    if node.metadata.get("convertor.stop_gradient") == "true":
        return f"{t.tensor(node.operands[0])}.detach()"
    part, _, number = node.metadata.get("convertor.repeats", "").partition(" ")
    if part == "counts":
        results = t.emit_several(f"repeat_steps({t.tensor(node.operands[0])})", ["indices", "lengths"])
        variables = {f"indices {number}": results[0], f"lengths {number}": results[1]}
        for value in downstream([node.output]):
            if value.producer and (variable := variables.get(value.producer.metadata.get("convertor.repeats", ""))):
                t.bind(value, variable)
    return t.symbol(node.operands[0])


@rule("Dropout")
def dropout(t: Translator, node: Node) -> str:
    require(not any(t.is_read(value) for value in node.outputs[1:]), "its mask is used")
    (rate,) = t.setting(node, "ratio") or [0.5]
    require(0 <= rate <= 1, f"its ratio is {rate}")
    layer = t.layer(node, "nn.Dropout", "dropout", [Argument("p", literal(np.float32(rate)))], {})
    return t.emit(f"{layer}({t.tensor(node.operands[0])})", repeatable=False)


@rule("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def random(t: Translator, node: Node) -> str:
    sizes = tuple_text(t.shape(node.operands[0]) if node.operands else node.attributes["shape"])
    empty = f"torch.empty({sizes}{t.placement(dtype_of(node.output), sizes)})"
    method, names = ("normal_", ("mean", "scale")) if "Normal" in node.op else ("uniform_", ("low", "high"))
    first, second = float_attribute(node, names[0], 0), float_attribute(node, names[1], 1)
    return t.emit(f"{empty}.{method}({first}, {second})", role="noise", repeatable=False)
