"""Finds the parts of `forward` that deserve a class: loops, and blocks that repeat."""

from __future__ import annotations

import ast
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from heapq import heappop, heappush

from convertor_pytorch.program import Program, Statement, walk
from convertor_pytorch.syntax import (
    Tree,
    begins_with,
    captures,
    changed,
    contains,
    fits,
    placeholder,
    placeholders,
    printed,
    renamed,
    subtrees,
)

_LARGEST_BLOCK = 300
_FEWEST_CHAINS = 4
_ACTIVATIONS = ("torch.tanh", "F.relu", "F.softsign")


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
    passed: dict[str, Statement] = field(default_factory=dict)
    """For some inputs, the statement with which the caller makes them."""

    @property
    def members(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.statements for name in each.members))

    @property
    def place(self) -> Statement:
        """The statement that a call of the whole block can replace: its loop, or else its last."""
        return next((each for each in self.statements if each.body is not None), self.statements[-1])

    @property
    def settings(self) -> list[str]:
        """The numbers, and a loop's activation functions, in which two instances of a class may differ."""
        nodes = (node for each in walk(self.statements) for node in subtrees(each.value, _is_axis))
        return [ast.unparse(node) for node in nodes if self._is_setting(node)]

    def with_settings(self, tree: Tree, new: Callable[[], Tree]) -> Tree:
        """The tree with something new for each setting."""
        return changed(tree, lambda node: node if _is_axis(node) else new() if self._is_setting(node) else None)

    def _is_setting(self, node: ast.AST) -> bool:
        return _is_size(node) or (self.kind == "loop" and isinstance(node, ast.Attribute) and fits(node, *_ACTIVATIONS))

    @property
    def inputs(self) -> list[str]:
        """The variables that it reads, those that go through a layer or loop first, and then the shared members."""
        written = {name for each in self.statements for name in each.writes}
        ordered = sorted(self.statements, key=lambda each: each.body is None and not begins_with(each.value, "M(V)"))
        variables = dict.fromkeys(name for each in ordered for name in each.reads if name not in written)
        return [*variables, *(name for name in self.members if name not in self.own)]

    def find_outputs(self, readers: Counter[str]) -> tuple[int, ...]:
        """Keep the variables that are read elsewhere too, and return their positions among all that it writes."""
        written = list(dict.fromkeys(name for each in self.statements for name in each.writes))
        reads = Counter(name for each in self.statements for name in each.reads)
        self.outputs = [name for name in written if readers[name] > reads[name]]
        return tuple(map(written.index, self.outputs))

    def pattern(self, program: Program) -> tuple[object, ...]:
        """Equal for blocks that differ only in their settings and their weights."""
        statements = list(walk(self.statements))
        used = dict.fromkeys(name for each in statements for name in (*each.targets, *each.operands))
        names = {name: f"{name[0]}{index}" for index, name in enumerate(used)}
        members = [program.members[name] for name in self.members]
        forms = [
            (each.constructor, len(each.arguments), *each.tensors, "/", *each.frozen, *each.zeroed) for each in members
        ]
        heads = ((*map(names.get, each.targets), each.keyword, len(each.body or ())) for each in statements)
        values = (printed(self.with_settings(renamed(each.value, names), lambda: ast.Name("n"))) for each in statements)
        return (*heads, *values, *forms)


def _is_size(node: ast.AST) -> bool:
    """0 and 1 do not count, since they are axes more often than sizes."""
    return isinstance(node, ast.Constant) and isinstance(node.value, int) and node.value > 1


def _is_axis(node: ast.AST) -> bool:
    return isinstance(node, ast.keyword) and node.arg == "dim"


def _is_about_form(node: ast.AST) -> bool:
    if not isinstance(node, ast.Attribute) or not placeholder(node.value):
        return False
    return node.attr in ("shape", "dtype", "device") or node.attr.startswith("new_")


def data_reads(statement: Statement) -> list[str]:
    """The variables whose elements the statement reads, and not only their shape or type."""
    return [name for each in walk([statement]) for name in placeholders(each.value, "v", _is_about_form)]


def find_blocks(program: Program, body: list[Statement]) -> list[Block]:
    """Blocks that share no statement."""
    flow = _Flow(program, body)
    taken: set[Statement] = set()
    loops = [flow.loop(statement) for statement in body if statement.is_loop]
    taken.update(statement for block in loops for statement in block.statements)
    branches = _repeated(program, filter(None, map(flow.branches, body)), taken, 2)
    return loops + branches + _repeated(program, flow.chains(), taken, _FEWEST_CHAINS)


