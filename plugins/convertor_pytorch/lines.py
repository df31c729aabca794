"""Joins the one statement per operator into lines that read as formulas."""

from __future__ import annotations

import ast
from collections import Counter
from itertools import accumulate
from typing import NamedTuple

from convertor_pytorch.loops import GATE_LETTERS
from convertor_pytorch.program import LINE_LENGTH, Class, Program, Statement, rename
from convertor_pytorch.source import line_of
from convertor_pytorch.syntax import (
    Tree,
    beginnings,
    begins_with,
    captures,
    contains,
    fits,
    items_of,
    parse,
    placeholder,
    rewritten,
    substituted,
    subtrees,
    tuple_of,
)
from convertor_pytorch.variables import name_variables

_ROUNDS = 4
_METHOD_INDENT = 8
_DEEPEST = 3
_MOST_LAYERS = 2
_RESHAPES = ("flatten", "reshape", "reshape_as", "transpose", "permute")


def drop_dead_code(body: list[Statement]) -> None:
    """Rules leave behind the statements that they found a shorter way around."""
    reads = Counter(name for statement in body for name in statement.reads)

    def prune(statements: list[Statement]) -> None:
        kept = []
        for statement in reversed(statements):
            own = Counter(statement.reads)
            inner = own if statement.body else Counter[str]()  # A loop that only feeds itself is dead too.
            if statement.targets and all(reads[name] == inner[name] for name in statement.changes):
                reads.subtract(own)
                continue
            if statement.body is not None:
                prune(statement.body)
            kept.append(statement)
        statements[:] = reversed(kept)

    prune(body)


def finish(program: Program, function: Class) -> dict[str, str]:
    """Join the function's statements, and return the names of its variables.

    How much fits on a line depends on the names, and they on what was joined, so this takes a few rounds.
    """
    statements, inliner = function.body, _Inliner(program, function)
    for _ in range(_ROUNDS):
        function.body = [each.copy() for each in statements]
        inliner.run(function.body, _METHOD_INDENT, is_loop=False)
        function.body = _with_shared_starts(function.body)
        names = name_variables(program, function)
        if not (longer := {key: len(name) for key, name in names.items() if len(name) > inliner.widths.get(key, 1)}):
            break
        inliner.widths |= longer
    for statement in function.body:
        if isinstance(call := statement.value, ast.Call) and _is_relu_after_batch_norm(program, call):
            statement.value = ast.Call(parse("F.relu_"), call.args, [])
    return names


def _is_relu_after_batch_norm(program: Program, tree: Tree) -> bool:
    """There, as in torchvision, ReLU may work in place. That saves up to a sixth of a ResNet's time on a CPU."""
    forms = ("F.relu(M(...))", "F.relu(M(...) + X)", "F.relu(X + M(...))")
    called = [name for form in forms for name in captures(tree, form)]
    return any(name in program.members and program.members[name].kind == "bn" for name in called)


class _Line(NamedTuple):
    """A statement with another one put into it. `width` is that of its line without the names."""

    statement: Statement
    width: int


