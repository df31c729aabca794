"""Any operator that a runtime lacks, composed from others."""

from __future__ import annotations

from convertor.dialects.onnx.opsets import schemas
from convertor.dialects.onnx.opsets.editor import Editor
from convertor.dialects.onnx.opsets.table import EXTENDED, RULES, Result
from convertor.ir import Node


def by_definition(b: Editor, node: Node) -> Result:
    """The form that the operator has in the opsets before its own, or else the function that defines it."""
    current = schemas.signature(node.op, b.opset)
    while current:
        earlier, rules = schemas.signature(node.op, current.version - 1), RULES["down", current.version].for_op(node.op)
        if earlier is None and rules:
            return rules[0](b, node, *node.inputs)
        if earlier is None or rules or (node.op, current.version) not in EXTENDED:
            break
        schemas.fit(node, current, earlier)
        current = earlier
    return b.expand(node, b.opset)
