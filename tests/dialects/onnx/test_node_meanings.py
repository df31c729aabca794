"""Window, Resize, Scan and Cell, held to ONNX Runtime."""

import itertools

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from convertor import ConvertorError
from convertor.ir import DType, Graph, Node, Tensor, TensorType, Value
from convertor.onnx import Cell, Resize, Scan, Window


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def node_of(op, *inputs, **attributes):
    """Inputs are arrays, or the shapes of values that are not stored."""

    def value(given):
        if isinstance(given, tuple):
            return Value("x", TensorType(DType.FLOAT32, given))
        return None if given is None else Value("x", Tensor(given).type, tensor=Tensor(given))

    return Node(op, map(value, inputs), attributes=attributes)


def run(node, outputs=1, opset=19):
    names = [f"x{n}" if value else "" for n, value in enumerate(node.inputs)]
    stored = [numpy_helper.from_array(x.tensor.numpy(), name) for name, x in zip(names, node.inputs, strict=True) if x]
    results = [helper.make_tensor_value_info(f"y{n}", TensorProto.FLOAT, None) for n in range(outputs)]
    message = helper.make_node(node.op, names, [each.name for each in results], **node.attributes)
    graph = helper.make_graph([message], "g", [], results, stored)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {})


def windows(axis, x, fill):
    """The taps at each position, as `[positions, kernel]`."""
    cells = np.arange(axis.positions)[:, None] * axis.stride - axis.pads[0] + np.arange(axis.kernel) * axis.dilation
    return np.where((cells >= 0) & (cells < len(x)), x[cells.clip(0, len(x) - 1)], fill)


PADDINGS = [{}, {"pads": (1, 0)}, {"pads": (1, 1)}, *({"auto_pad": m} for m in ("VALID", "SAME_UPPER", "SAME_LOWER"))]


@pytest.mark.parametrize("padding", PADDINGS, ids=str)
def test_a_convolution_reads_the_cells_that_its_window_names(padding):
    for size, width, stride, dilation in itertools.product((8, 9), (1, 2, 3), (1, 2, 3), (1, 2)):
        if dilation > 1 and "SAME" in padding.get("auto_pad", ""):
            continue  # ONNX Runtime refuses it.
        x, w = noise(1, 1, size), noise(1, 1, width)
        node = node_of("Conv", x, w, strides=(stride,), dilations=(dilation,), **padding)
        (axis,) = Window.of(node).axes
        np.testing.assert_allclose(
            windows(axis, x[0, 0], 0) @ w[0, 0], run(node)[0][0, 0], atol=1e-5, err_msg=str(axis)
        )


@pytest.mark.parametrize("padding", PADDINGS, ids=str)
@pytest.mark.parametrize("include_pad", [0, 1])
def test_an_average_counts_the_cells_that_its_window_counts(padding, include_pad):
    for size, width, stride, ceil in itertools.product((6, 7), (2, 3), (1, 2, 3), (0, 1)):
        x, settings = noise(1, 1, size), {"ceil_mode": ceil, "count_include_pad": include_pad, **padding}
        node = node_of("AveragePool", x, kernel_shape=(width,), strides=(stride,), **settings)
        (axis,) = Window.of(node).axes
        means = windows(axis.rounded_down(), x[0, 0], 0).sum(1) / axis.counted_taps(include_pad=include_pad)
        np.testing.assert_allclose(means, run(node)[0][0, 0], atol=1e-5, err_msg=str(axis))


def test_rounding_down_on_a_free_size_keeps_the_windows_at_every_size():
    for size, width, stride, back in itertools.product(range(4, 10), (2, 3, 4), (1, 2, 3), (0, 1)):
        settings = {"kernel_shape": (width,), "strides": (stride,), "pads": (1, back)}
        (free,) = Window.of(node_of("MaxPool", (1, 1, "n"), ceil_mode=1, **settings)).axes
        (fixed,) = Window.of(node_of("MaxPool", (1, 1, size), ceil_mode=1, **settings)).axes
        (padded,) = Window.of(node_of("MaxPool", (1, 1, size), **settings | {"pads": free.rounded_down().pads})).axes
        assert padded.positions == fixed.positions


