"""The text of the module."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from convertor_pytorch.helpers import HELPERS
from convertor_pytorch.program import BUFFER, LINE_LENGTH, PARAMETER, Class, Member, Statement, renamed

_INDENT = " " * 4
_DOCSTRING = '"""..."""'
_LOAD = '''
def load():
    """The trained model, in evaluation mode."""
    model = Net()
    model.load_state_dict(load_file(WEIGHTS))
    return model.eval()
'''
_SAVE = '''
def save(model, path):
    """Save the weights for `convertor ORIGINAL NEW --weights path`."""
    save_file(model.state_dict(), path, safe_open(WEIGHTS, "pt").metadata())
'''


def module_text(classes: Sequence[str], docstring: Sequence[str], *, with_save: bool) -> str:
    """`docstring` goes into the last class's `forward`, after all other text has been looked through."""
    code = "\n".join(classes)
    code += " BatchNorm(" * _mentions(code, "BlendedBatchNorm(")
    helpers = [text for name, text in HELPERS.items() if _mentions(code, f"{name}(")]
    code += "".join(helpers)
    imports = [f"import {name}" for name in ("itertools", "math") if _mentions(code, f"{name}.")]
    imports += ["from pathlib import Path", "", *["import torch"] * _mentions(code, "torch.")]
    imports += ["import torch.nn.functional as F"] * _mentions(code, "F.")
    imports += ["from safetensors import safe_open"] * (with_save or _mentions(code, "safe_open("))
    imports += [f"from safetensors.torch import load_file{', save_file' * with_save}", "from torch import nn"]
    head = "\n".join([*imports, "", 'WEIGHTS = Path(__file__).with_suffix(".safetensors")'])
    before, _, after = classes[-1].partition(_DOCSTRING)
    parts = [head, *helpers, *classes[:-1], before + _docstring(docstring) + after, _LOAD, *[_SAVE] * with_save]
    return "\n\n\n".join(part.strip("\n") for part in parts) + "\n"


def _docstring(lines: Sequence[str]) -> str:
    width, indent = LINE_LENGTH - 8, _INDENT * 2
    if len(lines) == 1 and len(lines[0]) + 6 <= width:
        return f'"""{lines[0]}"""'
    wrapped = [part for line in lines for part in textwrap.wrap(line, width - 3, subsequent_indent=_INDENT) or [""]]
    return textwrap.indent('"""' + "\n".join(wrapped) + '\n"""', indent).lstrip()


def _mentions(code: str, start: str) -> bool:
    return re.search(rf"(?<![\w.]){re.escape(start)}", code) is not None


def class_text(definition: Class, variables: Mapping[str, str], *, documented: bool) -> str:
    names = {**variables, **{key: f"self.{name}" for key, (name, _) in definition.members.items()}}
    lines = [f"class {definition.name}(nn.Module):"]
    if definition.members or definition.parameters:
        lines += _wrapped(f"def __init__({', '.join(['self', *definition.parameters])}):", 1)
        constructor = ["super().__init__()", *(f"self.{name} = {name}" for name in definition.kept)]
        constructor += [line for name, member in definition.members.values() for line in _member_lines(name, member)]
        constants = [f'"{key}"' for name, member in definition.members.values() for key in member.constants(name)]
        if documented and constants:
            constructor.append(f"self.load_state_dict(constants({', '.join(constants)}), strict=False)")
        lines += [*(part for line in constructor for part in _wrapped(line, 2)), ""]
    lines += _wrapped(renamed(f"def forward({', '.join(['self', *definition.inputs])}):", names), 1)
    lines += [_INDENT * 2 + _DOCSTRING] * documented
    return "\n".join([*lines, *_body_lines(definition.body, names, 2)])


def _body_lines(statements: Sequence[Statement], names: Mapping[str, str], level: int) -> Iterator[str]:
    for statement in statements:
        yield from _wrapped(renamed(statement.line, names), level)
        if statement.body is not None:
            yield from _body_lines(statement.body or [Statement((), "pass")], names, level + 1)


def _member_lines(name: str, member: Member) -> list[str]:
    if member.constructor == BUFFER:
        return [f'self.register_buffer("{name}", {_call("torch.zeros", member)})']
    if member.constructor == PARAMETER:
        is_matrix = len(member.tensors[""].shape) > 1
        start = _call(member.start or ("torch.empty" if is_matrix else "torch.rand"), member)
        start = f"nn.init.xavier_uniform_({start})" if is_matrix and not member.start else start
        return [f"self.{name} = nn.Parameter({start})"]
    line, frozen = f"self.{name} = {_call(member.constructor, member)}", member.frozen
    if frozen and not member.zeroed and not any(tensor.trained for tensor in member.tensors.values()):
        return [f"{line}.requires_grad_(False)"]
    tensors = [f"nn.init.zeros_(self.{name}.{key})" if key in member.zeroed else f"self.{name}.{key}" for key in frozen]
    return [line, *(f"{tensor}.requires_grad_(False)" for tensor in tensors)]


def _call(function: str, member: Member) -> str:
    arguments = [
        each.text if each.default is None else f"{each.name}={each.text}"
        for each in member.arguments
        if each.text != each.default
    ]
    if function == "nn.Sequential":
        for call, run in groupby(_call(child.constructor, child) for child in member.children.values()):
            repeats = len(list(run))
            arguments += [call] * repeats if repeats < 3 else [f"*[{call} for _ in range({repeats})]"]
    return f"{function}({', '.join(arguments)})"


def _wrapped(line: str, level: int) -> list[str]:
    """A long line is broken at its widest pair of brackets, with an item on each line."""
    indent = _INDENT * level
    pairs = _outer_brackets(line) if len(indent + line) > LINE_LENGTH else []
    if not pairs:
        return [indent + line]
    start, commas, end = max(pairs, key=lambda pair: pair[2] - pair[0])
    parts = re.fullmatch(r"(return |[\w, ]+ = )(.*)", line)
    if parts and end < len(line) - 1 and len(indent + _INDENT + parts[2]) <= LINE_LENGTH:
        return [f"{indent}{parts[1]}(", indent + _INDENT + parts[2], f"{indent})"]
    items = [line[a + 1 : b].strip() for a, b in zip([start, *commas], [*commas, end], strict=True)]
    items = [item for item in items if item]
    together = indent + _INDENT + ", ".join(items)
    if len(together) <= LINE_LENGTH and line[start] == "(" and "nn.Sequential" not in line:
        return [indent + line[: start + 1], together, indent + line[end:]]
    comma = "," * bool(commas)
    inner = [part for item in items for part in _wrapped(item + comma, level + 1)]
    return [indent + line[: start + 1], *inner, indent + line[end:]]


def _outer_brackets(line: str) -> list[tuple[int, list[int], int]]:
    """The positions of each outermost pair of brackets that is not empty, and of the commas directly inside it."""
    pairs, depth, start, commas = [], 0, 0, list[int]()
    for index, character in enumerate(re.sub(r'"[^"]*"', lambda string: "s" * len(string[0]), line)):
        depth += (character in "([") - (character in ")]")
        if character in "([" and depth == 1:
            start, commas = index, []
        elif character == "," and depth == 1:
            commas.append(index)
        elif character in ")]" and depth == 0 and index > start + 1:
            pairs.append((start, commas, index))
    return pairs
