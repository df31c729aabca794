"""A softmax along any axis. CNTK's own Softmax node always works on the whole sample."""

from convertor.dialects.cntk.inference import add_node
from convertor.ir import Model, Value


def add_softmax(model: Model, scores: Value, axis: int) -> Value:
    graph, type = model.graph, scores.tensor_type
    if type.batch and all(size == 1 for index, size in enumerate(type.dims) if index != axis):
        return add_node(graph, "Softmax", scores)
    name = f"{scores.label}/softmax"
    total = add_node(graph, "ReduceElements", scores, name=f"{name}/total", reduction="LogSum", axes=(axis,))
    return add_node(graph, "Exp", add_node(graph, "Minus", scores, total, name=f"{name}/log"))