@pytest.mark.parametrize("padding", [*PADDINGS, {"output_shape": 1}, {"output_shape": -1}], ids=str)
def test_a_transposed_convolution_cuts_what_its_window_says(padding):
    for width, stride, extra in itertools.product((1, 2, 3), (2, 3), (0, 1)):
        x, w, full = noise(1, 1, 4), noise(1, 1, width), 3 * stride + width
        settings = {"output_shape": (full + padding["output_shape"],)} if "output_shape" in padding else padding
        node = node_of("ConvTranspose", x, w, strides=(stride,), output_padding=(extra,), **settings)
        (axis,) = Window.of(node).axes
        spread = np.zeros(3 * stride + 1)
        spread[::stride] = x[0, 0]
        cells = np.pad(np.convolve(spread, w[0, 0]), (0, stride))[axis.pads[0] :][: axis.transposed_size]
        np.testing.assert_allclose(cells, run(node)[0][0, 0], atol=1e-5, err_msg=str(axis))


def test_automatic_padding_of_a_free_size_is_known_only_without_a_stride():
    node = node_of("Conv", (1, 1, "h", "w"), (1, 1, 4, 4), strides=(1, 2), auto_pad="SAME_LOWER")
    window = Window.of(node)
    assert [axis.pads for axis in window.axes] == [(2, 1), None]
    assert window.same_pads(window.axes[1], 8) == (1, 1)
    with pytest.raises(ConvertorError, match="depends on a free size"):
        _ = window.pads


def test_automatic_padding_that_onnx_runtime_makes_negative_is_refused():
    node = node_of("Conv", np.float32([[range(8)]]), np.float32([[[1]]]), strides=(4,), auto_pad="SAME_UPPER")
    assert run(node)[0].tolist() == [[[1, 5]]]  # TensorFlow, whose padding this is, reads 0 and 4.
    with pytest.raises(ConvertorError, match="runtimes disagree"):
        Window.of(node)


def resized(node):
    resize, x = Resize.of(node, lambda value: value.tensor.numpy()), node.inputs[0].tensor.numpy()
    for axis in resize.axes:
        if resize.mode == "nearest":
            x = x.take(resize.nearest(axis), axis)
        else:
            cells, weights = resize.taps(axis)
            x = np.moveaxis((np.moveaxis(x, axis, -1)[..., cells] * weights).sum(-2), -1, axis)
    return x


COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


@pytest.mark.parametrize("coordinates", [*COORDINATES, "tf_half_pixel_for_nn"])
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_nearest_resize_breaks_ties_as_onnx_runtime(coordinates, rounding):
    settings = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    for old, new in [((2, 14, 4, 6), (7, 3, 1, 9)), ((10, 6, 14, 3), (3, 7, 9, 3)), ((20, 7, 2, 5), (6, 10, 11, 10))]:
        for given in [(None, np.array(new)), (np.float32(new) / np.float32(old) + np.float32([0, 0, 0.05, 0.1]),)]:
            node = node_of("Resize", noise(*old), None, *given, **settings)
            np.testing.assert_array_equal(resized(node), run(node)[0])


