"""Makes a loop that becomes a class read like a textbook cell."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

from convertor_pytorch.blocks import Block, data_reads
from convertor_pytorch.program import Member, Program, Statement, walk
from convertor_pytorch.syntax import begins_with, captures, contains, fits, items_of, placeholder, rewritten

GATE_LETTERS = frozenset("ifgozrn")
_BACKWARD_STEPS, _BACKWARD_STACK = "reversed(V.unbind(1))", "torch.stack(V[::-1], dim=1)"
_STEP_BY_STEP = ("M(V)", "V.chunk(X, dim=2)", "V.split(X, dim=2)", "V[..., X]")


def order_by_use(block: Block) -> None:
    """Put what comes before the loop in the order in which its body needs it, so that equal cells look equal."""
    loop = block.place
    index, order = block.statements.index(loop), dict.fromkeys(name for each in loop.body or () for name in each.reads)
    rank = {name: position for position, name in enumerate(order)}
    if len(loop.targets) > 1 and isinstance(call := loop.value, ast.Call):
        pairs = sorted(zip(loop.targets, call.args, strict=True), key=lambda pair: rank.get(pair[0], -1))
        loop.targets = tuple(item for item, _ in pairs)
        loop.value = ast.Call(call.func, [iterable for _, iterable in pairs], call.keywords)
    writers = {name: each for each in block.statements[:index] for name in each.targets}
    states = [name for name in order if name in loop.writes]
    ordered: dict[Statement, None] = {}
    wanted = [*loop.variables, *(name for name in order if name not in states), *states, *writers]
    # The lists of results come last.
    pending = [(name, False) for name in reversed(wanted) if name in writers and not writers[name].is_empty_list]
    while pending:
        name, is_ready = pending.pop()
        if is_ready:
            ordered[writers[name]] = None
        elif writers[name] not in ordered:
            pending += [(name, True), *((each, False) for each in reversed(writers[name].reads) if each in writers)]
    block.statements[:index] = dict.fromkeys([*ordered, *block.statements[:index]])


def run_forward(program: Program, block: Block) -> None:
    """Turn a backward loop into a forward one over flipped sequences, so that both directions can be one class."""
    loop = block.place
    stepped = set(loop.variables)
    stacks = [each for each in block.statements if begins_with(each.value, "torch.stack(...)")]
    is_backward = all(fits(each, _BACKWARD_STEPS) for each in loop.iterables)
    if not is_backward or not all(fits(each.value, _BACKWARD_STACK) for each in stacks):
        return
    sequences, other = set(stepped), {name for each in loop.body or () for name in data_reads(each)}
    for statement in reversed(block.statements):
        if statement is loop or stepped.isdisjoint(statement.targets):
            other.update(data_reads(statement) if statement is not loop else ())
        elif sources := whole_steps(program, statement):
            stepped |= sources
            sequences = sequences - set(statement.targets) | sources
        else:
            return
    if not stepped.isdisjoint(other):
        return
    loop.value = rewritten(loop.value, _BACKWARD_STEPS, "X.unbind(1)")
    for each in stacks:
        each.value = rewritten(each.value, _BACKWARD_STACK, "torch.stack(X, dim=1)")
    block.flipped = sequences | {each.targets[0] for each in stacks}


def whole_steps(program: Program, statement: Statement) -> set[str]:
    """The sequence that the statement works on, if it treats each step alike and by itself."""
    if not fits(statement.value, *_STEP_BY_STEP) and not _scaling(program, statement):
        return set()
    return {name for name in statement.reads if program.variables[name].role != "scale"}


def _scaling(program: Program, statement: Statement) -> tuple[str, str] | None:
    """The factor and the other operand, if the statement applies a stabilizer."""
    operands = captures(statement.value, "V * V")
    return next(((a, b) for a, b in permutations(operands, 2) if program.variables[a].role == "scale"), None)


def _next_states(loop: Statement) -> dict[str, str]:
    """For each state, the variable that the loop's last statement assigns to it."""
    updates = [each for each in (loop.body or [])[-1:] if all(placeholder(item, "v") for item in items_of(each.value))]
    return {state: new for each in updates for state, new in zip(each.targets, each.reads, strict=False)}


def _choices(loop: Statement) -> Iterator[tuple[str, ...]]:
    """Each `result = torch.where(mask, other, state)` as those four variables."""
    states = _next_states(loop)
    for statement in loop.body or ():
        if (choice := captures(statement.value, "torch.where(V, V, V)")) and choice[2] in states:
            yield *statement.targets, *choice


