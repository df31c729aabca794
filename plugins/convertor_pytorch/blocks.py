"""Finds the parts of `forward` that deserve a class: loops, and blocks that repeat."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from convertor_pytorch.program import PLACEHOLDER, VARIABLE, Program, Statement, renamed, walk

# The whole numbers that may differ between two instances of a class. 0 and 1 are axes more often than sizes.
NUMBER = re.compile(r"(?<![\w.])(?<!e[-+])(?<!dim=)(?:[2-9]|\d\d+)(?![\w.])")
_SHAPE_ONLY = re.compile(r"\bv\d+\.(?:shape|dtype|device|new_\w+)\b")
_LAYER_CALL = re.compile(r"(m\d+)\(v\d+\)")
_REGROUPING = re.compile(r"[vm]\d+ \+ [vm]\d+|v\d+(?:\.chunk|\.split|\[).*")
_LARGEST_BLOCK = 300
_FEWEST_CHAINS = 4


@dataclass(eq=False)
class Block:
    """Statements in their order, and a word for what they do."""

    statements: list[Statement]
    kind: str
    outputs: list[str] = field(default_factory=list)
    own: list[str] = field(default_factory=list)
    """The members that nothing else uses."""
    flipped: set[str] = field(default_factory=set)
    """The inputs and outputs that the caller reverses in time."""

    @property
    def members(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.statements for name in each.members))

    @property
    def place(self) -> Statement:
        """The statement that a call of the whole block can replace: its loop, or else its last."""
        return next((each for each in self.statements if each.body is not None), self.statements[-1])

    @property
    def numbers(self) -> list[str]:
        return [number for each in walk(self.statements) for number in NUMBER.findall(each.text)]

    @property
    def inputs(self) -> list[str]:
        """The variables that it reads, those that go through a layer or loop first, and then the shared members."""
        written = {name for each in self.statements for name in each.writes}
        ordered = sorted(self.statements, key=lambda each: each.body is None and not _LAYER_CALL.match(each.text))
        variables = dict.fromkeys(name for each in ordered for name in each.reads if name not in written)
        return [*variables, *(name for name in self.members if name not in self.own)]

    def find_outputs(self, readers: Counter[str]) -> tuple[int, ...]:
        """Keep the variables that are read elsewhere too, and return their positions among all that it writes."""
        written = list(dict.fromkeys(name for each in self.statements for name in each.writes))
        reads = Counter(name for each in self.statements for name in each.reads)
        self.outputs = [name for name in written if readers[name] > reads[name]]
        return tuple(map(written.index, self.outputs))

    def pattern(self, program: Program) -> tuple[object, ...]:
        """Equal for blocks that differ only in their numbers and their weights."""
        text = "\n".join(each.line for each in walk(self.statements))
        names = {name: f"{name[0]}{index}" for index, name in enumerate(dict.fromkeys(PLACEHOLDER.findall(text)))}
        members = [program.members[name] for name in self.members]
        forms = [
            (each.constructor, len(each.arguments), *each.tensors, "/", *each.frozen, *each.zeroed) for each in members
        ]
        lines = ((NUMBER.sub("#", renamed(each.line, names)), len(each.body or ())) for each in walk(self.statements))
        return (*lines, *forms)


def data_reads(statement: Statement) -> list[str]:
    """The variables whose elements the statement reads, and not only their shape or type."""
    return [name for each in walk([statement]) for name in VARIABLE.findall(_SHAPE_ONLY.sub("", each.text))]


def find_blocks(program: Program, body: list[Statement]) -> list[Block]:
    """Blocks that share no statement."""
    flow = _Flow(program, body)
    taken: set[Statement] = set()
    loops = [flow.loop(statement) for statement in body if statement.body is not None and statement.targets]
    taken.update(statement for block in loops for statement in block.statements)
    branches = _repeated(program, filter(None, map(flow.branches, body)), taken, 2)
    return loops + branches + _repeated(program, flow.chains(), taken, _FEWEST_CHAINS)


def _repeated(program: Program, candidates: Iterable[Block], taken: set[Statement], fewest: int) -> list[Block]:
    """The larger blocks go first."""
    groups: dict[object, list[Block]] = defaultdict(list)
    for block in candidates:
        groups[block.pattern(program)].append(block)
    found = []
    for group in sorted(groups.values(), key=lambda group: -len(group[0].statements)):
        chosen, covered = [], set[Statement]()
        for block in group:
            if taken.isdisjoint(block.statements) and covered.isdisjoint(block.statements):
                chosen.append(block)
                covered.update(block.statements)
        if len(chosen) >= fewest:
            found += chosen
            taken |= covered
    return found


class _Flow:
    """Which statements of a function's body feed which."""

    def __init__(self, program: Program, body: list[Statement]) -> None:
        self.program, self.body = program, body
        self.position = {statement: index for index, statement in enumerate(body)}
        self.writer: dict[str, Statement] = {}
        self.readers: dict[str, set[Statement]] = defaultdict(set)
        self.steady: set[Statement] = set()
        """The statements that depend on the input only through its shape."""
        self.writes = Counter(name for each in body for name in set(each.writes))
        for statement in body:
            for name in statement.reads:
                self.readers[name].add(statement)
            if statement.body is None and statement.text != "[]" and not self.data(statement):
                self.steady.add(statement)
            self.writer |= dict.fromkeys(statement.writes, statement)

    def data(self, statement: Statement) -> set[str]:
        """The variables that bring the input's values to the statement."""
        names = {name for name in data_reads(statement) if self.writer.get(name) not in self.steady}
        return names - set(statement.writes)

    def consumers(self, statement: Statement) -> set[Statement]:
        return {reader for name in statement.writes for reader in self.readers[name]} - {statement}

    def ordered(self, statements: Iterable[Statement]) -> list[Statement]:
        return sorted(statements, key=self.position.__getitem__)

    def layer(self, statement: Statement | None) -> str:
        """The constructor of the layer, if the statement only calls one."""
        call = _LAYER_CALL.fullmatch(statement.text) if statement else None
        return self.program.members[call[1]].constructor if call else ""

    def is_projection(self, statement: Statement | None, depth: int = 4) -> bool:
        if statement is None or not depth or not _REGROUPING.fullmatch(statement.text):
            return self.layer(statement) == "nn.Linear"
        return all(self.is_projection(self.writer.get(name), depth - 1) for name in self.data(statement))

    def loop(self, loop: Statement) -> Block:
        """The loop with its first states and its results, and the projections of the input that only it reads."""
        changed = set(loop.changes)
        before = self.body[: self.position[loop]]
        starts = [each for each in before if each.body is None and each.targets and each.targets[0] in changed]
        stacks = [reader for each in starts if each.text == "[]" for reader in self.readers[each.targets[0]]]
        inside = {loop, *starts, *stacks}
        stepped = set(VARIABLE.findall(loop.text))
        for statement in reversed(before):
            is_single = statement.body is None and all(self.writes[name] == 1 for name in statement.targets)
            if is_single and statement not in inside and self.consumers(statement) <= inside:
                if statement in self.steady or self.is_start(statement, starts) or self.scales_for_a_gate(statement):
                    inside.add(statement)
                elif stepped.intersection(statement.targets) and self.is_projection(statement):
                    inside.add(statement)
                    stepped.update(() if self.layer(statement) else statement.reads)
        return Block(self.ordered(inside), "loop")

    def scales_for_a_gate(self, statement: Statement) -> bool:
        """Whether it is one of several stabilizers of one input."""
        roles = [self.program.variables[name].role for name in statement.reads]
        return "scale" in roles and all(len(self.readers[name]) > 1 for name in self.data(statement))

    def is_start(self, statement: Statement, starts: list[Statement]) -> bool:
        """Whether it only spreads a first state over the batch."""
        return ".expand(" in statement.text and self.consumers(statement) <= set(starts)

    def branches(self, join: Statement) -> Block | None:
        """The statements from a fork to this join, and the activation after it."""
        frontier, inside = self.data(join), {join}
        if len(frontier) < 2 or join.body is not None or not join.targets:
            return None
        while len(frontier) > 1:
            writers = [self.writer[name] for name in frontier if name in self.writer]
            latest = max(writers, key=self.position.__getitem__, default=None)
            if latest is None or latest.body is not None or len(inside) > _LARGEST_BLOCK:
                return None
            inside.add(latest)
            frontier = frontier - set(latest.targets) | self.data(latest)
        inside.update(self.ending(join))
        self.add_steady_inputs(inside)
        last = self.ordered(inside)[-1]
        is_closed = all(self.consumers(each) <= inside for each in inside if each is not last)
        is_simple = all(self.writes[name] == 1 for each in inside for name in each.targets)
        block = Block(self.ordered(inside), "block")
        has_layers = sum(self.program.members[name].is_layer for name in block.members) >= 2
        return block if is_closed and is_simple and has_layers else None

    def ending(self, statement: Statement) -> list[Statement]:
        """The activation or layer normalization that alone reads the statement's result."""
        after = self.consumers(statement)
        following = after.pop() if len(after) == 1 else None
        if following is None or following.body is not None or len(following.targets) != 1:
            return []
        is_activation = self.program.variables[following.targets[0]].role == "activation"
        return [following] if is_activation or self.layer(following) == "nn.LayerNorm" else []

    def add_steady_inputs(self, inside: set[Statement]) -> None:
        pending = self.ordered(inside)
        while pending:
            for writer in {self.writer.get(name) for name in pending.pop().reads} - inside:
                if writer and writer in self.steady and self.consumers(writer) <= inside:
                    inside.add(writer)
                    pending.append(writer)

    def chains(self) -> Iterator[Block]:
        """Each convolution with its batch normalization and activation."""
        for statement in self.body:
            after = list(self.consumers(statement)) if self.layer(statement).startswith("nn.Conv") else []
            if len(after) == 1 and self.layer(after[0]).startswith("nn.BatchNorm") and (end := self.ending(after[0])):
                yield Block([statement, after[0], *end], "conv_block")
