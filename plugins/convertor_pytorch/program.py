"""The module while it is being written.

Its code is syntax trees with placeholders for variables and members. Names from the model enter only at the very end,
as checked identifiers, so none of them can become code.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from convertor_pytorch.stored import Stored
from convertor_pytorch.syntax import Tree, captures, fits, parse, placeholders, renamed

PARAMETER, BUFFER = "nn.Parameter", "buffer"
FROZEN_BATCH_NORM = "FrozenBatchNorm"
COUNTERS = ("num_batches_tracked", "running_count")
STATISTICS = ("running_mean", "running_var", *COUNTERS)
LINE_LENGTH = 88

Path = tuple[str, ...]
"""A name from the model, cut into identifiers: ("encoder", "conv1")."""


class Statement:
    """`targets = value`, or `value` alone. With a `body` and targets it is `for targets in value:`.

    A statement with a `keyword` is a `return`, an `if`, an `else` or a `break`. The last two have no value.
    """

    def __init__(
        self, targets: Iterable[str], value: Tree | str = "()", body: list[Statement] | None = None, keyword: str = ""
    ) -> None:
        self.targets, self.body, self.keyword = tuple(targets), body, keyword
        self.value = parse(value) if isinstance(value, str) else value
        self.is_chained = False
        """Whether each target gets the whole value, as in `h = c = zeros`."""

    @property
    def value(self) -> Tree:
        return self._value

    @value.setter
    def value(self, tree: Tree) -> None:
        self._value, self.operands = tree, placeholders(tree)

    def copy(self) -> Statement:
        result = copy(self)
        result.body = self.body and [each.copy() for each in self.body]
        return result

    def take_value(self, other: Statement) -> None:
        self._value, self.operands = other.value, other.operands

    @property
    def is_loop(self) -> bool:
        return self.body is not None and bool(self.targets)

    @property
    def is_empty_list(self) -> bool:
        return isinstance(self.value, ast.List) and not self.value.elts

    @property
    def variables(self) -> list[str]:
        """The variables that it reads in its own line."""
        return [name for name in self.operands if name[0] == "v"]

    @property
    def reads(self) -> list[str]:
        return [name for each in walk([self]) for name in each.variables]

    @property
    def writes(self) -> list[str]:
        return [name for each in walk([self]) for name in each.targets]

    @property
    def changes(self) -> list[str]:
        """The variables that it writes, and the lists that it appends to."""
        calls = (each.value for each in walk([self]) if not each.targets)
        return [*self.writes, *(name for call in calls for name in captures(call, "V.append(X)")[:1])]

    @property
    def members(self) -> list[str]:
        return [name for each in walk([self]) for name in each.operands if name[0] == "m"]

    @property
    def iterables(self) -> list[Tree]:
        """What each target of a loop runs through."""
        return self.value.args if isinstance(self.value, ast.Call) and fits(self.value, "zip(...)") else [self.value]

    @property
    def sequences(self) -> dict[str, str]:
        """For the targets of a loop, the variable that each comes from."""
        pairs = zip(self.targets, self.iterables, strict=True)
        return {item: name for item, iterable in pairs for name in placeholders(iterable, "v")[:1]}


@dataclass
class Variable:
    """`path` is the model's name for the value, and `role` a word to use if it has none.

    `is_result` marks one of several outputs, which keeps its name and a line of its own.
    """

    path: Path = ()
    role: str = ""
    is_result: bool = False


class Argument(NamedTuple):
    """An argument of a constructor. One with a `default` is passed by keyword, or left out."""

    name: str
    text: str
    default: str | None = None


@dataclass(eq=False)
class Member:
    """A layer, parameter or buffer, or an instance of one of our own classes, which has `children`.

    `tensors` are its entries in the state dict. `kind` is a word to call it by if its `path` is empty. `start` is the
    function that gives a parameter its first values.
    """

    constructor: str
    kind: str
    arguments: list[Argument]
    tensors: dict[str, Stored] = field(default_factory=dict)
    path: Path = ()
    children: dict[str, Member] = field(default_factory=dict)
    start: str = ""

    @property
    def is_layer(self) -> bool:
        return self.constructor not in (PARAMETER, BUFFER)

    @property
    def factor(self) -> tuple[str, str]:
        """For a layer that holds an SVD factor, the name of the whole matrix, and "v" or "u"."""
        weight = self.tensors.get("weight")
        return factor_of(weight) if weight else ("", "")

    @property
    def frozen(self) -> list[str]:
        """The parameters that are not trained. A layer's statistics are buffers, so they are not among them."""
        return [name for name, tensor in self.tensors.items() if not tensor.trained and name not in STATISTICS]

    @property
    def zeroed(self) -> list[str]:
        """The frozen parameters that the constructor sets to zero, as a recurrent layer's second bias."""
        return [name for name in self.frozen if name.startswith("bias_hh") and self.tensors[name].is_zero]

    def constants(self, name: str) -> Iterator[str]:
        """The keys of the tensors that training never changes, and that the constructor does not get right."""
        if self.constructor == BUFFER:
            if not self.tensors[""].is_zero:
                yield name
        else:
            statistics = ("running_mean", "running_var") if self.constructor == FROZEN_BATCH_NORM else ()
            yield from (f"{name}.{key}" for key in (*self.frozen, *statistics) if key not in self.zeroed)
        for key, child in self.children.items():
            yield from child.constants(f"{name}.{key}")

    def state(self, name: str) -> Iterator[tuple[str, Stored]]:
        yield from ((f"{name}.{key}" if key else name, tensor) for key, tensor in self.tensors.items())
        for key, child in self.children.items():
            yield from child.state(f"{name}.{key}")


