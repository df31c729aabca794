"""Joins the one statement per operator into lines that read as formulas."""

from __future__ import annotations

import ast
import re
from collections import Counter
from copy import deepcopy
from itertools import accumulate, pairwise

from convertor_pytorch.loops import GATE_LETTERS
from convertor_pytorch.program import (
    LINE_LENGTH,
    PLACEHOLDER,
    VARIABLE,
    Class,
    Program,
    Statement,
    rename,
    renamed,
)
from convertor_pytorch.variables import name_variables

_ROUNDS = 4
_DEEPEST = 3
_MOST_LAYERS = 2
_LAYER_CALL = re.compile(r"\bm\d+\(")
_ACTIVATED_SUM = re.compile(r"[\w.]+\(.* \+ ")
_KEYWORD = re.compile(r"(?:if|return) |else$|break$|")


def drop_dead_code(body: list[Statement]) -> None:
    """Rules leave behind the statements that they found a shorter way around."""
    reads = Counter(name for statement in body for name in statement.reads)

    def prune(statements: list[Statement]) -> None:
        kept = []
        for statement in reversed(statements):
            own = Counter(statement.reads)
            if statement.targets and all(reads[name] == own[name] * bool(statement.body) for name in statement.changes):
                reads.subtract(own)
                continue
            if statement.body is not None:
                prune(statement.body)
            kept.append(statement)
        statements[:] = reversed(kept)

    prune(body)


def tidied(text: str) -> str:
    """The statement's text without needless brackets and flips."""
    keyword = _KEYWORD.match(text)
    assert keyword is not None
    if not (code := text[keyword.end() :]):
        return text
    tree = ast.parse(code, mode="eval").body
    result = ", ".join(map(ast.unparse, tree.elts)) if isinstance(tree, ast.Tuple) else ast.unparse(tree)
    result = result.replace(".flip(1).flip(1)", "").replace(".flip(1)[:, 0]", "[:, -1]")
    return keyword[0] + re.sub(r"(?<=\d)e\+", "e", result.replace("'", '"'))


def finish(program: Program, function: Class) -> dict[str, str]:
    """Join the function's statements, and return the names of its variables.

    How much fits on a line depends on the names, and they on what was joined, so this takes a few rounds.
    """
    statements, widths = function.body, dict[str, int]()
    for _ in range(_ROUNDS):
        function.body = deepcopy(statements)
        _Inliner(program, function, widths).run(function.body, 8, is_loop=False)
        _share_first_states(function.body)
        names = name_variables(program, function)
        if not (longer := {key: len(name) for key, name in names.items() if len(name) > widths.get(key, 1)}):
            break
        widths |= longer
    for statement in function.body:
        if _is_relu_after_batch_norm(program, statement):
            statement.text = statement.text.replace("F.relu(", "F.relu_(", 1)
    return names


def _is_relu_after_batch_norm(program: Program, statement: Statement) -> bool:
    """There, as in torchvision, ReLU may work in place. That saves up to a sixth of a ResNet's time on a CPU."""
    code = statement.text.removeprefix("return ")
    tree = ast.parse(code, mode="eval").body if code.startswith("F.relu(") and statement.body is None else None
    if not isinstance(tree, ast.Call) or ast.unparse(tree.func) != "F.relu":
        return False
    (x,) = tree.args
    terms = [x.left, x.right] if isinstance(x, ast.BinOp) else [x]
    layers = (program.members.get(ast.unparse(term.func)) for term in terms if isinstance(term, ast.Call))
    return any(layer and layer.kind == "bn" for layer in layers)