def state_letters(program: Program, loop: Statement) -> dict[str, str]:
    """The name of the state, such as h, for each variable that holds its old or its new value."""
    letters = {
        name: program.variables[state].role for state, new in _next_states(loop).items() for name in (state, new)
    }
    return letters | {name: letters[state] for result, _, other, state in _choices(loop) for name in (result, other)}


def name_choices(program: Program, loop: Statement) -> None:
    """A cell may restart, `h_old = where(restart, h_start, h)`, or skip padding: `h = where(is_real, h_new, h)`."""
    sequences = loop.sequences
    items = {each.targets[0]: each.reads[0] for each in loop.body or () if len(each.targets) == len(each.reads) == 1}
    for result, mask, other, state in _choices(loop):
        letter = program.variables[state].role
        roles = {mask: "is_real", other: f"{letter}_new"}
        if other in sequences:
            roles = {mask: "restart", sequences[other]: f"{letter}_start", result: f"{letter}_old"}
            roles |= {sequences[item]: "is_first" for item in sequences if item == items.get(mask)}
        for name, role in roles.items():
            if name not in _next_states(loop).values():
                program.variables[name].role = program.variables[name].role or role


def name_after_gates(program: Program, block: Block) -> list[Member]:
    """What feeds only one gate gets that gate's letter: `input_f`, `recurrent_f`, `x_f`. Returns the own members."""
    loop, letters = block.place, _spread_letters(program, block)
    for item, sequence in loop.sequences.items():
        if letter := letters.get(item):
            program.variables[item].role, program.variables[sequence].role = f"x_{letter}", f"xs_{letter}"
    letters |= _name_scales(program, block, letters)
    for statement in loop.body or ():
        variable = program.variables[statement.targets[0]] if len(statement.targets) == 1 else None
        if variable and not variable.role and contains(statement.value, "X + X"):
            variable.role = letters.get(statement.targets[0], "")
    members = [replace(program.members[name], kind=_kind(program, name, loop)) for name in block.own]
    own_names = [(member.path, member.kind) for member in members]
    are_telling = len(set(own_names)) == len(members) and len({member.path for member in members}) > 1
    for name, member in zip(block.own, members, strict=True):
        if member.kind == "peephole":
            program.members[name].start = "torch.zeros"
        if name in letters and not (are_telling and member.path):
            member.kind, member.path = f"{member.kind}_{letters[name]}", ()
    return members


def _name_scales(program: Program, block: Block, gates: dict[str, str]) -> dict[str, str]:
    """Several stabilizers are told apart by operand and gate, as in `scale_hf`. Returns those letters by member."""
    states = state_letters(program, block.place)
    sources = {each.targets[0]: each.members[0] for each in block.statements if each.targets and each.members}
    scalings = [(each, pair) for each in walk(block.statements) if (pair := _scaling(program, each))]
    letters = {}
    for statement, (scale, operand) in scalings if len(scalings) > 1 else ():
        letter = states.get(operand, "x" * (statement in block.statements)) + gates.get(scale, "")
        if letter and scale in sources:
            program.variables[scale].role, letters[sources[scale]] = f"scale_{letter}", letter
    return letters


def _spread_letters(program: Program, block: Block) -> dict[str, str]:
    loop = block.place
    feeds: dict[str, set[str]] = defaultdict(set)
    for statement in reversed(list(walk(block.statements))):
        if statement is loop:
            for item, sequence in loop.sequences.items():
                feeds[sequence] |= feeds[item]
            continue
        roles = {program.variables[name].role for name in statement.targets}
        letters = roles & GATE_LETTERS or {each for name in statement.targets for each in feeds[name]} or {""}
        for name in (*data_reads(statement), *statement.members):
            feeds[name] |= letters
    return {name: letter for name, letters in feeds.items() if len(letters) == 1 for letter in letters if letter}


def _kind(program: Program, name: str, loop: Statement) -> str:
    kind, body = program.members[name].kind, loop.body or []
    if kind != "fc":
        return "peephole" if kind == "scale" and name in loop.members else kind
    if name not in loop.members:
        return "input"
    hidden = {each for each in loop.writes if program.variables[each].role == "h"}
    for statement in body:
        if fits(statement.value, "P * P", "torch.where(...)") and hidden.intersection(statement.reads):
            hidden.update(statement.targets)
    calls = [each for each in body if name in each.members]
    if any(hidden.intersection(each.reads) for each in calls):
        return "recurrent"
    results = {target for each in calls for target in each.targets}
    if any(program.variables[state].role == "h" and new in results for state, new in _next_states(loop).items()):
        return "projection"
    recalled = {target for each in body if each.members and hidden.intersection(each.reads) for target in each.targets}
    sums = (set(captures(each.value, "V + V")) for each in body)
    return "input" if any(terms & results and terms & recalled for terms in sums) else kind