@pytest.mark.parametrize("coordinates", COORDINATES)
@pytest.mark.parametrize(
    "settings",
    [
        {"mode": "linear"},
        {"mode": "linear", "antialias": 1},
        {"mode": "cubic"},
        {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
        {"mode": "linear", "keep_aspect_ratio_policy": "not_larger"},
    ],
    ids=str,
)
def test_resize_interpolates_as_onnx_runtime(coordinates, settings):
    for sizes in [(4, 11), (13, 3)]:
        given = noise(1, 2, 9, 7), None, None, np.array(sizes)
        node = node_of("Resize", *given, axes=(2, 3), coordinate_transformation_mode=coordinates, **settings)
        np.testing.assert_allclose(resized(node), run(node)[0], atol=1e-5)


def test_the_first_resize_rounds_up_where_it_shrinks():
    node = node_of("Resize", noise(1, 1, 7, 5), np.float32([1, 1, 0.6, 1.7]))
    np.testing.assert_array_equal(resized(node), run(node, opset=10)[0])


def test_resize_keeps_a_free_size_that_it_is_given_again():
    node = node_of("Resize", ("n", 3, "h", 4), None, None, (4,))
    resize = Resize.of(node, lambda _: ["n", 3, 8, 8])
    assert resize.axes == {2: ("h", 8, None), 3: (4, 8, 2)}
    with pytest.raises(ConvertorError, match="size is not fixed"):
        resize.coordinates(2)


def test_scan_pairs_its_values_by_role():
    state, step = (Value(name, TensorType(DType.FLOAT32, (2,))) for name in ("state", "step"))
    body = Graph(inputs=[state, step], outputs=[step, state])
    node = node_of("Scan", (2,), (2, 5), body=body, num_scan_inputs=1, scan_input_axes=(-1,))
    node.attributes |= {"scan_output_axes": (-2,), "scan_output_directions": (1,)}
    scan = Scan.of(node)
    assert scan.states == ((node.inputs[0], state, step, node.output),)
    assert scan.inputs == ((node.inputs[1], step, 1, False),)
    assert scan.outputs == ((None, state, 0, True),)
    assert scan.length == 5
    node.attributes["num_scan_inputs"] = 3
    with pytest.raises(ConvertorError, match="do not fit its body"):
        Scan.of(node)


class NumpyOps:
    add, sub, mul, where = np.add, np.subtract, np.multiply, staticmethod(np.where)

    def __init__(self, cell, direction):
        def gates(value, *shape):
            return value and value.tensor.numpy()[direction].reshape(-1, cell.size, *shape)

        self.w, self.r = gates(cell.weights, cell.x.shape[-1]), gates(cell.recurrence, cell.size)
        self.p, (self.wb, self.rb) = gates(cell.peepholes), np.split(gates(cell.bias), 2)

    def terms(self, x, hidden, gate):
        return x @ self.w[gate].T + self.wb[gate], hidden @ self.r[gate].T + self.rb[gate]

    def totals(self, x, hidden, gates):
        return [sum(self.terms(x, hidden, gate)) for gate in gates]

    def peephole(self, gate):
        return self.p[gate]

    def clip(self, x, limit):
        return x.clip(-limit, limit)

    def activate(self, function, x):
        return run(node_of(function.op, np.float32(x), **function.attributes))[0]


@pytest.mark.parametrize(
    ("op", "settings"),
    [
        ("RNN", {}),
        ("RNN", {"activations": ("LeakyRelu", "Elu"), "activation_alpha": (0.3, 0.6)}),
        ("RNN", {"activations": ("Tanh", "LeakyRelu"), "activation_alpha": (0.3, 0.3), "clip": 0.5}),
        ("GRU", {"clip": 0.7}),
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"activations": ("HardSigmoid", "Elu", "Sigmoid", "LeakyRelu")}),
        ("LSTM", {"clip": 0.7}),
        ("LSTM", {"input_forget": 1}),
        (
            "LSTM",
            {
                "activations": ("HardSigmoid", "ScaledTanh", "Softsign", "Sigmoid", "Affine", "ThresholdedRelu"),
                "activation_alpha": (0.3, 1.5, 0.4, 0.1),
                "activation_beta": (0.4, 0.7, 0.2),
            },
        ),
    ],
    ids=str,
)
def test_a_cell_steps_as_onnx_runtime(op, settings):
    rows, lengths = {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * 2, np.int32([3, 1, 2])
    given = [noise(3, 3, 5), noise(2, rows, 5), noise(2, rows, 2), noise(2, 2 * rows), lengths, noise(2, 3, 2)]
    given += [noise(2, 3, 2, seed=1), noise(2, 6)] if op == "LSTM" else []
    node = node_of(op, *given, hidden_size=2, direction="bidirectional", **settings)
    cell = Cell.of(node)
    steps, *finals = run(node, 1 + len(cell.starts))
    for direction, backward in enumerate(cell.backward):
        ops, states = NumpyOps(cell, direction), [start.tensor.numpy()[direction] for start in cell.starts]
        for time in range(3)[:: -1 if backward else 1]:
            states, output = cell.step(ops, given[0][time], *states, direction=direction, live=time < lengths[:, None])
            np.testing.assert_allclose(output, steps[time, direction], atol=1e-5)
        np.testing.assert_allclose(states, [final[direction] for final in finals], atol=1e-5)


def test_an_activation_without_an_agreed_default_is_refused():
    node = node_of("RNN", (1, 1, 1), (1, 1, 1), (1, 1, 1), activations=("ScaledTanh",))
    with pytest.raises(ConvertorError, match="ScaledTanh has no alpha"):
        Cell.of(node)
