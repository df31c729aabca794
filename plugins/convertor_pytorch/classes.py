"""Turns each block into a call of a member, so that the blocks that look alike can be one class."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace

from convertor.ir import UniqueNames
from convertor_pytorch.blocks import Block, data_reads, find_blocks
from convertor_pytorch.lines import drop_dead_code
from convertor_pytorch.loops import name_after_gates, name_choices, order_by_use, run_forward
from convertor_pytorch.names import RESERVED_VARIABLES, attribute_names, common_prefix, name_tensors_by_use
from convertor_pytorch.program import Argument, Class, Member, Path, Program, Statement, rename, walk
from convertor_pytorch.similar_loops import return_the_same, start_the_same
from convertor_pytorch.syntax import captures, contains, parse, tuple_of

_SHORTEST_SEQUENTIAL = 3
_LARGEST_FACTOR = 8


def make_classes(program: Program, inputs: list[str], body: list[Statement]) -> list[Class]:
    """The classes of the module, the whole network last."""
    name_tensors_by_use(program, body)
    position = {statement: index for index, statement in enumerate(body)}
    places = {block: block.place for block in find_blocks(program, body)}
    blocks = sorted(places, key=lambda block: position[places[block]])
    loops = [block for block in blocks if block.kind == "loop"]
    for block in loops:
        order_by_use(block)
        run_forward(program, block)
        name_choices(program, block.place)
    replacements: dict[Statement, list[Statement]] = {each: [] for block in blocks for each in block.statements}
    start_the_same(program, loops)
    readers = Counter(name for statement in body for name in statement.reads)
    readers.update(return_the_same(program, loops))
    # Blocks that have the same code and the same members are one instance, called several times.
    patterns = {block: (block.pattern(program), block.find_outputs(readers)) for block in blocks}
    instances = {block: (patterns[block], *block.members, *block.settings) for block in blocks}
    _find_own_members(body, instances)
    groups: dict[object, list[Block]] = defaultdict(list)
    for block in blocks:
        groups[patterns[block], *(name in block.own for name in block.members)].append(block)

    names, classes = UniqueNames(["Net"]), []
    for group in groups.values():
        distinct = {instances[block]: block for block in group}
        writer = _ClassWriter(program, list(distinct.values()), names)
        placeholders = dict(zip(distinct, writer.instances(), strict=True))
        for block in group:
            replacements[places[block]] = _call(program, block, placeholders[instances[block]])
        classes.append(writer.definition())
    body = _with_sequentials(program, [kept for each in body for kept in replacements.get(each, [each])])
    drop_dead_code(body)
    used = list(dict.fromkeys(name for statement in body for name in statement.members))
    members = [program.members[name] for name in used]
    named = zip(attribute_names(members), members, strict=True)
    return [*classes, Class("Net", inputs, body, dict(zip(used, named, strict=True)))]


def _find_own_members(body: list[Statement], instances: Mapping[Block, object]) -> None:
    """A member that several instances use belongs to the whole network, which passes it to each."""
    users: dict[str, set[object]] = defaultdict(set)
    owners = {statement: instance for block, instance in instances.items() for statement in block.statements}
    for statement in body:
        for name in statement.members:
            users[name].add(owners.get(statement))
    for block in instances:
        block.own = [name for name in block.members if len(users[name]) == 1]


def _call(program: Program, block: Block, member: str) -> list[Statement]:
    given = {name: statement.targets[0] for name, statement in block.passed.items()}
    arguments = ", ".join(given.get(name, name) + ".flip(1)" * (name in block.flipped) for name in block.inputs)
    results = {
        name: program.new_variable(role=program.variables[name].role) if name in block.flipped else name
        for name in block.outputs
    }
    flips = [Statement((name,), f"{result}.flip(1)") for name, result in results.items() if result != name]
    return [*dict.fromkeys(block.passed.values()), Statement(tuple(results.values()), f"{member}({arguments})"), *flips]


def _with_sequentials(program: Program, body: list[Statement]) -> list[Statement]:
    """Put a run of blocks that have no names of their own into an nn.Sequential."""
    reads = Counter(name for each in body for name in (*each.reads, *each.members))
    runs: list[tuple[Path | None, list[Statement]]] = []
    for statement in body:
        call = captures(statement.value, "M(V)") if len(statement.targets) == 1 else None
        member = program.members[call[0]] if call and reads[call[0]] == 1 else None
        is_numbered = member and member.children and (not member.path or member.path[-1].isdigit())
        path = member.path[:-1] if member and is_numbered else None
        follows = call and runs and runs[-1][1][-1].targets == (call[1],) and reads[call[1]] == 1
        if path is not None and follows and runs[-1][0] == path:
            runs[-1][1].append(statement)
        else:
            runs.append((path, [statement]))
    result = []
    for path, run in runs:
        if len(run) < (2 if path else _SHORTEST_SEQUENTIAL):
            result += run
            continue
        children = {str(index): program.members[each.members[0]] for index, each in enumerate(run)}
        member = Member("nn.Sequential", "blocks", [], path=path or (), children=children)
        result.append(Statement(run[-1].targets, f"{program.new_member(member)}({run[0].reads[0]})"))
    return result


class _ClassWriter:
    """The first block gives the code. Each setting that differs among them becomes a parameter."""

    def __init__(self, program: Program, blocks: list[Block], class_names: UniqueNames) -> None:
        self.program, self.blocks, self.first = program, blocks, blocks[0]
        self.members = [[program.members[name] for name in block.own] for block in blocks]
        title = _title(program, self.first)
        is_masked = any(program.variables[name].role == "is_real" for name in self.first.place.writes)
        self.name = class_names.claim("Masked" * is_masked + title).replace("_", "")
        self.kind = "block" if "Block" in title else title.lower()
        self.parameters: dict[tuple[str, ...], str] = {}
        """The name of each of the constructor's parameters, by its value in each instance."""
        self.defaults: dict[tuple[str, ...], str | None] = {}
        self._choose_parameters()
        members = name_after_gates(program, self.first) if self.first.kind == "loop" else self.members[0]
        self.attributes = attribute_names(members, self.parameters.values(), in_block=True)

    def _columns(self) -> list[tuple[Argument, tuple[str, ...]]]:
        """Each argument of a member and each setting in the code, with its text in each instance."""
        arguments = zip(*([a for member in members for a in member.arguments] for members in self.members), strict=True)
        settings = zip(*(block.settings for block in self.blocks), strict=True)
        columns = [(each[0], tuple(argument.text for argument in each)) for each in arguments]
        return columns + [(Argument("size" if each[0].isdigit() else "activation", ""), each) for each in settings]

    def _choose_parameters(self) -> None:
        uses: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for argument, texts in self._columns():
            if len(set(texts)) > 1:
                uses[texts].append(argument.name)
                self.defaults.setdefault(texts, argument.default if argument.default in texts else None)
        bases = [texts for texts, names in uses.items() if not set(names) <= {"in_channels", "in_features"}]
        free = [texts for texts in uses if not any(_factor(texts, base) for base in bases)]
        free.sort(key=lambda texts: self.defaults[texts] is not None)
        unique = UniqueNames(RESERVED_VARIABLES)
        for texts in free:
            name = uses[texts][0]
            if self.first.kind == "loop":
                name = "hidden_size" if "size" in uses[texts] else "input_size" if name == "in_features" else name
            elif {"in_channels", "out_channels"} <= set(uses[texts]) and len(free) == 1:
                name = "channels"
            self.parameters[texts] = unique.claim(f"bn_{name}" if name == "momentum" else name)

    def _expression(self, texts: tuple[str, ...], prefix: str = "") -> str:
        if len(set(texts)) == 1:
            return texts[0]
        if texts in self.parameters:
            return prefix + self.parameters[texts]
        bases = (
            (factor, name) for base, name in self.parameters.items() if (factor := _factor(texts, base, any_size=True))
        )
        factor, name = next(bases)
        return f"{factor} * {prefix}{name}"

    def instances(self) -> list[str]:
        placeholders = []
        for index, (block, members) in enumerate(zip(self.blocks, self.members, strict=True)):
            arguments = [Argument(name, texts[index], self.defaults[texts]) for texts, name in self.parameters.items()]
            children = dict(zip(self.attributes, members, strict=True))
            member = Member(self.name, self.kind, arguments, path=self._path(block, members), children=children)
            placeholders.append(self.program.new_member(member))
        return placeholders

    def _path(self, block: Block, members: list[Member]) -> Path:
        paths = [member.path for member in members if member.is_layer and member.kind != "dropout"]
        result = self.program.variables[block.outputs[-1]].path if block.outputs else ()
        return common_prefix(paths) or (result if result[-1:] not in (("out",), ("output",)) else result[:-1])

    def definition(self) -> Class:
        """Call this last: it changes the first block's statements."""
        columns = (texts for _, texts in self._columns())
        members = {}
        for placeholder, attribute, member in zip(self.first.own, self.attributes, self.members[0], strict=True):
            arguments = [each._replace(text=self._expression(next(columns))) for each in member.arguments]
            members[placeholder] = attribute, replace(member, arguments=arguments)
        body = self.first.statements
        for each in walk(body):
            each.value = self.first.with_settings(each.value, lambda: parse(self._expression(next(columns), "self.")))
        body.append(Statement((), tuple_of(self.first.outputs), keyword="return"))
        inputs = {name: self._new_input(name) for name in self.first.inputs}
        rename(body, inputs)
        kept = [name for name in self.parameters.values() if _has(body, f"self.{name}")]
        parameters = [
            name if self.defaults[texts] is None else f"{name}={self.defaults[texts]}"
            for texts, name in self.parameters.items()
        ]
        return Class(self.name, list(inputs.values()), body, members, parameters, kept)

    def _new_input(self, name: str) -> str:
        if name in self.program.members:
            member = self.program.members[name]
            return self.program.new_variable(member.path[-1:], member.kind)
        role = self.program.variables[name].role
        for each in self.first.statements:
            if each.body is None and len(each.targets) == 1 and name in data_reads(each):
                state = self.program.variables[each.targets[0]].role
                role = f"{state}0" if state in ("h", "c") else role
        return self.program.new_variable(role=role)


