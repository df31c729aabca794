"""The `cntk` dialect, for plugins that read it, write it or add an operator to it."""

from convertor.dialects.cntk.binding import USER_DOMAIN, operator_of
from convertor.dialects.cntk.operator import Operator
from convertor.translate.to_onnx.lowering import Lowering
from convertor.translate.to_onnx.operand import Operand

__all__ = ["USER_DOMAIN", "Lowering", "Operand", "Operator", "operator_of"]