class _Inliner:
    def __init__(self, program: Program, function: Class) -> None:
        self.program = program
        self.widths = {key: len(f"self.{name}") for key, (name, _) in function.members.items()}
        """The length of the longest name that each placeholder has had."""
        self.lines: dict[tuple[Tree, Tree], _Line | None] = {}
        """What each pair of values gave, since the next round tries nearly the same."""
        self.reads = Counter(name for each in function.body for name in each.reads)
        self.writes = Counter(name for each in function.body for name in each.writes)
        self.joined: set[Statement] = set()

    def run(self, statements: list[Statement], indent: int, *, is_loop: bool) -> None:
        update = statements[-1] if is_loop and self.writes[next(iter(statements[-1].targets), "")] > 1 else None
        following = set(update.reads) if update else set()
        pending: dict[str, Statement] = {}
        for statement in statements:
            for name in statement.variables:
                if name in pending and self.join(pending[name], statement, indent, is_loop=is_loop):
                    self.joined.add(pending[name])
            if statement.body is not None:
                self.run(statement.body, indent + 4, is_loop=statement.is_loop)
            elif len(statement.targets) == 1 and not statement.is_empty_list:
                (name,) = statement.targets
                if self.reads[name] == self.writes[name] == 1 and name not in following:
                    pending[name] = statement
        statements[:] = [each for each in statements if each not in self.joined]
        if update:
            self.update_in_place(statements, update)

    def join(self, source: Statement, reader: Statement, indent: int, *, is_loop: bool) -> bool:
        if reader.keyword == "return" and placeholder(reader.value):
            reader.take_value(source)
            return True
        if (key := (source.value, reader.value)) not in self.lines:
            self.lines[key] = self.line(source, reader, is_loop=is_loop)
        if (line := self.lines[key]) is None:
            return False
        names = sum(self.widths.get(name, 1) for name in (*reader.targets, *line.statement.operands))
        if indent + line.width + names > LINE_LENGTH:
            return False
        reader.take_value(line.statement)
        return True

    def line(self, source: Statement, reader: Statement, *, is_loop: bool) -> _Line | None:
        """None if the two read better apart."""
        (name,) = source.targets
        role = self.program.variables[name].role
        is_gate = is_loop and role in ("activation", *GATE_LETTERS) and _is_activated_sum(source.value)
        is_too_long = len(reader.operands) > LINE_LENGTH
        is_result = reader.keyword == "return" and self.program.variables[name].is_result
        if is_gate or is_too_long or is_result or role == "shortcut" or fits(source.value, "step_mask(...)"):
            return None
        value = substituted(reader.value, name, source.value)
        if fits(source.value, "X.flip(1)"):
            value = rewritten(rewritten(value, "X.flip(1).flip(1)", "X"), "X.flip(1)[:, 0]", "X[:, -1]")
        joined = Statement(reader.targets, value, reader.body, reader.keyword)
        if not self.keeps_layers_apart(source, reader, joined):
            return None
        text = line_of(joined)
        depth = max(accumulate((each in "([") - (each in ")]") for each in text))
        names = sum(map(len, (*joined.targets, *joined.operands)))
        return _Line(joined, len(text) - names) if depth <= _DEEPEST else None

    def keeps_layers_apart(self, source: Statement, reader: Statement, joined: Statement) -> bool:
        """A line holds one layer with its normalization, activation and dropout."""
        if not _layer_calls(source):
            return True
        (name,), members = source.targets, self.program.members
        called = [layer for each in beginnings(source.value) for layer in captures(each, "M(...)")]
        is_only_indexed = not reader.keyword and fits(reader.value, f"{name}.flip(1)", f"{name}[X]")
        if called and members[called[0]].children and not is_only_indexed:
            return False
        outer = _layer_around(reader.value, name)
        kind = members[outer].kind if outer else "rnn" if begins_with(reader.value, "run_padded") else ""
        follows = kind in ("", "dropout") or (kind in ("bn", "norm") and called)
        # A reshape belongs to the layer that needs it.
        is_reshaped = not reader.keyword and any(
            isinstance(each, ast.Attribute) and each.attr in _RESHAPES and placeholder(each.value) == name
            for each in beginnings(reader.value)
        )
        return bool(follows) and not is_reshaped and _layer_calls(joined) <= _MOST_LAYERS

    def update_in_place(self, body: list[Statement], update: Statement) -> None:
        """Turn `h2 = f(h)` ... `h = h2` into `h = f(h)`, where the old `h` is not read in between."""
        values = [placeholder(item, "v") for item in items_of(update.value)]
        if not all(values) or len(values) < len(update.targets):
            return
        body.pop()
        pairs = {state: new for state, new in zip(update.targets, values, strict=True) if state != new}
        for state, new in list(pairs.items()):
            index = next((i for i, each in enumerate(body) if new in each.targets and each.body is None), None)
            later = [name for each in body[(index or 0) + 1 :] for name in each.reads]
            if index is not None and self.writes[new] == 1 and state not in (*later, *pairs.values()):
                rename(body, {new: state})
                del pairs[state]
                pairs = {key: state if value == new else value for key, value in pairs.items()}
        if pairs:
            body.append(Statement(pairs, tuple_of(pairs.values())))


def _layer_calls(statement: Statement) -> int:
    calls = (each for each in subtrees(statement.value) if isinstance(each, ast.Call))
    return sum(bool(placeholder(call.func, "m")) for call in calls)


def _is_activated_sum(tree: Tree) -> bool:
    return begins_with(tree, "F.ANY(...)", "torch.ANY(...)", "self.ANY(...)") and contains(tree, "X + X")


def _layer_around(tree: Tree, name: str) -> str:
    """The member that is called with the variable, or with an expression that begins with it."""
    calls = (
        each for each in subtrees(tree) if isinstance(each, ast.Call) and each.args and placeholder(each.func, "m")
    )
    return next((placeholder(call.func) for call in calls if name in map(placeholder, beginnings(call.args[0]))), "")


def _with_shared_starts(body: list[Statement]) -> list[Statement]:
    """Turn `h = zeros` and `c = zeros` into `h = c = zeros`."""
    result = body[:1]
    for statement in body[1:]:
        last = result[-1]
        is_start = len(statement.targets) == 1 and last.targets and fits(statement.value, "V.new_ANY(...)")
        if is_start and ast.dump(last.value) == ast.dump(statement.value):
            last.targets, last.is_chained = (*last.targets, *statement.targets), True
        else:
            result.append(statement)
    return result