class _Inliner:
    def __init__(self, program: Program, function: Class, widths: dict[str, int]) -> None:
        self.program, self.function, self.widths = program, function, widths
        self.reads = Counter(name for each in function.body for name in each.reads)
        self.writes = Counter(name for each in function.body for name in each.writes)
        self.joined: set[Statement] = set()

    def run(self, statements: list[Statement], indent: int, *, is_loop: bool) -> None:
        update = statements[-1] if is_loop and self.writes[next(iter(statements[-1].targets), "")] > 1 else None
        following = set(update.reads) if update else set()
        pending: dict[str, Statement] = {}
        for statement in statements:
            statement.text = tidied(statement.text)
            for name in VARIABLE.findall(statement.text):
                if name in pending and self.join(pending[name], statement, indent, is_loop=is_loop):
                    self.joined.add(pending[name])
            if statement.body is not None:
                self.run(statement.body, indent + 4, is_loop=bool(statement.targets))
            elif len(statement.targets) == 1 and statement.text != "[]":
                (name,) = statement.targets
                if self.reads[name] == self.writes[name] == 1 and name not in following:
                    pending[name] = statement
        statements[:] = [each for each in statements if each not in self.joined]
        if update:
            self.update_in_place(statements, update)

    def join(self, source: Statement, reader: Statement, indent: int, *, is_loop: bool) -> bool:
        (name,) = source.targets
        text = tidied(renamed(reader.text, {name: f"({source.text})"}))
        if reader.text == f"return {name}":
            reader.text = text
            return True
        role = self.program.variables[name].role
        is_gate = is_loop and role in ("activation", *GATE_LETTERS) and _ACTIVATED_SUM.match(source.text)
        if (
            is_gate
            or role == "shortcut"
            or source.text.startswith("step_mask(")
            or not self.keeps_layers_apart(source, reader, text)
        ):
            return False
        depth = max(accumulate((each in "([") - (each in ")]") for each in text))
        if depth > _DEEPEST or indent + self.width(Statement(reader.targets, text, reader.body)) > LINE_LENGTH:
            return False
        reader.text = text
        return True

    def keeps_layers_apart(self, source: Statement, reader: Statement, text: str) -> bool:
        """A line holds one layer with its normalization, activation and dropout."""
        if not _LAYER_CALL.search(source.text):
            return True
        called = _LAYER_CALL.match(source.text)
        is_block = called and self.program.members[called[0][:-1]].children
        if is_block and not re.fullmatch(rf"{source.targets[0]}(\.flip\(1\)|\[.*\])", reader.text):
            return False
        outer = re.search(rf"\b(m\d+)\({source.targets[0]}\b|run_padded", reader.text)
        kind = self.program.members[outer[1]].kind if outer and outer[1] else "rnn" if outer else ""
        follows = kind in ("", "dropout") or (kind in ("bn", "norm") and called)
        # A reshape belongs to the layer that needs it.
        is_reshaped = re.match(rf"{source.targets[0]}\.(?:flatten|reshape|transpose|permute)", reader.text)
        return bool(follows) and not is_reshaped and len(_LAYER_CALL.findall(text)) <= _MOST_LAYERS

    def width(self, statement: Statement) -> int:
        """The length of the line, with the names that its variables had in the last round."""

        def name(match: re.Match[str]) -> str:
            if match[0] in self.function.members:
                return f"self.{self.function.members[match[0]][0]}"
            return "x" * self.widths.get(match[0], 1)

        return len(PLACEHOLDER.sub(name, statement.line))

    def update_in_place(self, body: list[Statement], update: Statement) -> None:
        """Turn `h2 = f(h)` ... `h = h2` into `h = f(h)`, where the old `h` is not read in between."""
        pairs = dict(zip(update.targets, update.text.split(", "), strict=False))
        if not all(map(VARIABLE.fullmatch, pairs.values())) or len(pairs) < len(update.targets):
            return
        body.pop()
        pairs = {state: new for state, new in pairs.items() if state != new}
        for state, new in list(pairs.items()):
            index = next((i for i, each in enumerate(body) if new in each.targets and each.body is None), None)
            later = [name for each in body[(index or 0) + 1 :] for name in each.reads]
            if index is not None and self.writes[new] == 1 and state not in (*later, *pairs.values()):
                rename(body, {new: state})
                del pairs[state]
                pairs = {key: state if value == new else value for key, value in pairs.items()}
        if pairs:
            body.append(Statement(tuple(pairs), ", ".join(pairs.values())))


def _share_first_states(body: list[Statement]) -> None:
    """Turn `h = zeros` and `c = zeros` into `h = c = zeros`."""
    for first, second in reversed(list(pairwise(body))):
        is_simple = first.body is None and second.body is None and len(first.targets) == 1
        if is_simple and first.text == second.text and re.match(r"v\d+\.new_", first.text):
            first.targets, first.separator = (*first.targets, *second.targets), " = "
            body.remove(second)
