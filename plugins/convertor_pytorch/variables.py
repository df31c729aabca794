"""Names the variables of a function. As in handwritten code, a name is reused once its value is no longer needed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from heapq import heappop, heappush

from convertor_pytorch.names import RESERVED_VARIABLES, joined
from convertor_pytorch.program import Class, Program, Statement, walk
from convertor_pytorch.syntax import beginnings, begins_with, contains, fits, placeholders

_PLAIN = ("x", "y")  # In CNTK, z means the scores.
# When the plain names are all in use, a value is called after the last thing that was done to it.
_RESULTS = {
    "chosen": ["torch.where(...)"],
    "joined": ["torch.cat(...)", "torch.stack(...)"],
    "weights": ["F.softmax(...)"],
    "padded": ["F.pad(...)"],
    "features": ["M(...)", "F.ANY(M(...), ...)", "F.ANY(M(...) + X, ...)"],
    "counts": ["X.cumsum(1)"],
    "scattered": ["X.scatterANY(...)"],
    "ones": ["X.new_ones(...)"],
    "clamped": ["X.clamp(...)"],
    "spread": ["X.expand(...)"],
    "flags": ["X.bool()"],
    "indices": ["X.long()"],
    "part": ["X[X]"],
    "total": ["X + X"],
    "difference": ["X - X"],
    "product": ["X * X", "X @ X", "X / X"],
}
# Roles that are worth less than a name from the model.
_VAGUE = ("", "activation", "part")


def name_variables(program: Program, function: Class) -> dict[str, str]:
    return _Namer(program, function).run()


class _Namer:
    def __init__(self, program: Program, function: Class) -> None:
        self.variables, self.function = program.variables, function
        self.statements = list(walk(function.body))
        self.looped = {inner for each in self.statements if each.targets for inner in walk(each.body or ())}
        self.reads = Counter(name for each in function.body for name in each.reads)
        self.names: dict[str, str] = {}
        self.busy_until: dict[str, float] = {}
        self.numbers: dict[str, tuple[list[tuple[float, int]], list[int]]] = {}
        """For each word, two heaps of the numbers behind it: those in use, by how long, and the others."""
        self.first_use = dict.fromkeys(function.inputs, -1)
        self.last_use: dict[str, float] = dict.fromkeys(function.inputs, 0)
        for index, statement in enumerate(self.statements):
            for name in (*statement.variables, *statement.targets):
                self.first_use.setdefault(name, index)
                self.last_use[name] = index
        for index, statement in enumerate(self.statements):
            if statement.is_loop:
                self.extend_over_loop(index, statement)

    def extend_over_loop(self, index: int, loop: Statement) -> None:
        """What enters a loop is needed again in its next round."""
        end = index + len(list(walk(loop.body or ()))) + 0.5
        for name in (*loop.reads, *loop.writes):
            if self.first_use[name] <= index:
                self.last_use[name] = max(self.last_use[name], end)

    def run(self) -> dict[str, str]:
        for variable in self.function.inputs:
            own = self.variables[variable]
            wanted = joined(own.path, "x") or (own.role if own.role not in _VAGUE else "")
            self.claim(variable, self.free_among(() if wanted else _PLAIN, -1) or self.spelled(wanted or "x", -1), -1)
        for index, statement in enumerate(self.statements):
            for position, variable in enumerate(statement.targets):
                if not self.reads[variable]:
                    self.names[variable] = "_"
                elif variable not in self.names:
                    word = self.own_word(statement, position, index)
                    self.claim(variable, self.spelled(word, index) if word else self.plain(statement, index), index)
        return self.names

    def claim(self, variable: str, name: str, index: int) -> None:
        self.names[variable], self.busy_until[name] = name, max(self.last_use[variable], index + 0.5)

    def free_among(self, names: Sequence[str], index: int) -> str:
        return next((name for name in names if self.busy_until.get(name, -1) <= index), "")

    def spelled(self, word: str, index: int) -> str:
        """The word, or if that is in use, the word with the lowest number that is free."""
        if word in RESERVED_VARIABLES:
            word = "x" if word == "input" else f"{word}_"
        busy, free = self.numbers.setdefault(word, ([], [1]))
        while busy and busy[0][0] <= index:
            heappush(free, heappop(busy)[1])
        while True:
            name = word if free[0] == 1 else f"{word}{'_' * word[-1].isdigit()}{free[0]}"
            if self.free_among([name], index):
                return name
            heappush(busy, (self.busy_until[name], heappop(free)))
            if not free:
                free.append(len(busy) + 1)

    def plain(self, statement: Statement, index: int) -> str:
        operands = [self.names[name] for name in statement.variables if self.names[name] in _PLAIN]
        steps = beginnings(statement.value)
        words = (word for step in steps for word, forms in _RESULTS.items() if fits(step, *forms))
        return self.free_among([*operands, *_PLAIN], index) or self.spelled(next(words, "value"), index)

    def own_word(self, statement: Statement, position: int, index: int) -> str:
        """What the variable's role or the model calls it, if that is worth more than a plain name."""
        variable = statement.targets[position]
        own = self.variables[variable]
        if own.role == "step":
            return self.step_name(statement, position)
        if own.role not in _VAGUE:
            return own.role
        is_looped, is_kept = statement in self.looped, self.last_use[variable] > index + 3
        if own.path and (is_looped or (is_kept and self.function.name == "Net")):
            return joined(own.path[-1:] if is_looped else own.path, "x")
        if own.role != "activation":
            return own.role
        return ("gate" if begins_with(statement.value, "torch.sigmoid") else "candidate") if is_looped else ""

    def step_name(self, loop: Statement, position: int) -> str:
        if not contains(loop.iterables[position], "X.unbind"):
            return "step"
        sequence = placeholders(loop.iterables[position], "v")
        return f"{self.names[sequence[0]]}_t" if sequence else "x_t"
