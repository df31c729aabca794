"""Finds the nodes whose answers would change if a sequence came in chunks, or with padding."""

from __future__ import annotations

from collections.abc import Container

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.binding import operator_of
from convertor.dialects.cntk.operator import BUILT_IN, Operator
from convertor.dialects.cntk.operators import sequences
from convertor.dialects.cntk.operators.recurrent import OptimizedRNNStack
from convertor.ir import Graph, Node, Problem, Value, sorted_nodes
from convertor.translate.to_onnx.stream import NEEDS_WHOLE_SEQUENCES, lookahead

_MOVE_STEPS = (sequences.GatherPacked, sequences.ScatterPacked, sequences.ToSequenceLike)
_KEEP_ORDER_OF_STEPS = (*_MOVE_STEPS, sequences.PackedIndex, sequences.ToSequence)


def first_to_read_padding(graph: Graph) -> Node | None:
    """A node through which padding at the end of a sequence would change the results for its real steps."""
    if not any(value.tensor_type.sequence for value in graph.inputs):
        return None
    return next((node for node in sorted_nodes(graph.nodes) if _reads_later_steps(operator_of(node))), None)


def _reads_later_steps(operator: Operator) -> bool:
    if isinstance(operator, sequences.SequenceSlice):
        return operator.begin < 0 or (operator.end or 0) < 0
    if isinstance(operator, sequences.PastValue):  # A state that is a sequence gives its last step.
        return any(type.sequence for type in operator.input_types[1:])
    if isinstance(operator, OptimizedRNNStack):
        return operator.bidirectional and operator.over_time
    reduces_time = any(type.sequence for type in operator.input_types) and not operator.output_type.sequence
    return (operator.temporal or reduces_time) and not isinstance(operator, _KEEP_ORDER_OF_STEPS)


def stream_problems(graph: Graph) -> list[Problem]:
    """Only the first such node on each path is listed."""
    streamed = {value.tensor_type.sequence for value in graph.inputs} - {None}
    provisional: set[Value] = set()  # Computed from a last step, so only valid after the last chunk.
    refused: set[Value] = set()
    problems = []
    for node in sorted_nodes(graph.nodes):
        operator = operator_of(node)
        reads_last_step = not provisional.isdisjoint(node.operands)
        if not refused.isdisjoint(node.operands):
            refused.update(node.results)
        elif error := _reason_to_refuse(operator, streamed, reads_last_step=reads_last_step):
            problems.append(Problem(node, error))
            refused.update(node.results)
        elif reads_last_step or (isinstance(operator, sequences.SequenceSlice) and operator.begin < 0):
            provisional.update(node.results)
    return problems


def _reason_to_refuse(
    operator: Operator, streamed: Container[str | None], *, reads_last_step: bool
) -> ConvertorError | None:
    reads = [type.sequence in streamed for type in operator.input_types]
    gives = all(value.tensor_type.sequence in streamed for value in operator.node.results)
    if isinstance(operator, sequences.FutureValue):
        return lookahead()
    if reads_last_step and gives:
        why = "it needs the last step of a sequence, which is not known until the stream ends"
    elif isinstance(operator, sequences.SequenceSlice):
        if reads[0] and (operator.begin, operator.end) in ((0, 1), (-1, None)):
            return None
        why = "it slices the whole sequence, not a chunk"
    elif isinstance(operator, sequences.PastValue) and any(type.sequence for type in operator.input_types[1:]):
        why = "it starts from the end of a sequence, which is not known until the stream ends"
    elif operator.temporal and operator.op not in BUILT_IN:
        why = "it works along time, and its state is not known"
    elif isinstance(operator, _MOVE_STEPS) or ((any(reads) or operator.temporal) and not gives):
        why = "it needs the whole sequence at once"
    else:
        return None
    return ConvertorError(why, NEEDS_WHOLE_SEQUENCES)
