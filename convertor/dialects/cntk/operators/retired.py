"""Nodes of v1 files that CNTK 2.7's operators cannot express. Each is an error only if an output needs it."""

from __future__ import annotations

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.operator import Operator, built_in
from convertor.ir import TensorType


@built_in
class Mean(Operator):
    """A statistic that was never computed. One that was computed is a parameter."""

    refusal = "the file was saved before this statistic was computed; convert a model from the first epoch or later"

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.dtype, x.dims)


@built_in
class InvStdDev(Mean):
    pass


@built_in
class Retired(Operator):
    """Replaces an obsolete node of type `operation`, which cannot be upgraded for the given `reason`."""

    operation: str
    reason: str
    refusal = "it is a node of an early CNTK that has no equivalent today"

    def infer(self, *inputs: TensorType) -> TensorType:
        raise ConvertorError(f"{self.operation} {self.reason}")
