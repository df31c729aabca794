"""The text of the module."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from convertor_pytorch.helpers import HELPERS
from convertor_pytorch.program import BUFFER, LINE_LENGTH, PARAMETER, Class, Member, Statement, walk
from convertor_pytorch.syntax import Tree, changed, fits, parse, printed, renamed, subtrees

_INDENT = " " * 4
_GAP = "__gap__"
_LOAD = '''
def load():
    """The trained model, in evaluation mode."""
    model = Net()
    model.load_state_dict(load_file(WEIGHTS))
    return model.eval()
'''
_GROUPS = '''
def parameter_groups(model, lr):
    """The parameters for an optimizer, each at its multiple of the learning rate."""
    groups = {}
    for name, parameter in model.named_parameters():
        groups.setdefault(LR_MULTIPLIERS.get(name, 1), []).append(parameter)
    return [{"params": group, "lr": lr * factor} for factor, group in groups.items()]
'''
_SAVE = '''
def save(model, path):
    """Save the weights for `convertor ORIGINAL NEW --weights path`."""
    save_file(model.state_dict(), path, safe_open(WEIGHTS, "pt").metadata())
'''


class _Line(NamedTuple):
    """An expression with the text around it, such as `y = ` or the colon of a loop."""

    before: str
    tree: Tree
    after: str = ""


def module_text(
    classes: Sequence[tuple[Class, Mapping[str, str]]],
    docstring: Sequence[str],
    multipliers: Mapping[str, float],
    *,
    with_save: bool,
) -> str:
    """Each class comes with the names of its variables. The last is the whole network, and gets the `docstring`."""
    constructors = [_constructor(each, is_whole=each is classes[-1][0]) for each, _ in classes]
    trees = [line.tree for lines in constructors for line in lines]
    trees += [statement.value for each, _ in classes for statement in walk(each.body)]
    used = {name for tree in trees for name in _global_names(tree)}
    for name, text in reversed(HELPERS.items()):  # A helper may use earlier ones.
        used.update(_global_names(ast.parse(text)) if name in used else ())
    imports = [f"import {name}" for name in ("itertools", "math") if name in used]
    imports += ["from pathlib import Path", "", *["import torch"] * ("torch" in used)]
    imports += ["import torch.nn.functional as F"] * ("F" in used)
    imports += ["from safetensors import safe_open"] * (with_save or "safe_open" in used)
    imports += [f"from safetensors.torch import load_file{', save_file' * with_save}", "from torch import nn"]
    parts = ["\n".join([*imports, "", 'WEIGHTS = Path(__file__).with_suffix(".safetensors")'])]
    if multipliers:
        entries = "".join(f'{_INDENT}"{key}": {factor:.7g},\n' for key, factor in multipliers.items())
        parts[0] += f"\nLR_MULTIPLIERS = {{\n{entries}}}"
    parts += [text for name, text in HELPERS.items() if name in used]
    for (each, names), constructor in zip(classes, constructors, strict=True):
        parts.append(_class_text(each, names, constructor, docstring if each is classes[-1][0] else ()))
    parts += [_LOAD, *[_GROUPS] * bool(multipliers), *[_SAVE] * with_save]
    return "\n\n\n".join(part.strip("\n") for part in parts) + "\n"


def line_of(statement: Statement) -> str:
    """The statement's first line, unbroken and with its placeholders."""
    return _text(_line(statement, {}))


def _global_names(tree: ast.AST) -> Iterator[str]:
    return (node.id for node in subtrees(tree) if isinstance(node, ast.Name))


def _docstring(lines: Sequence[str]) -> str:
    width, indent = LINE_LENGTH - 8, _INDENT * 2
    if len(lines) == 1 and len(lines[0]) + 6 <= width:
        return f'{indent}"""{lines[0]}"""'
    wrapped = [part for line in lines for part in textwrap.wrap(line, width - 3, subsequent_indent=_INDENT) or [""]]
    return textwrap.indent('"""' + "\n".join(wrapped) + '\n"""', indent)


def _class_text(
    definition: Class, variables: Mapping[str, str], constructor: list[_Line], docstring: Sequence[str]
) -> str:
    names = {**variables, **{key: f"self.{name}" for key, (name, _) in definition.members.items()}}
    lines = [f"class {definition.name}(nn.Module):"]
    if constructor:
        lines += _wrapped(_Line("def ", parse(f"__init__({', '.join(['self', *definition.parameters])})"), ":"), 1)
        lines += [*(part for line in constructor for part in _wrapped(line, 2)), ""]
    lines += _wrapped(
        _Line("def ", renamed(parse(f"forward({', '.join(['self', *definition.inputs])})"), names), ":"), 1
    )
    lines += [_docstring(docstring)] if docstring else []
    return "\n".join([*lines, *_body_lines(definition.body, names, 2)])


def _body_lines(statements: Sequence[Statement], names: Mapping[str, str], level: int) -> Iterator[str]:
    for statement in statements:
        yield from _wrapped(_line(statement, names), level)
        if statement.body is not None:
            yield from _body_lines(statement.body or [Statement((), keyword="pass")], names, level + 1)