def _repeated(program: Program, candidates: Iterable[Block], taken: set[Statement], fewest: int) -> list[Block]:
    """The larger blocks go first."""
    groups: dict[object, list[Block]] = defaultdict(list)
    blocks = list(candidates)
    lengths = Counter(len(block.statements) for block in blocks)
    for block in blocks:
        if lengths[len(block.statements)] >= fewest:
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
    """Which statements of a function's body feed which. Each search looks only at the statements around its block."""

    def __init__(self, program: Program, body: list[Statement]) -> None:
        self.program, self.body = program, body
        self.position = {statement: index for index, statement in enumerate(body)}
        self.first_writer: dict[str, Statement] = {}
        self.writer: dict[str, Statement] = {}
        self.readers: dict[str, set[Statement]] = defaultdict(set)
        self.data: dict[Statement, set[str]] = {}
        """The variables that bring the input's values to each statement."""
        self.steady: set[Statement] = set()
        """The statements that depend on the input only through its shape."""
        self.far_joins: set[Statement] = set()
        """The joins whose fork is out of reach, as is that of any block around them."""
        self.writes = Counter(name for each in body for name in set(each.writes))
        for statement in body:
            for name in statement.reads:
                self.readers[name].add(statement)
            read = {name for name in data_reads(statement) if self.writer.get(name) not in self.steady}
            self.data[statement] = read - set(statement.writes)
            if statement.body is None and not statement.is_empty_list and not self.data[statement]:
                self.steady.add(statement)
            for name in statement.writes:
                self.first_writer.setdefault(name, statement)
                self.writer[name] = statement
        self.consumers = {
            each: {reader for name in each.writes for reader in self.readers[name]} - {each} for each in body
        }

    def ordered(self, statements: Iterable[Statement]) -> list[Statement]:
        return sorted(statements, key=self.position.__getitem__)

    def layer(self, statement: Statement | None) -> str:
        """The constructor of the layer, if the statement only calls one."""
        call = captures(statement.value, "M(V)") if statement else None
        return self.program.members[call[0]].constructor if call else ""

    def is_projection(self, statement: Statement | None, depth: int = 4) -> bool:
        if statement is None or not depth or not fits(statement.value, "P + P", "V.chunk(...)", "V.split(...)", "V[X]"):
            return self.layer(statement) == "nn.Linear"
        return all(self.is_projection(self.writer.get(name), depth - 1) for name in self.data[statement])

    def queue_writers(self, queue: list[int], names: Iterable[str]) -> None:
        """Add to a heap that gives the latest statement first."""
        for name in names:
            if name in self.writer:
                heappush(queue, -self.position[self.writer[name]])

    def loop(self, loop: Statement) -> Block:
        """The loop with its first states and its results, and the projections of the input that only it reads."""
        starts = {self.first_writer[name] for name in loop.changes} - {loop}
        stacks = [reader for each in starts if each.is_empty_list for reader in self.readers[each.targets[0]]]
        inside, stepped, queue = {loop, *starts, *stacks}, set(loop.variables), list[int]()
        self.queue_writers(queue, (name for each in inside for name in each.reads))
        while queue:
            statement = self.body[-heappop(queue)]
            if statement in inside or statement.body is not None or not self.consumers[statement] <= inside:
                continue
            if any(self.writes[name] > 1 for name in statement.targets):
                continue
            if not (statement in self.steady or self.is_start(statement, starts) or self.scales_for_a_gate(statement)):
                if stepped.isdisjoint(statement.targets) or not self.is_projection(statement):
                    continue
                is_whole = self.layer(statement) and self.program.members[statement.members[0]].factor[1] != "u"
                stepped.update(() if is_whole else statement.reads)
            inside.add(statement)
            self.queue_writers(queue, statement.reads)
        return Block(self.ordered(inside), "loop")

    def scales_for_a_gate(self, statement: Statement) -> bool:
        """Whether it is one of several stabilizers of one input."""
        roles = [self.program.variables[name].role for name in statement.reads]
        return "scale" in roles and all(len(self.readers[name]) > 1 for name in self.data[statement])

    def is_start(self, statement: Statement, starts: set[Statement]) -> bool:
        """Whether it only spreads a first state over the batch."""
        return contains(statement.value, "X.expand(...)") and self.consumers[statement] <= starts

    def from_fork(self, join: Statement) -> set[Statement] | None:
        """The statements that lead to the join from the latest variable that all its data come from."""
        frontier, inside, queue = set(self.data[join]), {join}, list[int]()
        self.queue_writers(queue, frontier)
        while len(frontier) > 1:
            latest = self.body[-heappop(queue)] if queue else None
            if latest is None or latest.body is not None or latest in self.far_joins or len(inside) > _LARGEST_BLOCK:
                self.far_joins.add(join)
                return None
            if latest not in inside:
                inside.add(latest)
                frontier.difference_update(latest.targets)
                self.queue_writers(queue, self.data[latest] - frontier)
                frontier |= self.data[latest]
        return inside

    def branches(self, join: Statement) -> Block | None:
        """The statements from a fork to this join, and the activation after it."""
        is_join = len(self.data[join]) > 1 and join.body is None and join.targets
        if not is_join or (inside := self.from_fork(join)) is None:
            return None
        inside.update(self.ending(join))
        self.add_steady_inputs(inside)
        last = self.ordered(inside)[-1]
        is_closed = all(self.consumers[each] <= inside for each in inside if each is not last)
        is_simple = all(self.writes[name] == 1 for each in inside for name in each.targets)
        block = Block(self.ordered(inside), "block")
        has_layers = sum(self.program.members[name].is_layer for name in block.members) >= 2
        return block if is_closed and is_simple and has_layers else None

    def ending(self, statement: Statement) -> list[Statement]:
        """The activation or layer normalization that alone reads the statement's result."""
        after = self.consumers[statement]
        following = next(iter(after)) if len(after) == 1 else None
        if following is None or following.body is not None or len(following.targets) != 1:
            return []
        is_activation = self.program.variables[following.targets[0]].role == "activation"
        return [following] if is_activation or self.layer(following) == "nn.LayerNorm" else []

    def add_steady_inputs(self, inside: set[Statement]) -> None:
        pending = self.ordered(inside)
        while pending:
            for writer in {self.writer.get(name) for name in pending.pop().reads} - inside:
                if writer and writer in self.steady and self.consumers[writer] <= inside:
                    inside.add(writer)
                    pending.append(writer)

    def chains(self) -> Iterator[Block]:
        """Each convolution with its batch normalization and activation."""
        for statement in self.body:
            after = list(self.consumers[statement]) if self.layer(statement).startswith("nn.Conv") else []
            if len(after) == 1 and "BatchNorm" in self.layer(after[0]) and (end := self.ending(after[0])):
                yield Block([statement, after[0], *end], "conv_block")
