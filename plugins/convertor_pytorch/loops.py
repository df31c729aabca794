"""Makes a loop that becomes a class read like a textbook cell."""

from __future__ import annotations

import re
from collections import defaultdict

from convertor_pytorch.blocks import Block, data_reads
from convertor_pytorch.program import MEMBER, VARIABLE, Program, Statement, walk

GATE_LETTERS = frozenset("ifgozrn")
_REVERSED = re.compile(r"reversed\((v\d+\.unbind\(1\))\)")
_STACKED_BACKWARD = re.compile(r"(torch\.stack\(v\d+)\[::-1\](, dim=1\))")
_STEP_BY_STEP = re.compile(r"m\d+\(v\d+\)|v\d+\.(?:chunk|split)\(.*, dim=2\)|v\d+\[\.\.\., [^,]*\]")


def run_forward(block: Block) -> tuple[set[str], set[str]]:
    """Turn a backward loop into a forward one, so that both directions can be one class.

    Returns the inputs that the caller must flip first, and the outputs that it must flip back.
    """
    loop = _loop_of(block)
    stepped = set(VARIABLE.findall(loop.text))
    stacks = [each for each in block.statements if each.text.startswith("torch.stack(")]
    is_backward = len(_REVERSED.findall(loop.text)) == len(VARIABLE.findall(loop.text)) > 0
    if not is_backward or not all(_STACKED_BACKWARD.fullmatch(each.text) for each in stacks):
        return set(), set()
    sequences, other = set(stepped), {name for each in loop.body or () for name in data_reads(each)}
    for statement in reversed(block.statements):
        if statement is loop or stepped.isdisjoint(statement.targets):
            other.update(data_reads(statement) if statement is not loop else ())
        elif _STEP_BY_STEP.fullmatch(statement.text):
            stepped.update(statement.reads)
            sequences = sequences - set(statement.targets) | set(statement.reads)
        else:
            return set(), set()
    if not stepped.isdisjoint(other):
        return set(), set()
    loop.text = _REVERSED.sub(r"\1", loop.text)
    for each in stacks:
        each.text = _STACKED_BACKWARD.sub(r"\1\2", each.text)
    return sequences, {each.targets[0] for each in stacks}


def name_after_gates(program: Program, block: Block) -> None:
    """What feeds only one gate gets that gate's letter: `input_f`, `recurrent_f`, `x_f`."""
    loop = _loop_of(block)
    feeds: dict[str, set[str]] = defaultdict(set)
    stepped = set(loop.members)
    for statement in reversed(list(walk(block.statements))):
        if statement is loop:
            for item, sequence in zip(loop.targets, VARIABLE.findall(loop.text), strict=False):
                feeds[sequence] |= feeds[item]
                if letter := _only(feeds[item]):
                    program.variables[item].role, program.variables[sequence].role = f"x_{letter}", f"xs_{letter}"
            continue
        roles = [program.variables[name].role for name in statement.targets]
        letters = set(roles) & GATE_LETTERS or {each for name in statement.targets for each in feeds[name]} or {""}
        is_sum = len(roles) == 1 and not roles[0] and " + " in statement.text and statement.members != []
        if is_sum and (letter := _only(letters)) and statement in (loop.body or ()):
            program.variables[statement.targets[0]].role = letter
        for name in (*VARIABLE.findall(statement.text), *MEMBER.findall(statement.text)):
            feeds[name] |= letters
    members = {name: program.members[name] for name in block.members}
    are_named = len({member.path for member in members.values() if member.is_layer}) > 1
    for name, member in members.items():
        kind = {"fc": "recurrent" if name in stepped else "input", "scale": "peephole"}.get(member.kind, member.kind)
        letter = "" if are_named and member.path else _only(feeds[name])
        block.kinds[name] = f"{kind}_{letter}" if letter else kind


def _only(letters: set[str]) -> str:
    return next(iter(letters)) if len(letters) == 1 else ""


def _loop_of(block: Block) -> Statement:
    return next(each for each in block.statements if each.body is not None)
