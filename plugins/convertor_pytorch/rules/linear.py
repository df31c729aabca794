"""Matrix products. One with stored weights is an nn.Linear."""

from __future__ import annotations

import re

from convertor import require
from convertor.ir import Node, Value
from convertor.onnx import traits_of
from convertor_pytorch.program import Argument, factor_of
from convertor_pytorch.rules.elementwise import float_attribute
from convertor_pytorch.stored import Stored
from convertor_pytorch.translator import Symbol, Translator, rule
from convertor_pytorch.values import rank


def added_bias(t: Translator, node: Node, size: int, trailing: int) -> tuple[Stored | None, Value]:
    """The bias that the next node adds, `trailing` axes before the last, and the value that the layer then gives."""
    result, reader = node.output, t.only_reader(node.output)
    if reader is None or reader.op != "Add":
        return None, result
    bias = stored_ahead(t, next(value for value in reader.operands if value is not result))
    fitting = (size, *[1] * trailing)
    if bias is None or bias.size != size or len(bias.shape) > len(result.shape or (0,)):
        return None, result
    if size == 1 and not bias.trained:
        return None, result
    if size > 1 and bias.shape[-len(fitting) :] != fitting:
        return None, result
    return bias.reshaped([size]), reader.output


def stored_ahead(t: Translator, value: Value) -> Stored | None:
    """Like `t.stored`, for a value whose nodes may not have had their turn, if those only reshape it."""
    node, sizes = value.producer, value.fixed_shape
    if t.symbol(value) is not None or node is None or node.metadata.get("convertor.stop_gradient"):
        return t.stored(value)
    if not traits_of(node).keeps_order or sizes is None:
        return None
    source = stored_ahead(t, node.operands[0])
    return source and source.reshaped(sizes)


def _linear(t: Translator, node: Node, x: Value, weight: Stored, bias: Stored | None) -> str:
    outputs, inputs = weight.shape
    arguments = [Argument("in_features", str(inputs)), Argument("out_features", str(outputs))]
    arguments.append(Argument("bias", str(bias is not None), "True"))
    # A matrix that narrows an input and has no bias is most likely a table of words, read by one-hot rows.
    is_table = bias is None and x.producer is None and x in t.graph.inputs and inputs >= 4 * outputs
    layer = t.layer(
        node,
        "nn.Linear",
        "embedding" if is_table and not any(factor_of(weight)) else "fc",
        arguments,
        {"weight": weight} | ({"bias": bias} if bias else {}),
    )
    result = t.emit(f"{layer}({_rows(t, node, x)})")
    if x.shape:
        t.shapes[result] = [*(f"{t.tensor(x)}.shape[{axis}]" for axis in range(rank(x) - 1)), outputs]
    return result


def _rows(t: Translator, node: Node, x: Value) -> str:
    """ONNX Runtime's Gemm takes a vector as one row. `squeeze()` makes one of a batch of 1."""
    return t.emit(f"torch.atleast_2d({t.tensor(x)})") if node.op == "Gemm" and x.shape is None else t.tensor(x)


def _is_matrix(stored: Stored | None) -> bool:
    return stored is not None and len(stored.shape) == 2 and stored.dtype.is_float and stored.size > 0


@rule("MatMul")
def matmul(t: Translator, node: Node) -> str | list[Symbol]:
    x, matrix = node.operands
    weight = t.stored(matrix)
    if weight is None or not _is_matrix(weight):
        return f"{t.tensor(x)} @ {t.tensor(matrix)}"
    bias, result = added_bias(t, node, weight.shape[1], 0)
    t.bind(result, _linear(t, node, x, weight.transposed(), bias))
    return []


@rule("Gemm")
def gemm(t: Translator, node: Node) -> str | list[Symbol]:
    a, b, c = node.operands[0], node.operands[1], node.input(2)
    require(all(each.shape is None or rank(each) == 2 for each in (a, b)), "its inputs are not matrices")
    alpha, beta = (float_attribute(node, name, 1) for name in ("alpha", "beta"))
    weight, transposed = t.stored(b), node.attributes.get("transB")
    if weight and _is_matrix(weight) and alpha == "1.0" and not node.attributes.get("transA"):
        weight = weight if transposed else weight.transposed()
        if c is None:
            bias, result = added_bias(t, node, weight.shape[0], 0)
            t.bind(result, _linear(t, node, a, weight, bias))
            return []
        bias = t.stored(c)
        if bias and beta == "1.0" and bias.size == weight.shape[0] == (bias.shape or (1,))[-1]:
            return _linear(t, node, a, weight, bias.reshaped([bias.size]))
        product = _linear(t, node, a, weight, None)
    else:
        product = (
            f"{_rows(t, node, a)}{'.T' * bool(node.attributes.get('transA'))} @ {t.tensor(b)}{'.T' * bool(transposed)}"
        )
        product = product if alpha == "1.0" else f"{alpha} * ({product})"
    if c is None or beta == "0.0":
        return product
    return f"{product} + {f'{beta} * ' * (beta != '1.0')}{t.tensor(c)}"


@rule("Einsum")
def einsum(t: Translator, node: Node) -> str:
    equation = str(node.attributes["equation"]).replace(" ", "")
    require(re.fullmatch(r"[A-Za-z.,]*(->[A-Za-z.]*)?", equation), "its equation is not valid")
    return f'torch.einsum("{equation}", {", ".join(map(t.tensor, node.operands))})'


@rule("Det")
def determinant(t: Translator, node: Node) -> str:
    require(rank(node.operands[0]) >= 2, "its input is not a matrix")
    return f"torch.linalg.det({t.tensor(node.operands[0])})"
