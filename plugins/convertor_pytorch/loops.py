"""Makes a loop that becomes a class read like a textbook cell."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import replace

from convertor_pytorch.blocks import Block, data_reads
from convertor_pytorch.program import VARIABLE, Member, Program, Statement, walk

GATE_LETTERS = frozenset("ifgozrn")
_SEQUENCE = re.compile(r"reversed\(v\d+\.unbind\(-?\d+\)\)|v\d+\.unbind\(-?\d+\)")
_REVERSED = re.compile(r"reversed\((v\d+\.unbind\(1\))\)")
_STACKED_BACKWARD = re.compile(r"(torch\.stack\(v\d+)\[::-1\](, dim=1\))")
_STEP_BY_STEP = re.compile(r"m\d+\(v\d+\)|v\d+\.(?:chunk|split)\(.*, dim=2\)|v\d+\[\.\.\., [^,]*\]")


def order_by_use(block: Block) -> None:
    """Put what comes before the loop in the order in which its body needs it, so that equal cells look equal."""
    loop = block.place
    index, order = block.statements.index(loop), dict.fromkeys(name for each in loop.body or () for name in each.reads)
    rank = {name: position for position, name in enumerate(order)}
    sequences = _SEQUENCE.findall(loop.text)
    if len(sequences) == len(loop.targets) > 1:
        pairs = sorted(zip(loop.targets, sequences, strict=True), key=lambda pair: rank.get(pair[0], -1))
        loop.targets = tuple(item for item, _ in pairs)
        loop.text = f"zip({', '.join(sequence for _, sequence in pairs)}, strict=True)"
    writers = {name: each for each in block.statements[:index] for name in each.targets}
    states = [name for name in order if name in loop.writes]
    ordered: dict[Statement, None] = {}
    wanted = [*VARIABLE.findall(loop.text), *(name for name in order if name not in states), *states, *writers]
    # The lists of results come last.
    pending = [(name, False) for name in reversed(wanted) if name in writers and writers[name].text != "[]"]
    while pending:
        name, is_ready = pending.pop()
        if is_ready:
            ordered[writers[name]] = None
        elif writers[name] not in ordered:
            pending += [(name, True), *((each, False) for each in reversed(writers[name].reads) if each in writers)]
    block.statements[:index] = dict.fromkeys([*ordered, *block.statements[:index]])


def run_forward(block: Block) -> None:
    """Turn a backward loop into a forward one over flipped sequences, so that both directions can be one class."""
    loop = block.place
    stepped = set(VARIABLE.findall(loop.text))
    stacks = [each for each in block.statements if each.text.startswith("torch.stack(")]
    is_backward = len(_REVERSED.findall(loop.text)) == len(VARIABLE.findall(loop.text)) > 0
    if not is_backward or not all(_STACKED_BACKWARD.fullmatch(each.text) for each in stacks):
        return
    sequences, other = set(stepped), {name for each in loop.body or () for name in data_reads(each)}
    for statement in reversed(block.statements):
        if statement is loop or stepped.isdisjoint(statement.targets):
            other.update(data_reads(statement) if statement is not loop else ())
        elif _STEP_BY_STEP.fullmatch(statement.text):
            stepped.update(statement.reads)
            sequences = sequences - set(statement.targets) | set(statement.reads)
        else:
            return
    if not stepped.isdisjoint(other):
        return
    loop.text = _REVERSED.sub(r"\1", loop.text)
    for each in stacks:
        each.text = _STACKED_BACKWARD.sub(r"\1\2", each.text)
    block.flipped = sequences | {each.targets[0] for each in stacks}


def name_after_gates(program: Program, block: Block) -> list[Member]:
    """What feeds only one gate gets that gate's letter: `input_f`, `recurrent_f`, `x_f`. Returns the own members."""
    loop, letters = block.place, _spread_letters(program, block)
    for item, sequence in zip(loop.targets, VARIABLE.findall(loop.text), strict=False):
        if letter := letters.get(item):
            program.variables[item].role, program.variables[sequence].role = f"x_{letter}", f"xs_{letter}"
    for name, letter in letters.items():
        variable = program.variables.get(name)
        if variable and variable.role == "scale":
            variable.role = f"scale_{letter}"
    for statement in loop.body or ():
        variable = program.variables[statement.targets[0]] if len(statement.targets) == 1 else None
        if variable and not variable.role and " + " in statement.text:
            variable.role = letters.get(statement.targets[0], "")
    members = [replace(program.members[name], kind=_kind(program, name, loop)) for name in block.own]
    own_names = [(member.path, member.kind) for member in members]
    are_telling = len(set(own_names)) == len(members) and len({member.path for member in members}) > 1
    for name, member in zip(block.own, members, strict=True):
        if name in letters and not (are_telling and member.path):
            member.kind, member.path = f"{member.kind}_{letters[name]}", ()
    return members


def _spread_letters(program: Program, block: Block) -> dict[str, str]:
    loop = block.place
    feeds: dict[str, set[str]] = defaultdict(set)
    for statement in reversed(list(walk(block.statements))):
        if statement is loop:
            for item, sequence in zip(loop.targets, VARIABLE.findall(loop.text), strict=False):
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
        if re.fullmatch(r"[vm]\d+ \* [vm]\d+|torch\.where.*", statement.text) and hidden.intersection(statement.reads):
            hidden.update(statement.targets)
    return "recurrent" if any(name in each.members and hidden.intersection(each.reads) for each in body) else kind