def _factor(texts: tuple[str, ...], base: tuple[str, ...], *, any_size: bool = False) -> int | None:
    """The k for which each number is k times that of `base`."""
    if not all(text.isdigit() for text in (*texts, *base)) or min(map(int, base)) <= 2:
        return None
    factor = int(texts[0]) // int(base[0])
    fits = factor > 1 and all(int(text) == factor * int(each) for text, each in zip(texts, base, strict=True))
    return factor if fits and (any_size or factor <= _LARGEST_FACTOR) else None


def _has(statements: list[Statement], *patterns: str) -> bool:
    return any(contains(each.value, *patterns) for each in walk(statements))


def _title(program: Program, block: Block) -> str:
    if block.kind == "loop":
        states = {program.variables[name].role for each in block.statements for name in each.writes}
        if "token" in states:
            return "Decoder"
        if {"i", "f", "o", "h", "c"} <= states:
            return "LSTM"
        return "GRU" if {"z", "r", "n"} <= states else "Recurrence"
    if block.kind == "conv_block":
        return "ConvBlock"
    if _has(block.statements, "F.softmax", "F.log_softmax"):
        return "AttentionBlock"
    join = next(each for each in reversed(block.statements) if len(set(each.reads)) > 1 or each is block.statements[0])
    if not contains(join.value, "X + X"):
        return "Block"
    written = {name for each in block.statements for name in each.targets}
    if not written.issuperset(join.reads):
        return "ResidualBlock"
    # The longer branch comes first.
    shortcut = next(name for each in reversed(block.statements) for name in each.targets if name in join.reads)
    program.variables[shortcut].role = "shortcut"
    return "ProjectionBlock"