def _line(statement: Statement, names: Mapping[str, str]) -> _Line:
    targets = (" = " if statement.is_chained else ", ").join(names.get(name, name) for name in statement.targets)
    value, colon = renamed(statement.value, names) if names else statement.value, ":" * (statement.body is not None)
    if statement.keyword:
        return _Line(statement.keyword + " " * (not fits(value, "()")), value, colon)
    return _Line(f"for {targets} in " if statement.is_loop else f"{targets} = " * bool(targets), value, colon)


def _constructor(definition: Class, *, is_whole: bool) -> list[_Line]:
    if not definition.members and not definition.parameters:
        return []
    lines = [("", "super().__init__()"), *((f"self.{name} = ", name) for name in definition.kept)]
    lines += [line for name, member in definition.members.values() for line in _member_lines(name, member)]
    constants = [f'"{key}"' for name, member in definition.members.values() for key in member.constants(name)]
    if is_whole and constants:
        lines.append(("", f"self.load_state_dict(constants({', '.join(constants)}), strict=False)"))
    return [_Line(target, parse(value)) for target, value in lines]


def _member_lines(name: str, member: Member) -> list[tuple[str, str]]:
    """What each line assigns to, if anything, and its expression."""
    target, frozen = f"self.{name} = ", member.frozen
    if member.constructor == BUFFER:
        return [("", f'self.register_buffer("{name}", {_call("torch.zeros", member)})')]
    if member.constructor == PARAMETER:
        return [(target, f"nn.Parameter({_first_values(member)})")]
    layer = _call(member.constructor, member)
    if frozen and not member.zeroed and not any(tensor.trained for tensor in member.tensors.values()):
        return [(target, f"{layer}.requires_grad_(False)")]
    tensors = [f"nn.init.zeros_(self.{name}.{key})" if key in member.zeroed else f"self.{name}.{key}" for key in frozen]
    return [(target, layer), *(("", f"{tensor}.requires_grad_(False)") for tensor in tensors)]


def _first_values(parameter: Member) -> str:
    """Training from scratch cannot start with a matrix of zeros."""
    if parameter.start or len(parameter.tensors[""].shape) < 2:
        return _call(parameter.start or "torch.rand", parameter)
    return f"nn.init.xavier_uniform_({_call('torch.empty', parameter)})"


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


def _text(line: _Line, *, is_item: bool = False) -> str:
    """A tuple needs no brackets if it is the whole value of a statement."""
    text = printed(line.tree)
    return line.before + (text[1:-1] if isinstance(line.tree, ast.Tuple) and not is_item else text) + line.after


def _wrapped(line: _Line, level: int, *, is_item: bool = False) -> list[str]:
    """A long line is broken at its widest pair of brackets, with an item on each line."""
    indent, text = _INDENT * level, _text(line, is_item=is_item)
    if len(indent + text) <= LINE_LENGTH:
        return [indent + text]
    widest = max(
        _outer_brackets(line.tree), key=lambda each: len(", ".join(map(_item_text, _items(each)))), default=None
    )
    head, tail = _around(line, widest) if widest else ("", "")
    is_assigned = line.before.endswith((" = ", "return "))
    if is_assigned and len(tail) != 1 and len(indent + _INDENT + printed(line.tree)) <= LINE_LENGTH:
        return [f"{indent}{line.before}(", indent + _INDENT + printed(line.tree), f"{indent})"]
    if widest is None:
        return [indent + text]
    items = _items(widest)
    together = indent + _INDENT + ", ".join(map(_item_text, items))
    if len(together) <= LINE_LENGTH and not isinstance(widest, ast.List) and not fits(widest, "nn.Sequential(...)"):
        return [indent + head, together, indent + tail]
    comma = "," * (len(items) > 1 or isinstance(widest, ast.Tuple))
    inner = [part for item in items for part in _wrapped(item._replace(after=comma), level + 1, is_item=True)]
    return [indent + head, *inner, indent + tail]


def _item_text(item: _Line) -> str:
    return _text(item, is_item=True)


def _items(brackets: ast.AST) -> list[_Line]:
    """The arguments of a call, or the elements of a list or tuple."""
    if isinstance(brackets, ast.Call):
        keywords = [_Line(f"{each.arg}=", each.value) for each in brackets.keywords]
        return [*(_Line("", each) for each in brackets.args), *keywords]
    return [_Line("", each) for each in brackets.elts] if isinstance(brackets, ast.List | ast.Tuple) else []


def _outer_brackets(tree: ast.AST) -> Iterator[ast.AST]:
    """The calls, lists and tuples with items that are not within another's brackets, from left to right."""
    if isinstance(tree, ast.Call | ast.Subscript):
        yield from _outer_brackets(tree.func if isinstance(tree, ast.Call) else tree.value)
    elif not isinstance(tree, ast.List | ast.Tuple):
        for child in ast.iter_child_nodes(tree):
            yield from _outer_brackets(child)
    if _items(tree):
        yield tree


def _around(line: _Line, brackets: ast.AST) -> tuple[str, str]:
    """The line's text before the items in the brackets, and after them."""
    gap: list[Tree] = [ast.Name(_GAP)]
    hollow: Tree = ast.List(gap) if isinstance(brackets, ast.List) else ast.Tuple(gap)
    if isinstance(brackets, ast.Call):
        hollow = ast.Call(brackets.func, gap, [])
    head, _, tail = printed(changed(line.tree, lambda node: hollow if node is brackets else None)).partition(_GAP)
    return line.before + head, tail.removeprefix(",") + line.after
