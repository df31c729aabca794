"""The `cntk` dialect, for plugins that read it, write it or add an operator to it."""

from convertor.dialects.cntk.binding import USER_DOMAIN, operator_of
from convertor.dialects.cntk.inference import add_node, infer_types
from convertor.dialects.cntk.operator import Operator
from convertor.translate.to_onnx.lowering import Lowering
from convertor.translate.to_onnx.operand import Operand

__all__ = ["USER_DOMAIN", "Lowering", "Operand", "Operator", "add_node", "infer_types", "operator_of"]
