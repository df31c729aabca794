"""Normalization layers."""

from __future__ import annotations

import math

import numpy as np

from convertor import ConvertorError, require
from convertor.ir import DType, Node, Value
from convertor_pytorch.program import FROZEN_BATCH_NORM, Argument, literal, one_or_each, tuple_text
from convertor_pytorch.rules.elementwise import float_attribute
from convertor_pytorch.stored import Stored
from convertor_pytorch.translator import Symbol, Translator, rule
from convertor_pytorch.values import dims, dtype_of, rank

_NO_BATCHES = Stored.constant(np.array(0, np.int64))


def _epsilon(node: Node) -> Argument:
    return Argument("eps", float_attribute(node, "epsilon", 1e-5), "1e-05")


def _tensors(t: Translator, node: Node, *names: str) -> dict[str, Stored] | None:
    """The node's inputs after the first, if all are stored and in the element type of that one."""
    given = zip(names, node.operands[1:], strict=False)
    tensors = {name: each for name, value in given if (each := t.stored(value)) and each.dtype is dtype_of(node.output)}
    return tensors if len(tensors) == len(node.operands) - 1 else None


def _stated(node: Node, key: str) -> float:
    try:
        return float(node.metadata.get(key, 0))
    except ValueError:
        raise ConvertorError(f"its metadata {key!r} is not a number") from None


def _batch_norm_layer(t: Translator, node: Node, tensors: dict[str, Stored]) -> str:
    """PyTorch's layer has a momentum for each batch, but CNTK's counts samples, and may be frozen."""
    channels, epsilon = Argument("channels", str(tensors["weight"].size)), _epsilon(node)
    if float(epsilon.text) <= 0:  # PyTorch refuses that. This one is lost in rounding beside any usable variance.
        epsilon = epsilon._replace(text="1e-37")
    tensors = tensors | {"num_batches_tracked": _NO_BATCHES}
    if "convertor.time_constant" not in node.metadata:
        # ONNX's momentum is the weight of the old value, and PyTorch's that of the new one.
        momentum = Argument("momentum", literal(round(1 - float(float_attribute(node, "momentum", 0.9)), 7)), "0.1")
        constructor = f"nn.BatchNorm{max(rank(node.operands[0]) - 2, 1)}d"
        return t.layer(node, constructor, "bn", [channels, epsilon, momentum], tensors)
    samples, prior, seen = (
        _stated(node, f"convertor.{key}") for key in ("time_constant", "blend_constant", "sample_count")
    )
    if (
        samples == prior == math.inf and seen
    ):  # Before its first batch, even a frozen layer takes that one's statistics.
        return t.layer(node, FROZEN_BATCH_NORM, "bn", [channels, epsilon], tensors)
    tensors["running_count"] = t.counter(node.metadata.get("convertor.sample_count_source", ""), seen)
    # As a time constant nears 0, only the latest batch counts.
    average = "None" if samples < 0 else literal(max(samples, 1e-9)).removesuffix(".0")
    arguments = [channels, Argument("samples", average, "")]
    if prior > 0:
        arguments.append(Argument("prior", literal(prior).removesuffix(".0"), ""))
    return t.layer(node, "BlendedBatchNorm" if prior > 0 else "BatchNorm", "bn", [*arguments, epsilon], tensors)


@rule("BatchNormalization")
def batch_normalization(t: Translator, node: Node) -> str | list[Symbol]:
    require(not node.attributes.get("training_mode"), "it is in training mode")
    x, axes, epsilon = t.tensor(node.operands[0]), rank(node.operands[0]), _epsilon(node)
    views = f".view(-1{', 1' * (axes - 2)})"
    scale, bias, mean, variance = map(t.stored, node.operands[1:])
    dtype = dtype_of(node.output)
    # PyTorch's layer takes float32 statistics for an input of half precision, as CNTK's does.
    types = {dtype_of(value) for value in node.operands[1:]}
    if not (
        mean and variance and 2 <= axes <= 5 and types in ({dtype}, {DType.FLOAT32 if dtype.bits == 16 else dtype})
    ):
        factor, addend, centre, spread = (t.tensor(value) + views for value in node.operands[1:])
        deviation = t.emit(f"torch.sqrt({spread}.detach() + {epsilon.text})", role="deviation")
        normalized = t.emit(f"({x} - {centre}.detach()) / {deviation}")
        return t.emit(f"{normalized} * {factor} + {addend}") + f".to({x}.dtype)" * (types != {dtype})
    tensors = {"weight": scale, "bias": bias} if scale and bias else {}
    if not tensors:  # They are shared with another layer, or computed.
        neutral = {"weight": np.ones_like(mean.array()), "bias": np.zeros_like(mean.array())}
        tensors = {name: Stored.constant(array) for name, array in neutral.items()}
    tensors |= {"running_mean": mean, "running_var": variance}
    layer = _batch_norm_layer(t, node, tensors)
    if not (scale and bias):
        normalized, factor, addend = t.emit(f"{layer}({x})", repeatable=False), *map(t.tensor, node.operands[1:3])
        return t.emit(f"{normalized} * {factor}{views} + {addend}{views}") + f".to({x}.dtype)" * (types != {dtype})
    if (pair := _around_steps(t, node)) is None:
        return t.emit(f"{layer}({x})", repeatable=False)
    sequences = t.tensor(pair[0])
    t.bind(pair[1], t.emit(f"{layer}({sequences}.flatten(0, 1)).reshape_as({sequences})", repeatable=False))
    return []


