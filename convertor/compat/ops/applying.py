"""Makes a function from an operator of the graph, or from a formula of several."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from convertor.compat.functions import Function, new_function, variable_of, with_outputs
from convertor.compat.primitives import api_name
from convertor.compat.to_graph import Operation
from convertor.compat.variables import Constant, Variable

# Of CNTK's operators, those with one operand make a float64 array float32, and those with several do not. Except:
_KEEP_FLOAT64, _LOSE_FLOAT64 = ("Floor",), ("Select", "Splice")


def primitive(op: str, operands: Sequence[Any], name: str, **attributes: Any) -> Function:
    return _applied(api_name(op), Operation(op, attributes), operands, [name])


def formula(op_name: str, operands: Sequence[Any], name: str, build: Callable[..., Any], *further: str) -> Function:
    """`build(builder, *values)` runs whenever the operands' types are known. `further` end the other outputs' names."""
    names = [name, *(name and name + each for each in further)]
    return _applied(op_name, Operation(op_name, formula=build), operands, names)


def _applied(op_name: str, operation: Operation, operands: Sequence[Any], names: list[str]) -> Function:
    function = new_function(op_name, names[0], operation=operation, operands=_variables(operands, op_name))
    return with_outputs(function, names)


def _variables(operands: Sequence[Any], op_name: str) -> list[Variable]:
    """Arrays take the element type of the variables beside them. Alone, the operator decides."""
    symbolic = [isinstance(each, Variable | Function) for each in operands]
    dtypes = [each.dtype for each, flag in zip(operands, symbolic, strict=True) if flag and each.dtype]
    if not dtypes and (op_name in _KEEP_FLOAT64 if len(operands) == 1 else op_name not in _LOSE_FLOAT64):
        dtypes = [np.float64 for each in operands if isinstance(each, np.ndarray) and each.dtype == np.float64]
    dtype = dtypes[0] if dtypes else np.float32
    return [
        variable_of(each if flag or each is None else Constant(each, dtype=dtype))
        for each, flag in zip(operands, symbolic, strict=True)
    ]