@dataclass(eq=False)
class Class:
    """A subclass of nn.Module. `body` is its `forward`, whose last statement returns.

    `members` gives the placeholder and the attribute's name of each member. `kept` are the constructor's
    `parameters` that `forward` reads.
    """

    name: str
    inputs: list[str]
    body: list[Statement]
    members: dict[str, tuple[str, Member]] = field(default_factory=dict)
    parameters: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)


@dataclass
class Program:
    variables: dict[str, Variable] = field(default_factory=dict)
    members: dict[str, Member] = field(default_factory=dict)

    def new_variable(self, path: Path = (), role: str = "") -> str:
        name = f"v{len(self.variables) + 1}"
        self.variables[name] = Variable(path, role)
        return name

    def new_member(self, member: Member) -> str:
        name = f"m{len(self.members) + 1}"
        self.members[name] = member
        return name


def factor_of(weight: Stored) -> tuple[str, str]:
    matrix, _, letter = (weight.origins[0].name if len(weight.origins) == 1 else "").rpartition("-")
    return (matrix, letter.lower()) if matrix and letter in ("V", "U") else ("", "")


def walk(statements: Iterable[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        yield from walk(statement.body or ())


def rename(statements: Iterable[Statement], names: Mapping[str, str]) -> None:
    for each in walk(statements):
        each.targets = tuple(names.get(name, name) for name in each.targets)
        if any(name in names for name in each.operands):
            each.value = renamed(each.value, names)


def literal(number: Any) -> str:
    """The shortest text that gives this number in its own precision."""
    if isinstance(number, bool | np.bool_):
        return str(bool(number))
    if isinstance(number, int | np.integer):
        return str(int(number))
    value = float(number)
    if isinstance(number, np.float32) and abs(number) != np.finfo(np.float32).max:  # That one would round up too far.
        value = float(str(number))
    if math.isfinite(value):
        return repr(value)
    return "torch.nan" if math.isnan(value) else "-torch.inf" if value < 0 else "torch.inf"


def tuple_text(items: Iterable[object]) -> str:
    texts = [str(item) for item in items]
    return f"({', '.join(texts)}{',' * (len(texts) == 1)})"


def one_or_each(numbers: Iterable[int]) -> str:
    """A kernel size, stride or padding as PyTorch's layers take it."""
    numbers = list(numbers)
    return str(numbers[0]) if len(set(numbers)) == 1 else tuple_text(numbers)
