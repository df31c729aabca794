"""What `cntk.logging` tells of a function: its number of weights, a listing, and a drawing."""

from __future__ import annotations

import math
from enum import Enum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import convertor
from convertor.compat.functions import Function, as_composite
from convertor.compat.search import depth_first_search
from convertor.compat.to_graph import model_to_save


class TraceLevel(Enum):
    Error, Warning, Info = range(3)


def log_number_of_parameters(model: Function, trace_level: int = 0) -> None:
    parameters = model.parameters
    total = sum(math.prod(each.shape) for each in parameters)
    print(f"Training {total} parameters in {len(parameters)} parameter tensors.")
    for parameter in parameters if trace_level else ():
        print(f"\t{parameter.shape}")


def plot(root: Function, filename: Any = None) -> str:
    """Returns a line for each function. A file gets convertor's drawing, in which blocks are opened."""
    if filename is not None:
        if Path(filename).suffix.lower() not in (".dot", ".pdf", ".png", ".svg"):
            raise ValueError(f"{filename} does not end in .dot, .pdf, .png or .svg")
        with TemporaryDirectory() as folder:  # A DOT file has its weights beside it, which nobody asked for here.
            convertor.save(model_to_save(as_composite(root)), drawing := Path(folder, Path(filename).name))
            Path(filename).write_bytes(drawing.read_bytes())
    functions = depth_first_search(root, lambda node: isinstance(node, Function))
    lines = [f"{each.op_name}({_operands(each)}) -> {output.uid};\n" for each in functions for output in each.outputs]
    return "\n".join(reversed(lines))


def _operands(function: Function) -> str:
    """A block's constants are left out, though a last one leaves its comma."""
    hidden = {each for each in function.inputs if each.is_constant and function.is_block}
    *others, last = function.inputs
    return "".join(f"{each.uid}, " for each in others if each not in hidden) + ("" if last in hidden else last.uid)
