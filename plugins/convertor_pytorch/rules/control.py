"""Loops and branches, as Python's own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from convertor.ir import DType, Graph, Node, Value, downstream
from convertor.onnx import Scan
from convertor_pytorch.program import Statement
from convertor_pytorch.rules.gates import gate_letters, state_names
from convertor_pytorch.translator import Translator, rule
from convertor_pytorch.values import dtype_of, least_rank, rank

_ACCUMULATIONS = {"Add": ("cumsum", 0), "Mul": ("cumprod", 1)}


class State(NamedTuple):
    start: str
    dtype: DType
    role: str


Step = Callable[[list[str], list[str]], tuple[list[str], list[str]]]
"""From the states and the items of one step to the next states and the step's results."""


def emit_loop(
    t: Translator, states: Sequence[State], iterables: Sequence[str], step: Step
) -> tuple[list[str], list[str]]:
    """Add a `for` loop. Returns the variables of the final states, and those of the lists of results."""
    new = t.program.new_variable
    current, items = [new(role=state.role) for state in states], [new(role="step") for _ in iterables]
    t.statements += [Statement((name,), state.start) for name, state in zip(current, states, strict=True)]
    body: list[Statement] = []
    with t.block(body, {name: state.dtype for name, state in zip(current, states, strict=True)}):
        following, results = step(current, items)
    lists = [new(role="outputs") for _ in results]
    body += [Statement((), f"{each}.append({result})") for each, result in zip(lists, results, strict=True)]
    if current:
        body.append(Statement(tuple(current), ", ".join(following)))
    t.statements += [Statement((each,), "[]") for each in lists]
    header = iterables[0] if len(iterables) == 1 else f"zip({', '.join(iterables)}, strict=True)"
    t.statements.append(Statement(tuple(items), header, body))
    return current, lists


def steps_of(t: Translator, sequence: str, axis: int, *, backward: bool) -> str:
    if axis == 0 and sequence in t.swaps:
        sequence, axis = t.swaps[sequence], 1
    return f"reversed({sequence}.unbind({axis}))" if backward else f"{sequence}.unbind({axis})"


def stacked(t: Translator, steps: str, axis: int, *, backward: bool) -> str:
    return t.emit(f"torch.stack({steps}{'[::-1]' * backward}, dim={axis})")


def _run_body(t: Translator, body: Graph, inputs: Sequence[str]) -> list[str]:
    for value, variable in zip(body.inputs, inputs, strict=True):
        t.bind(value, variable)
    t.gates |= gate_letters(body)
    t.add_graph(body)
    return [t.tensor(value) for value in body.outputs]


def _states(t: Translator, starts: Sequence[Value], names: Sequence[str]) -> list[State]:
    states = []
    for value, name in zip(starts, names, strict=True):
        start, dtype = t.tensor(value), dtype_of(value)
        # Each loop makes its own zeros, so that it can become a class.
        states.append(
            State(t.filled(t.shapes[start], t.fills[start], dtype) if start in t.fills else start, dtype, name)
        )
    return states


@rule("Scan")
def accumulation(t: Translator, node: Node) -> list[str | None] | None:
    """A loop that only adds up or multiplies its steps."""
    scan = Scan.of(node)
    if not len(scan.states) == len(scan.inputs) == len(scan.outputs) == 1 or t.is_read(node.outputs[0]):
        return None
    (state,), (sequence,), (result,) = scan.states, scan.inputs, scan.outputs
    steps = [each for each in scan.body.nodes if each.op != "Identity" or "convertor.stop_gradient" in each.metadata]
    if len(steps) != 1 or steps[0].op not in _ACCUMULATIONS or set(steps[0].operands) != {state.current, sequence.step}:
        return None
    method, neutral = _ACCUMULATIONS[steps[0].op]
    is_passed_on = set(scan.body.outputs) <= set(downstream([steps[0].output]))
    is_alike = state.current.shape == sequence.step.shape and None not in (state.current.shape or (None,))
    is_forward = not sequence.backward and not result.backward and sequence.axis == result.axis == 0
    is_exact = dtype_of(sequence.whole) in (DType.FLOAT32, DType.FLOAT64)
    if not (is_passed_on and is_alike and is_forward and is_exact) or t.fills.get(t.tensor(state.start)) != neutral:
        return None
    x = t.tensor(sequence.whole)
    if x in t.swaps:
        return [None, t.swapped(t.emit(f"{t.swaps[x]}.{method}(1)"), rank(sequence.whole))]
    return [None, f"{x}.{method}(0)"]