def _around_steps(t: Translator, node: Node) -> tuple[Value, Value] | None:
    """The values before and after, if batch and time are merged just for this node."""
    before, after = node.operands[0].producer, t.only_reader(node.output)
    if before is None or after is None or not before.op == after.op == "Reshape":
        return None
    old, rows, new = (each.shape for each in (before.operands[0], before.output, after.output))
    is_same = old and old == new and None not in old and rows and old[2:] == rows[1:]
    return (before.operands[0], after.output) if is_same else None


@rule("InstanceNormalization")
def instance_normalization(t: Translator, node: Node) -> str:
    x, axes, tensors = t.tensor(node.operands[0]), rank(node.operands[0]) - 2, _tensors(t, node, "weight", "bias")
    if tensors is None or not 1 <= axes <= 3:
        weight, bias = map(t.tensor, node.operands[1:])
        return f"F.instance_norm({x}, weight={weight}, bias={bias}, eps={_epsilon(node).text})"
    arguments = [Argument("channels", str(tensors["weight"].size)), _epsilon(node), Argument("affine", "True", "False")]
    return f"{t.layer(node, f'nn.InstanceNorm{axes}d', 'norm', arguments, tensors)}({x})"


@rule("GroupNormalization")
def group_normalization(t: Translator, node: Node) -> str:
    x, groups, tensors = t.tensor(node.operands[0]), node.attributes["num_groups"], _tensors(t, node, "weight", "bias")
    if tensors is None:
        return f"F.group_norm({x}, {groups}, {', '.join(map(t.tensor, node.operands[1:]))}, {_epsilon(node).text})"
    arguments = [Argument("groups", str(groups)), Argument("channels", str(tensors["weight"].size)), _epsilon(node)]
    return f"{t.layer(node, 'nn.GroupNorm', 'norm', arguments, tensors)}({x})"


@rule("LayerNormalization")
def layer_normalization(t: Translator, node: Node) -> str:
    value, scale, *bias = node.operands
    x, axis, tensors = t.tensor(value), node.attributes.get("axis", -1), _tensors(t, node, "weight", "bias")
    if tensors is None or any(each.shape != dims(value)[axis:] for each in tensors.values()):
        normalized = t.emit(f"F.layer_norm({x}, {x}.shape[{axis}:], eps={_epsilon(node).text})")
        return " + ".join([f"{normalized} * {t.tensor(scale)}", *map(t.tensor, bias)])
    shape = tensors["weight"].shape
    arguments = [Argument("features", one_or_each(shape) if len(shape) == 1 else tuple_text(shape)), _epsilon(node)]
    arguments.append(Argument("bias", str(bool(bias)), "True"))
    return f"{t.layer(node, 'nn.LayerNorm', 'norm', arguments, tensors)}({x})"


@rule("LRN")
def local_response_normalization(t: Translator, node: Node) -> str:
    size, x = node.attributes["size"], t.tensor(node.operands[0])
    alpha, beta, bias = (float_attribute(node, *each) for each in (("alpha", 1e-4), ("beta", 0.75), ("bias", 1)))
    flip = ".flip(1)" * (size % 2 == 0)  # An even window reaches further forward in ONNX, and further back in PyTorch.
    return f"F.local_response_norm({x}{flip}, {size}, {alpha}, {beta}, {bias}){flip}"


@rule("LpNormalization")
def unit_length(t: Translator, node: Node) -> str:
    order, axis = node.attributes.get("p", 2), node.attributes.get("axis", -1)
    return f"F.normalize({t.tensor(node.operands[0])}, {order}, {axis}, eps={literal(np.float32(1e-37))})"


@rule("MeanVarianceNormalization")
def standardize(t: Translator, node: Node) -> str:
    x, axes = t.tensor(node.operands[0]), tuple_text(node.attributes.get("axes", (0, 2, 3)))
    deviation, mean = t.emit_several(f"torch.std_mean({x}, {axes}, correction=0, keepdim=True)", ["deviation", "mean"])
    return f"({x} - {mean}) / ({deviation} + {float_attribute(node, 'epsilon', 1e-9)})"
