"""What `str` and `repr` give for a function."""

from __future__ import annotations

from typing import TYPE_CHECKING

from convertor.compat.axes import Axis
from convertor.compat.variables import Variable

if TYPE_CHECKING:
    from convertor.compat.functions import Function


def signature(function: Function) -> str:
    root = function.root_function
    has_several = function.is_composite and any(each.is_output for each in root.inputs)
    kind = _named(function.name, "Composite" if has_several else root.op_name)
    arguments = ", ".join(_named(each.name, _type(each)) for each in function.arguments)
    outputs = ", ".join(map(_type, function.outputs))
    return f"{kind}({arguments}) -> {f'Tuple[{outputs}]' if function.outputs[1:] else outputs}"


def outline(function: Function) -> str:
    kind = f"Composite({function.root_function.op_name})" if function.is_composite else function.op_name
    inputs, outputs = (", ".join(map(repr, each)) for each in (function.arguments, function.outputs))
    return f"{kind}: {inputs} -> {outputs}"


def _named(name: str, text: str) -> str:
    return f"{name}: {text}" if name else text


def _type(variable: Variable) -> str:
    text = f"{'Sparse' if variable.is_sparse else ''}Tensor[{','.join(map(str, variable.shape))}]"
    text = text if variable.shape else f"np.{variable.dtype.__name__}"
    for axis in variable.dynamic_axes[1:]:
        text = f"Sequence[{text}]" if axis == Axis.default_dynamic_axis() else f"SequenceOver[{axis.name}][{text}]"
    return text
