"""Names the variables of a function. As in handwritten code, a name is reused once its value is no longer needed."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, count

from convertor_pytorch.names import RESERVED_VARIABLES, joined
from convertor_pytorch.program import VARIABLE, Class, Program, Statement, walk

_PLAIN = ("x", "y", "z")
# When the plain names are all in use, a value is called after the last thing that was done to it.
_RESULTS = {
    r"torch\.where\(": "chosen",
    r"torch\.(?:cat|stack)\(": "joined",
    r"F\.softmax\(": "weights",
    r"F\.pad\(": "padded",
    r"(?:F\.\w+\()?m\d+\(": "features",
    r".*\.cumsum\(1\)$": "counts",
    r".*\.scatter": "scattered",
    r"v\d+\.new_ones": "ones",
    r".*\.clamp\([^(]*\)$": "clamped",
    r".*\.expand\(": "spread",
    r".*\.bool\(\)$": "flags",
    r".*\.long\(\)$": "indices",
    r".*\]$": "part",
    r".* [+-] ": "total",
    r".* [*@/] ": "product",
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
        self.last_use: dict[str, float] = {}
        for index, statement in enumerate(self.statements):
            self.last_use |= dict.fromkeys([*VARIABLE.findall(statement.text), *statement.targets], index)
        for index, statement in enumerate(self.statements):
            if statement.body is not None and statement.targets:
                self.extend_over_loop(index, statement)

    def extend_over_loop(self, index: int, loop: Statement) -> None:
        """What enters a loop is needed again in its next round."""
        end = index + len(list(walk(loop.body or ()))) + 0.5
        earlier = {*self.function.inputs, *(name for each in self.statements[: index + 1] for name in each.targets)}
        for name in earlier.intersection([*loop.reads, *loop.writes]):
            self.last_use[name] = max(self.last_use[name], end)

    def run(self) -> dict[str, str]:
        for variable in self.function.inputs:
            own = self.variables[variable]
            wanted = joined(own.path, "x") or (own.role if own.role not in _VAGUE else "")
            self.last_use.setdefault(variable, 0)
            self.claim(variable, _spellings(wanted) if wanted else _plain_names(), -1)
        for index, statement in enumerate(self.statements):
            for position, variable in enumerate(statement.targets):
                if not self.reads[variable]:
                    self.names[variable] = "_"
                elif variable not in self.names:
                    self.claim(variable, self.candidates(statement, position, index), index)
        return self.names

    def claim(self, variable: str, candidates: Iterable[str], index: int) -> None:
        name = next(each for each in candidates if self.busy_until.get(each, -1) <= index)
        self.names[variable], self.busy_until[name] = name, max(self.last_use[variable], index + 0.5)

    def candidates(self, statement: Statement, position: int, index: int) -> Iterator[str]:
        variable = statement.targets[position]
        own, operands = self.variables[variable], [self.names[name] for name in VARIABLE.findall(statement.text)]
        if own.role == "step":
            return _spellings(self.step_name(statement, position))
        if own.role not in _VAGUE:
            return _spellings(own.role)
        is_looped, is_kept = statement in self.looped, self.last_use[variable] > index + 3
        if own.path and (is_looped or (is_kept and self.function.name == "Net")):
            return _spellings(joined(own.path[-1:] if is_looped else own.path, "x"))
        if own.role and own.role != "activation":
            return _spellings(own.role)
        if own.role and is_looped:
            return _spellings("gate" if statement.text.startswith("torch.sigmoid") else "candidate")
        result = next((word for form, word in _RESULTS.items() if re.match(form, statement.text)), "value")
        return chain([name for name in operands if name in _PLAIN], _PLAIN, _spellings(result))

    def step_name(self, loop: Statement, position: int) -> str:
        sources = re.findall(r"(?:(m\d+)\()?(v\d+)[^,]*?\.unbind", loop.text)
        if len(sources) != len(loop.targets):
            return "step" if len(loop.targets) == 1 and "unbind" not in loop.text else "x_t"
        return f"{self.names[sources[position][1]]}_t"


def _spellings(wanted: str) -> Iterator[str]:
    if wanted in RESERVED_VARIABLES:
        wanted = "x" if wanted == "input" else f"{wanted}_"
    yield wanted
    yield from (f"{wanted}{'_' * wanted[-1].isdigit()}{number}" for number in count(2))


def _plain_names() -> Iterator[str]:
    yield from _PLAIN
    yield from _spellings("x")
