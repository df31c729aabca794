"""Gives loops with the same cell the same inputs and results, so that they can be one class."""

from __future__ import annotations

import ast
from collections import defaultdict
from typing import NamedTuple

from convertor_pytorch.blocks import Block
from convertor_pytorch.loops import order_by_use, state_letters, whole_steps
from convertor_pytorch.program import Program, Statement
from convertor_pytorch.syntax import captures, fits, renamed

_FILLS = ("V.new_ANY(V.shape[0], X)", "V.new_full((V.shape[0], X), X)")


def start_the_same(program: Program, blocks: list[Block]) -> None:
    """Where equal cells start differently, as an encoder and its decoder do, the caller makes the first states."""
    groups: dict[object, list[Block]] = defaultdict(list)
    for block in blocks:
        starts = _starts(block)
        cell = Block([each.copy() for each in block.statements if each not in starts], block.kind)
        _take_results(cell)
        groups[cell.pattern(program)].append(block)
    for group in groups.values():
        forms = {Block(_starts(block), "").pattern(program) for block in group}
        for block in group if len(forms) > 1 else ():
            _pass_starts(program, block)


def _starts(block: Block) -> list[Statement]:
    written = set(block.place.writes)
    return [each for each in block.statements if each.body is None and written.intersection(each.targets)]


def _pass_starts(program: Program, block: Block) -> None:
    writers = {name: each for each in block.statements for name in each.targets}
    made: dict[str, Statement] = {}
    for start in _starts(block):
        if not fits(start.value, *_FILLS) or len(set(start.operands)) > 1:
            continue
        like = start.operands[0]
        while like in writers and len(sources := whole_steps(program, writers[like])) == 1:
            (like,) = sources
        if like not in writers:
            value = renamed(start.value, {start.operands[0]: like})
            if (text := ast.dump(value)) not in made:
                made[text] = Statement((program.new_variable(role="start"),), value)
            given = program.new_variable()
            start.value, block.passed[given] = ast.Name(given), made[text]
    order_by_use(block)


class _Result(NamedTuple):
    """The statements that make a list, add each step to it, and stack it."""

    start: Statement
    append: Statement
    stack: Statement


def return_the_same(program: Program, blocks: list[Block]) -> list[str]:
    """Give each loop the results of all that are like it, so that the layers of an encoder can be one class.

    Returns the new variables, which nothing reads.
    """
    groups: dict[object, list[tuple[Block, dict[int, _Result]]]] = defaultdict(list)
    for block in blocks:
        results = _take_results(block)
        groups[block.pattern(program)].append((block, results))
    unread = []
    for group in groups.values():
        wanted = {position: result for _, results in group for position, result in results.items()}
        for block, results in group:
            for position in wanted.keys() - results.keys():
                results[position] = _copy(program, wanted[position], _steps(block)[position])
                unread.append(results[position].stack.targets[0])
            _put_results(program, block, results)
    return unread


def _steps(block: Block) -> list[str]:
    """The variables that the loop writes, the latest first, which puts h before c."""
    return [name for each in reversed(block.place.body or ()) for name in each.targets]


def _take_results(block: Block) -> dict[int, _Result]:
    """Remove the results from the block, and return each by the position of its variable in `_steps`."""
    results, body, steps = dict[int, _Result](), block.place.body or [], _steps(block)
    for append in list(body):
        match = captures(append.value, "V.append(V)")
        if match and match[1] in steps and steps.index(match[1]) not in results:
            users = [
                each for each in block.statements if each.body is None and match[0] in (*each.targets, *each.reads)
            ]
            if len(users) == 2:
                results[steps.index(match[1])] = _Result(users[0], append, users[1])
                block.statements = [each for each in block.statements if each not in users]
                body.remove(append)
    return results


def _copy(program: Program, result: _Result, step: str) -> _Result:
    steps = program.new_variable(role="outputs")
    stack = Statement((program.new_variable(),), renamed(result.stack.value, {result.start.targets[0]: steps}))
    return _Result(Statement((steps,), "[]"), Statement((), f"{steps}.append({step})"), stack)


def _put_results(program: Program, block: Block, results: dict[int, _Result]) -> None:
    loop, steps, letters = block.place, _steps(block), state_letters(program, block.place)
    assert loop.body is not None
    states = {name for each in block.statements if each is not loop for name in each.targets}
    has_update = any(states.intersection(each.targets) for each in loop.body[-1:])
    for position, (start, append, stack) in sorted(results.items()):
        block.statements.insert(block.statements.index(loop), start)
        loop.body.insert(len(loop.body) - has_update, append)
        block.statements.append(stack)
        if len(results) > 1 and letters.get(steps[position]) in ("h", "c"):
            for name in (*start.targets, *stack.targets):
                program.variables[name].role = f"{letters[steps[position]]}s"
