"""Turns each block into a call of a member, and writes the blocks that look alike as one class."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Container
from dataclasses import replace

from convertor.ir import UniqueNames
from convertor_pytorch.blocks import NUMBER, Block, find_blocks
from convertor_pytorch.loops import name_after_gates, run_forward
from convertor_pytorch.names import RESERVED_VARIABLES, attribute_names, common_prefix, name_tensors_by_use
from convertor_pytorch.program import MEMBER, Argument, Class, Member, Path, Program, Statement, rename, walk

_LARGEST_FACTOR = 8
_SHORTEST_SEQUENTIAL = 3


def make_classes(program: Program, inputs: list[str], body: list[Statement]) -> list[Class]:
    """The classes of the module, the whole network last."""
    name_tensors_by_use(program, body)
    blocks = [block for block in find_blocks(program, body) if block.members]
    flipped = {block: run_forward(block) for block in blocks if block.kind == "loop"}
    patterns = {block: block.pattern(program) for block in blocks}
    # Blocks that have the same code and the same members are one instance, called several times.
    instances = {block: (patterns[block], *block.members, *_numbers(block)) for block in blocks}
    inside = {statement for block in blocks for statement in block.statements}
    users: dict[str, set[object]] = defaultdict(set)
    for name in (name for statement in body if statement not in inside for name in statement.members):
        users[name].add(None)
    groups: dict[object, list[Block]] = defaultdict(list)
    for block in blocks:
        for name in block.members:
            users[name].add(instances[block])
    readers = Counter(name for statement in body for name in statement.reads)
    calls = {
        block: _Call(block, readers, [name for name in block.members if len(users[name]) == 1]) for block in blocks
    }
    for block in sorted(blocks, key=lambda block: body.index(block.statements[-1])):
        groups[patterns[block], calls[block].form].append(block)

    names, classes, replacements = UniqueNames(["Net"]), [], dict[Statement, list[Statement]]()
    for group in groups.values():
        distinct = {instances[block]: calls[block] for block in group}
        writer = _ClassWriter(program, list(distinct.values()), names)
        placeholders = dict(zip(distinct, writer.instances(), strict=True))
        for block in group:
            replacements |= {statement: [] for statement in block.statements}
            call = calls[block].statements(program, placeholders[instances[block]], *flipped.get(block, ((), ())))
            replacements[block.statements[-1]] = call
        classes.append(writer.definition())
    body = [kept for statement in body for kept in replacements.get(statement, [statement])]
    body = _with_sequentials(program, body)
    used = list(dict.fromkeys(name for statement in body for name in statement.members))
    members = [program.members[name] for name in used]
    named = zip(attribute_names(members), members, strict=True)
    return [*classes, Class("Net", inputs, body, dict(zip(used, named, strict=True)))]


def _numbers(block: Block) -> list[str]:
    return [number for each in walk(block.statements) for number in NUMBER.findall(each.text)]


class _Call:
    """What goes into and comes out of a block. Members that others use too are passed in like variables."""

    def __init__(self, block: Block, readers: Counter[str], own: list[str]) -> None:
        self.block, self.own = block, own
        written = list(dict.fromkeys(name for each in block.statements for name in each.writes))
        reads = Counter(name for each in block.statements for name in each.reads)
        # The sequence comes before the first states.
        ordered = sorted(block.statements, key=lambda each: each.body is None and not _calls_a_layer(each))
        self.inputs = list(dict.fromkeys(name for each in ordered for name in each.reads if name not in written))
        self.inputs += [name for name in block.members if name not in own]
        self.outputs = [name for name in written if readers[name] > reads[name]]
        self.form = (tuple(map(written.index, self.outputs)), tuple(name in own for name in block.members))

    def statements(
        self, program: Program, member: str, flipped_inputs: Container[str], flipped_outputs: Container[str]
    ) -> list[Statement]:
        arguments = ", ".join(name + ".flip(1)" * (name in flipped_inputs) for name in self.inputs)
        results = {name: program.new_variable() if name in flipped_outputs else name for name in self.outputs}
        flips = [Statement((name,), f"{result}.flip(1)") for name, result in results.items() if result != name]
        return [Statement(tuple(results.values()), f"{member}({arguments})"), *flips]


def _calls_a_layer(statement: Statement) -> bool:
    return re.search(r"\bm\d+\(", statement.text) is not None


class _ClassWriter:
    """The first of the calls gives the code. Each number that differs among them becomes a parameter."""

    def __init__(self, program: Program, calls: list[_Call], class_names: UniqueNames) -> None:
        self.program, self.calls, self.first = program, calls, calls[0]
        self.members = [[program.members[name] for name in call.own] for call in calls]
        title = _title(program, self.first.block)
        self.name = class_names.claim(title).replace("_", "")
        self.kind = "block" if "Block" in title else title.lower()
        self.parameters: dict[tuple[str, ...], str] = {}
        """The name of each of the constructor's parameters, by its value in each instance."""
        self.defaults: dict[tuple[str, ...], str | None] = {}
        self._choose_parameters()
        if self.first.block.kind == "loop":
            name_after_gates(program, self.first.block)
        kinds = self.first.block.kinds
        members = [replace(m, kind=kinds.get(n, m.kind)) for n, m in zip(self.first.own, self.members[0], strict=True)]
        self.attributes = attribute_names(members, self.parameters.values(), in_block=True)

    def _columns(self) -> list[tuple[Argument, tuple[str, ...]]]:
        """Each argument of a member and each number in the code, with its text in each instance."""
        arguments = zip(*([a for member in members for a in member.arguments] for members in self.members), strict=True)
        numbers = zip(*(_numbers(call.block) for call in self.calls), strict=True)
        columns = [(each[0], tuple(argument.text for argument in each)) for each in arguments]
        return columns + [(Argument("size", ""), each) for each in numbers]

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
            if self.first.block.kind == "loop" and "size" in uses[texts]:
                name = "hidden_size"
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
        return f"({factor} * {prefix}{name})" if prefix else f"{factor} * {name}"

    def instances(self) -> list[str]:
        placeholders = []
        for index, (call, members) in enumerate(zip(self.calls, self.members, strict=True)):
            arguments = [Argument(name, texts[index], self.defaults[texts]) for texts, name in self.parameters.items()]
            children = dict(zip(self.attributes, members, strict=True))
            member = Member(self.name, self.kind, arguments, path=self._path(call, members), children=children)
            placeholders.append(self.program.new_member(member))
        return placeholders

    def _path(self, call: _Call, members: list[Member]) -> Path:
        paths = [member.path for member in members if member.is_layer and member.path]
        result = self.program.variables[call.outputs[-1]].path if call.outputs else ()
        return common_prefix(paths) or result

    def definition(self) -> Class:
        """Call this last: it changes the first block's statements."""
        columns = (texts for _, texts in self._columns())
        members = {}
        for placeholder, attribute, member in zip(self.first.own, self.attributes, self.members[0], strict=True):
            arguments = [each._replace(text=self._expression(next(columns))) for each in member.arguments]
            members[placeholder] = attribute, replace(member, arguments=arguments)
        body = self.first.block.statements
        for each in walk(body):
            each.text = NUMBER.sub(lambda _: self._expression(next(columns), "self."), each.text)
        body.append(Statement((), f"return {', '.join(self.first.outputs)}"))
        inputs = {name: self._new_input(name) for name in self.first.inputs}
        rename(body, inputs)
        code = " ".join(each.text for each in walk(body))
        kept = [name for name in self.parameters.values() if re.search(rf"self\.{name}\b", code)]
        parameters = [
            name if self.defaults[texts] is None else f"{name}={self.defaults[texts]}"
            for texts, name in self.parameters.items()
        ]
        return Class(self.name, list(inputs.values()), body, members, parameters, kept)

    def _new_input(self, name: str) -> str:
        if MEMBER.fullmatch(name):
            member = self.program.members[name]
            return self.program.new_variable(member.path[-1:], member.kind)
        starts = [
            each.targets[0] for each in self.first.block.statements if name in each.reads and len(each.targets) == 1
        ]
        role = self.program.variables[name].role
        for state in (self.program.variables[each].role for each in starts):
            role = f"{state}0" if state in ("h", "c") else role
        return self.program.new_variable(role=role)


