"""The `cntk` dialect, for plugins that read it, write it or add an operator to it."""

from convertor.dialects.cntk.binding import USER_DOMAIN, operator_of, traits_of
from convertor.dialects.cntk.builder import Builder, Term
from convertor.dialects.cntk.inference import add_node, infer_types
from convertor.dialects.cntk.interface import exported_shape
from convertor.dialects.cntk.operator import Operator
from convertor.dialects.cntk.outline import Call, Outline, offer_outline, outline_of
from convertor.dialects.cntk.placeholders import shape_placeholders
from convertor.dialects.cntk.training import LEARNING_RATE, has_descriptions, learning_rate, training_setting
from convertor.passes.decompose import decompose
from convertor.passes.upgrade import MODEL_VERSION, old_nodes
from convertor.translate.to_onnx.lowering import Lowering
from convertor.translate.to_onnx.operand import Operand

__all__ = [
    "LEARNING_RATE",
    "MODEL_VERSION",
    "USER_DOMAIN",
    "Builder",
    "Call",
    "Lowering",
    "Operand",
    "Operator",
    "Outline",
    "Term",
    "add_node",
    "decompose",
    "exported_shape",
    "has_descriptions",
    "infer_types",
    "learning_rate",
    "offer_outline",
    "old_nodes",
    "operator_of",
    "outline_of",
    "shape_placeholders",
    "training_setting",
    "traits_of",
]
