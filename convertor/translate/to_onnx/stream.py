"""The state that a model made with --stateful hands from one chunk to the next."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NoReturn

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.shapes import BATCH, text
from convertor.dialects.onnx.builder import Builder
from convertor.dialects.ports import SEQUENCE_START, state_names
from convertor.ir import DType, Shape, TensorType, Value

NEEDS_WHOLE_SEQUENCES = "leave out --stateful and feed whole sequences"


def lookahead() -> ConvertorError:
    return ConvertorError("it looks ahead, which a stream cannot", NEEDS_WHOLE_SEQUENCES)


@dataclass(slots=True)
class StreamState:
    """One state: its graph `input`, the `value` that this chunk starts from, and the one for the `next` chunk."""

    input: Value
    value: Value
    next: Value | None = None

    def close(self, next: Value) -> None:
        """Set the state that the next chunk starts from."""
        self.next = next


class Stream:
    def __init__(self, b: Builder) -> None:
        self._b = b
        self._start = Value(SEQUENCE_START, TensorType(DType.BOOL, (BATCH,)))
        self._states: list[StreamState] = []

    def open(self, initial: Value, shape: Shape, dtype: DType) -> StreamState:
        """Add a state of `[batch, *shape]`. It is reset to `initial` in the rows where a sequence starts."""
        if not all(isinstance(size, int) for size in shape):
            raise ConvertorError(f"its state, {text(shape)}, has a free size", "fix it with --dim")
        b = self._b
        given = Value(state_names(len(self._states))[0], TensorType(dtype, (BATCH, *shape)))
        start = b.Unsqueeze(self._start, list(range(1, len(shape) + 1))) if shape else self._start
        self._states.append(StreamState(given, b.Where(start, b.cast(initial, dtype), given)))
        return self._states[-1]

    def refuse_lookahead(self) -> NoReturn:
        raise lookahead()

    def ports(self) -> tuple[list[Value], list[Value]]:
        """The inputs and outputs that --stateful adds to the model."""
        outputs = []
        for number, state in enumerate(self._states):
            self._b.scope = state_names(number)[1]
            outputs.append(self._b.Identity(state.next))
            outputs[-1].name, outputs[-1].type = self._b.scope, state.input.type
        return [state.input for state in self._states] + [self._start] * bool(outputs), outputs
