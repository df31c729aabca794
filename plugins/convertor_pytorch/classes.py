"""Turns each block into a call of a member, so that the blocks that look alike can be one class."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping

from convertor.ir import UniqueNames
from convertor_pytorch.blocks import Block, find_blocks
from convertor_pytorch.class_writer import ClassWriter
from convertor_pytorch.lines import drop_dead_code
from convertor_pytorch.loop_results import return_the_same
from convertor_pytorch.loops import name_choices, order_by_use, run_forward
from convertor_pytorch.names import attribute_names, name_tensors_by_use
from convertor_pytorch.program import Class, Member, Path, Program, Statement
from convertor_pytorch.syntax import captures

_SHORTEST_SEQUENTIAL = 3


def make_classes(program: Program, inputs: list[str], body: list[Statement]) -> list[Class]:
    """The classes of the module, the whole network last."""
    name_tensors_by_use(program, body)
    position = {statement: index for index, statement in enumerate(body)}
    places = {block: block.place for block in find_blocks(program, body)}
    blocks = sorted(places, key=lambda block: position[places[block]])
    readers = Counter(name for statement in body for name in statement.reads)
    loops = [block for block in blocks if block.kind == "loop"]
    for block in loops:
        order_by_use(block)
        run_forward(program, block)
        name_choices(program, block.place)
    readers.update(return_the_same(program, loops))
    # Blocks that have the same code and the same members are one instance, called several times.
    patterns = {block: (block.pattern(program), block.find_outputs(readers)) for block in blocks}
    instances = {block: (patterns[block], *block.members, *block.numbers) for block in blocks}
    _find_own_members(body, instances)
    groups: dict[object, list[Block]] = defaultdict(list)
    for block in blocks:
        groups[patterns[block], *(name in block.own for name in block.members)].append(block)

    names, classes, replacements = UniqueNames(["Net"]), [], dict[Statement, list[Statement]]()
    for group in groups.values():
        distinct = {instances[block]: block for block in group}
        writer = ClassWriter(program, list(distinct.values()), names)
        placeholders = dict(zip(distinct, writer.instances(), strict=True))
        for block in group:
            replacements |= {statement: [] for statement in block.statements}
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
    arguments = ", ".join(name + ".flip(1)" * (name in block.flipped) for name in block.inputs)
    results = {
        name: program.new_variable(role=program.variables[name].role) if name in block.flipped else name
        for name in block.outputs
    }
    flips = [Statement((name,), f"{result}.flip(1)") for name, result in results.items() if result != name]
    return [Statement(tuple(results.values()), f"{member}({arguments})"), *flips]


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
