"""A softmax along one axis, in the model's own opset."""

from convertor.core.errors import ConvertorError
from convertor.ir import Model, Node, Value


def add_softmax(model: Model, scores: Value, axis: int) -> Value:
    if model.opsets.get("", 13) < 13 and any(size != 1 for size in scores.tensor_type.dims[axis + 1 :]):
        raise ConvertorError("before opset 13, Softmax works only along the last axis")
    return model.graph.add(Node("Softmax", [scores], [Value(type=scores.type)], {"axis": axis})).output
