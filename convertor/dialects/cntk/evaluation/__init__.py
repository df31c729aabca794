"""Computes a `cntk` graph in NumPy, node by node. It shares no arithmetic with the translation to ONNX."""

from convertor.dialects.cntk.evaluation.kernels import Disturbance
from convertor.dialects.cntk.evaluation.packing import Packed
from convertor.dialects.cntk.evaluation.schedule import Evaluator, unevaluable

__all__ = ["Disturbance", "Evaluator", "Packed", "unevaluable"]
