"""The node that stands for a plain cell between recognition and lowering."""

from __future__ import annotations

from typing import Literal

from convertor.dialects.cntk.operator import Operator, built_in
from convertor.dialects.cntk.shapes import result_type
from convertor.ir import TensorType


@built_in
class FusedCell(Operator):
    """ONNX's operator `kind` over the flat samples of `x`, giving samples of `shape`. The weights are as in ONNX.

    After the weights come the peepholes, if it has any, and the initial value of each state in each direction.
    An LSTM of one direction may have a second output: the cell state that it ends in.
    """

    op = "convertor::Cell"
    temporal = True

    kind: Literal["LSTM", "GRU", "RNN"]
    direction: Literal["forward", "reverse", "bidirectional"]
    activations: tuple[str, ...]
    hidden_size: int
    linear_before_reset: bool
    peepholes: bool
    shape: tuple[int, ...]

    def infer(self, x: TensorType, *weights_and_states: TensorType) -> tuple[TensorType, TensorType]:
        return result_type(self.shape, x), TensorType(x.dtype, (self.hidden_size,), batch=True)
