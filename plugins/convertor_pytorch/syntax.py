"""Python expressions as syntax trees: how to read, match, change and print them. No tree is changed in place.

In a tree, variables are called v1, v2, ... and members m1, m2, ... Both are placeholders.

A pattern is an expression too. `V` stands for a variable, `M` for a member, `P` for either, and `X` for anything.
`f(X, ...)` allows further arguments, and `X.new_ANY` any attribute that begins with `new_`.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import Any, TypeAlias

Tree: TypeAlias = ast.expr

_WILDCARDS = {"V": "v", "M": "m", "P": "vm"}
_LEFT_FIELDS = {
    ast.Attribute: "value",
    ast.BinOp: "left",
    ast.Call: "func",
    ast.Compare: "left",
    ast.Subscript: "value",
}


def parse(text: str) -> Tree:
    return ast.parse(text, mode="eval").body


def printed(tree: Tree) -> str:
    """The only strings in a tree are our own words, which hold no quotes."""
    return ast.unparse(tree).replace("'", '"').replace("e+", "e")


def tuple_of(names: Iterable[str]) -> Tree:
    """One name stays as it is."""
    items: list[Tree] = [ast.Name(name) for name in names]
    return items[0] if len(items) == 1 else ast.Tuple(items)


def items_of(tree: Tree) -> list[Tree]:
    return tree.elts if isinstance(tree, ast.Tuple) else [tree]


def placeholder(tree: ast.AST, kinds: str = "vm") -> str:
    """The name, if the tree is just a variable (`v`) or a member (`m`)."""
    return tree.id if isinstance(tree, ast.Name) and tree.id[0] in kinds and tree.id[1:].isdigit() else ""


def subtrees(tree: ast.AST, skip: Callable[[ast.AST], object] | None = None) -> Iterator[ast.AST]:
    """The tree and all within it in reading order, without the branches for which `skip` holds."""
    pending = [tree]
    while pending:
        node = pending.pop()
        if skip is None or not skip(node):
            yield node
            for field in _branches(node._fields):
                child = getattr(node, field)
                pending += child[::-1] if type(child) is list else [child] if isinstance(child, ast.AST) else ()


@cache
def _branches(fields: tuple[str, ...]) -> tuple[str, ...]:
    """The fields that may hold expressions, from last to first."""
    return tuple(field for field in reversed(fields) if field not in ("arg", "attr", "ctx", "id", "kind", "op", "ops"))


def placeholders(tree: Tree, kinds: str = "vm", skip: Callable[[ast.AST], object] | None = None) -> list[str]:
    return [name for node in subtrees(tree, skip) if (name := placeholder(node, kinds))]


def beginnings(tree: Tree) -> Iterator[Tree]:
    """For `a.b(c) + d` that is the whole, `a.b(c)`, `a.b` and `a`."""
    yield tree
    if field := _LEFT_FIELDS.get(type(tree)):
        yield from beginnings(getattr(tree, field))


def changed(tree: Any, change: Callable[[Any], ast.AST | None]) -> Any:
    """A copy in which each outermost subtree for which `change` gives something is replaced, in reading order."""
    if isinstance(tree, list):
        return [changed(item, change) for item in tree]
    if not isinstance(tree, ast.expr | ast.keyword):
        return tree
    if (new := change(tree)) is not None:
        return new
    if isinstance(tree, ast.Name | ast.Constant):
        return tree
    return type(tree)(**{field: changed(value, change) for field, value in ast.iter_fields(tree)})


def renamed(tree: Tree, names: Mapping[str, str]) -> Tree:
    return changed(tree, lambda node: ast.Name(names[node.id]) if placeholder(node) in names else None)


def substituted(tree: Tree, name: str, new: Tree) -> Tree:
    return changed(tree, lambda node: new if isinstance(node, ast.Name) and node.id == name else None)


def rewritten(tree: Tree, pattern: str, replacement: str) -> Tree:
    """Replace whatever fits a pattern with one wildcard. In the replacement, `X` is what that stood for."""

    def change(node: ast.AST) -> Tree | None:
        found: list[Tree] = []
        if not _fits(_pattern(pattern), node, found):
            return None
        return substituted(_pattern(replacement), "X", rewritten(found[0], pattern, replacement))

    return changed(tree, change)


def fits(tree: ast.AST, *patterns: str) -> bool:
    return any(_fits(_pattern(pattern), tree, []) for pattern in patterns)


def contains(tree: Tree, *patterns: str) -> bool:
    return any(fits(node, *patterns) for node in subtrees(tree))


def begins_with(tree: Tree, *patterns: str) -> bool:
    return any(fits(node, *patterns) for node in beginnings(tree))


def captures(tree: ast.AST, pattern: str) -> list[str]:
    """The placeholder that each wildcard stands for, or "" for a larger expression. Empty if the tree does not fit."""
    found: list[Tree] = []
    return [placeholder(node) for node in found] if _fits(_pattern(pattern), tree, found) else []


_pattern = cache(parse)


def _fits(pattern: Any, tree: Any, found: list[Tree]) -> bool:
    if isinstance(pattern, ast.Name) and (pattern.id == "X" or pattern.id in _WILDCARDS):
        found.append(tree)
        return isinstance(tree, ast.expr) if pattern.id == "X" else bool(placeholder(tree, _WILDCARDS[pattern.id]))
    if type(pattern) is not type(tree):
        return False
    if isinstance(pattern, list):
        return len(pattern) == len(tree) and all(_fits(a, b, found) for a, b in zip(pattern, tree, strict=True))
    if isinstance(pattern, str) and pattern.endswith("ANY"):
        return tree.startswith(pattern.removesuffix("ANY"))
    if not isinstance(pattern, ast.AST):
        return pattern == tree
    if isinstance(pattern, ast.Call) and pattern.args and getattr(pattern.args[-1], "value", None) is ...:
        first = pattern.args[:-1]
        return _fits(pattern.func, tree.func, found) and _fits(first, tree.args[: len(first)], found)
    fields = (field for field in pattern._fields if field not in ("ctx", "kind"))
    return all(_fits(getattr(pattern, field), getattr(tree, field), found) for field in fields)


class Formula:
    """An expression with Python's arithmetic, for code that computes with numbers and expressions alike."""

    def __init__(self, text: object) -> None:
        self.text = str(text)

    def __str__(self) -> str:
        return self.text

    @staticmethod
    def maximum(left: Formula | int, right: int) -> Formula | int:
        return max(left, right) if isinstance(left, int) else Formula(f"max({left}, {right})")

    @staticmethod
    def _operator(form: str) -> Callable[[Formula, object], Formula]:
        return lambda self, other: Formula(form.format(f"({self})", f"({other})"))

    __add__, __radd__ = _operator("{0} + {1}"), _operator("{1} + {0}")
    __sub__, __rsub__ = _operator("{0} - {1}"), _operator("{1} - {0}")
    __mul__, __rmul__ = _operator("{0} * {1}"), _operator("{1} * {0}")
    __truediv__, __rtruediv__ = _operator("{0} / {1}"), _operator("{1} / {0}")
    __floordiv__, __mod__ = _operator("{0} // {1}"), _operator("{0} % {1}")
