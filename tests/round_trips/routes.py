"""The ways through files that a random graph is sent along. Each gives the last file."""

import numpy as np

import convertor
from round_trips.random_graphs import STEPS


def to_onnx(case, folder):
    ragged = any(name.endswith("_lengths") for name in case.inputs)
    convertor.save(case.model, folder / "net.onnx", ragged=ragged)
    return folder / "net.onnx"


def to_v1(case, folder):
    convertor.save(case.model, folder / "net.dnn", dims=case.dims)
    return folder / "net.dnn"


def through_v1(case, folder):
    convertor.convert(to_v1(case, folder), folder / "from_v1.onnx")
    return folder / "from_v1.onnx"


def to_v2(case, folder):
    convertor.save(case.model, folder / "net.cntkmodel")
    return folder / "net.cntkmodel"


def through_onnx_and_v1(case, folder):
    dims = case.dims | ({"time": STEPS} if case.is_timed else {})
    convertor.convert(to_onnx(case, folder), folder / "from_onnx.dnn", dims=dims)
    convertor.convert(folder / "from_onnx.dnn", folder / "again.onnx")
    return folder / "again.onnx"


def through_dot(case, folder):
    convertor.save(case.model, folder / "net.dot")
    convertor.save(case.model, folder / "net.safetensors")
    convertor.convert(folder / "net.dot", folder / "from_dot.onnx", weights=folder / "net.safetensors")
    return folder / "from_dot.onnx"


_ANSWERS = {}


def answers_of(case):
    """What NumPy computes, once for all the routes."""
    if (key := (id(case.model), *case.inputs)) not in _ANSWERS:  # The entry keeps the model, and so its id.
        _ANSWERS[key] = case.model, convertor.evaluate(case.model, case.inputs)
    return _ANSWERS[key][1]


def assert_same_answers(case, path, *, same_ranks):
    expected, inputs = answers_of(case), case.inputs
    if not same_ranks:  # A v1 file has no scalar inputs, and one that gave only a fixed shape may be gone.
        graph = convertor.load(path).graph
        if "😀" not in {each.name for each in (*graph.inputs, *graph.outputs)}:  # Nor can it hold that name.
            inputs, expected = ({name.replace("😀", "_"): x for name, x in each.items()} for each in (inputs, expected))
        inputs = {each.name: inputs[each.name] for each in graph.inputs}
        for value in graph.inputs:
            inputs[value.name] = inputs[value.name][(..., *[None] * (len(value.type.shape) - inputs[value.name].ndim))]
    actual = convertor.evaluate(path, inputs)
    assert list(actual) == list(expected)
    for name, array in expected.items():
        result, array = (actual[name], array) if same_ranks else (np.squeeze(actual[name]), np.squeeze(array))
        np.testing.assert_allclose(result, array, rtol=0, atol=2e-5 * case.scale, err_msg=name, strict=True)
