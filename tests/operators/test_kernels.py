"""The NumPy kernels and the type rules, held to CNTK's answers without any ONNX."""

import numpy as np
import pytest

import convertor
from convertor.dialects.cntk.binding import operator_of
from convertor.dialects.cntk.inference import infer_types, operand_types
from convertor.ir import prune, sorted_nodes
from support import assert_agrees, recorded_models, recorded_runs

STATIC = [path for path in recorded_models() if not path.name.startswith("seq_")]


@pytest.mark.parametrize("path", STATIC, ids=lambda path: path.name)
def test_kernels_give_cntks_answers(path):
    model = convertor.load(path)
    convertor.upgrade(model)
    graph = model.graph
    prune(graph)
    assert infer_types(graph) == []
    run = recorded_runs(path)[0]
    arrays = {value: value.tensor.numpy()[None] for value in graph.parameters}
    arrays |= {value: run.inputs[value.name][() if value.type.batch else None] for value in graph.inputs}
    for node in sorted_nodes(graph.nodes):
        operator = operator_of(node)
        with np.errstate(all="ignore"):
            results = operator.evaluate(
                *(
                    arrays[value].astype(type.dtype)
                    for value, type in zip(node.inputs, operand_types(operator), strict=True)
                )
            )
        for value, rows in zip(node.outputs, results if isinstance(results, tuple) else [results], strict=False):
            arrays[value] = rows
            if value is not None:
                assert rows.dtype == value.type.dtype, node
                sizes = zip(rows.shape[1:], value.type.shape, strict=True)
                assert all(size == declared or not isinstance(declared, int) for size, declared in sizes), node
    for value in graph.outputs:
        assert_agrees(arrays[value], run.outputs[value.name], name=value.name)