@rule("Scan")
def scanning_loop(t: Translator, node: Node) -> list[str]:
    scan = Scan.of(node)
    count, last = len(scan.states), scan.inputs[-1]

    def step(states: list[str], items: list[str]) -> tuple[list[str], list[str]]:
        results = _run_body(t, scan.body, states + items)
        return results[:count], results[count:]

    iterables = [steps_of(t, t.tensor(each.whole), each.axis, backward=each.backward) for each in scan.inputs]
    if len(iterables) == 1 and not last.step.uses and last.step not in scan.body.outputs:
        iterables = [f"range({t.shape(last.whole)[last.axis]})"]
    names = state_names([each.current for each in scan.states], [each.following for each in scan.states])
    finals, lists = emit_loop(t, _states(t, [each.start for each in scan.states], names), iterables, step)
    results = []
    for steps, (value, _, axis, backward) in zip(lists, scan.outputs, strict=True):
        if value and axis == 0 and least_rank(value) > 1 and any(map(_takes_batch_first, value.readers)):
            results.append(t.swapped(stacked(t, steps, 1, backward=backward), rank(value)))
        else:
            results.append(stacked(t, steps, axis, backward=backward))
    return finals + results


def _takes_batch_first(node: Node) -> bool:
    return node.op == "Scan" or (node.op == "Transpose" and node.attributes.get("perm", ())[:2] == (1, 0))


@rule("Loop")
def loop(t: Translator, node: Node) -> list[str]:
    body, limit, condition = node.attributes["body"], node.input(0), node.input(1)
    starts = [value for value in node.inputs[2:] if value]
    going = State(t.tensor(condition) if condition else t.emit(t.filled((), True, DType.BOOL)), DType.BOOL, "going")

    def step(states: list[str], items: list[str]) -> tuple[list[str], list[str]]:
        if condition:
            t.statements.append(Statement((), f"not {states[0]}", [Statement((), keyword="break")], "if"))
        shape = body.inputs[0].shape or ()
        index = t.emit(f"torch.full({shape and '(1,)'}, {items[0]}{t.placement(DType.INT64)})", role="index")
        results = _run_body(t, body, [index, *states])
        return results[: len(states)], results[len(states) :]

    iterable = f"range({t.sizes(limit)[0]})" if limit else "itertools.count()"
    names = state_names(body.inputs[2:], body.outputs[1:])
    finals, lists = emit_loop(t, [going, *_states(t, starts, names)], [iterable], step)
    return finals[1:] + [stacked(t, steps, 0, backward=False) for steps in lists]


@rule("If")
def branch(t: Translator, node: Node) -> list[str]:
    known, branches = t.number(node.operands[0]), [node.attributes[name] for name in ("then_branch", "else_branch")]
    if known is not None:
        return _run_body(t, branches[0 if known else 1], [])
    results = [t.program.new_variable() for _ in node.outputs]
    for keyword, test, graph in zip(("if", "else"), (t.tensor(node.operands[0]), "()"), branches, strict=True):
        body: list[Statement] = []
        with t.block(body):
            chosen = _run_body(t, graph, [])
        body += [Statement((name,), value) for name, value in zip(results, chosen, strict=True)]
        t.statements.append(Statement((), test, body, keyword))
    return results