def _factor(texts: tuple[str, ...], base: tuple[str, ...], *, any_size: bool = False) -> int | None:
    """The k for which each number is k times that of `base`."""
    if not all(text.isdigit() for text in (*texts, *base)) or min(map(int, base)) <= 2:
        return None
    factor = int(texts[0]) // int(base[0])
    fits = factor > 1 and all(int(text) == factor * int(each) for text, each in zip(texts, base, strict=True))
    return factor if fits and (any_size or factor <= _LARGEST_FACTOR) else None


def _title(program: Program, block: Block) -> str:
    code = "\n".join(each.text for each in walk(block.statements))
    if block.kind == "loop":
        states = {program.variables[name].role for each in block.statements for name in each.writes}
        if {"i", "f", "o", "h", "c"} <= states:
            return "LSTM"
        return "GRU" if {"z", "r", "n"} <= states else "Recurrence"
    if block.kind == "conv_block":
        return "ConvBlock"
    if "softmax" in code:
        return "AttentionBlock"
    join = next(each for each in reversed(block.statements) if len(set(each.reads)) > 1 or each is block.statements[0])
    if " + " not in join.text:
        return "Block"
    written = {name for each in block.statements for name in each.targets}
    if not written.issuperset(join.reads):
        return "ResidualBlock"
    # The longer branch comes first.
    shortcut = next(name for each in reversed(block.statements) for name in each.targets if name in join.reads)
    program.variables[shortcut].role = "shortcut"
    return "ProjectionBlock"


def _with_sequentials(program: Program, body: list[Statement]) -> list[Statement]:
    """Put a run of blocks that have no names of their own into an nn.Sequential."""
    reads = Counter(name for each in body for name in (*each.reads, *each.members))
    runs: list[tuple[Path | None, list[Statement]]] = []
    for statement in body:
        call = re.fullmatch(r"(m\d+)\((v\d+)\)", statement.text) if len(statement.targets) == 1 else None
        member = program.members[call[1]] if call and reads[call[1]] == 1 else None
        is_numbered = member and member.children and (not member.path or member.path[-1].isdigit())
        path = member.path[:-1] if member and is_numbered else None
        follows = call and runs and runs[-1][1][-1].targets == (call[2],) and reads[call[2]] == 1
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
