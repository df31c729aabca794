"""ONNX operators in the forms that CNTK's models do not have, against ONNX Runtime."""

import re

import numpy as np
import onnx
import pytest

import convertor
from plugins.pytorch.modules import imported, needs_torch, onnx_file, run, written
from support import assert_agrees, run_onnx

IMAGE, STEPS = (2, 4, 7, 6), (5, 3, 2)
LSTM = {"w": (2, 12, 2), "r": (2, 12, 3), "b": (2, 24)}
GRU = {"w": (1, 9, 2), "r": (1, 9, 3), "b": (1, 18)}
BOTH = 'hidden_size = 3, direction = "bidirectional"'
LENGTHS = "n = Constant <value = int32[3] {2, 5, 0}> ()"
SCALES = "s = Constant <value = float[4] {1, 1, 2, 1.5}> ()"

POOL = "kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1"


def resized(mode, coordinates, scales=None, added=None):
    """A Resize by scales, or to sizes that are computed from those of x."""
    resize = f'y = Resize <mode = "{mode}", coordinate_transformation_mode = "{coordinates}", nearest_mode = "floor">'
    if scales:
        return f"s = Constant <value_floats = {list(map(float, scales))}> ()  {resize} (x, , s)"
    return f"a = Constant <value_ints = {added}> ()  s = Shape(x)  n = Add(s, a)  {resize} (x, , , n)"


# The opset, the shape of x, the shapes of the weights, and the nodes. The outputs are called y, y2 and y3.
CASES = [
    (7, IMAGE, {}, "y = Softmax(x)"),
    (9, IMAGE, {}, "y = Slice <starts = [1, -4], ends = [3, 99], axes = [1, 3]> (x)"),
    (9, IMAGE, {}, 'y = Pad <pads = [0, 1, 2, 0, 0, 0, 1, 3], mode = "edge"> (x)'),
    (9, IMAGE, {}, "y = Clip <min = -0.5> (x)"),
    (9, IMAGE, {}, "y, y2 = Split <axis = 2, split = [3, 4]> (x)"),
    (9, IMAGE, {}, f'{SCALES} y = Upsample <mode = "linear"> (x, s)'),
    (9, IMAGE, {}, "a = Unsqueeze <axes = [0, 3]> (x)  y = ReduceProd <axes = [2, -1], keepdims = 0> (a)"),
    (11, IMAGE, {"w": (6, 2, 3, 2)}, 'y = Conv <auto_pad = "SAME_LOWER", group = 2, strides = [2, 3]> (x, w)'),
    (11, IMAGE, {"w": (4, 3, 3, 3), "b": (3,)}, "y = ConvTranspose <pads = [0, 2, 1, 0], strides = [2, 2]> (x, w, b)"),
    (11, IMAGE, {"w": (4, 3, 3, 3)}, 'y = ConvTranspose <auto_pad = "SAME_UPPER", strides = [2, 2]> (x, w)'),
    (11, IMAGE, {"w": (4, 3, 2, 2)}, "y = ConvTranspose <output_shape = [22, 18], strides = [3, 3]> (x, w)"),
    (12, IMAGE, {}, "y, y2 = MaxPool <kernel_shape = [3, 2], pads = [0, 1, 2, 0], strides = [2, 2]> (x)"),
    (12, IMAGE, {}, "y = AveragePool <kernel_shape = [2, 4], strides = [2, 3], ceil_mode = 1> (x)"),
    (12, IMAGE, {}, "y = AveragePool <kernel_shape = [3, 3], pads = [0, 2, 2, 1]> (x)"),
    (13, IMAGE, {}, "y = LRN <size = 3, alpha = 0.5> (x)"),
    (13, IMAGE, {}, "a = DepthToSpace <blocksize = 2> (x)  y = Abs(a)  y2 = SpaceToDepth <blocksize = 2> (a)"),
    (13, IMAGE, {}, f'{SCALES} y = Resize <mode = "linear"> (x, , s)'),
    (13, IMAGE, {}, f"{SCALES} y = Resize(x, , s)"),
    (13, IMAGE, {"w": (4,), "b": (4,)}, "y = InstanceNormalization <epsilon = 0.1> (x, w, b)"),
    (13, IMAGE, {"w": (4, 1, 1)}, "a = PRelu(x, w)  b = Selu(a)  y = HardSigmoid(b)"),
    (13, (3, 4), {"w": (3, 5), "b": (1, 5)}, "y = Gemm <transA = 1, alpha = 2.0, beta = 0.5> (x, w, b)"),
    (13, (3, 4), {"w": (4, 4)}, "a = MatMul(x, w)  y = Gemm <transB = 1> (a, w)"),
    (13, STEPS, {}, 'y = Einsum <equation = "abc, adc -> abd"> (x, x)'),
    (9, IMAGE, {}, "y = Shrink <lambd = 0.4, bias = 0.1> (x)"),
    (23, STEPS, {"w": (2,)}, "y = RMSNormalization(x, w)"),
    (14, STEPS, LSTM, f"y, y2, y3 = LSTM <{BOTH}, clip = 0.5, input_forget = 1> (x, w, r, b)"),
    (14, STEPS, GRU, 'y = GRU <hidden_size = 3, activations = ["HardSigmoid", "Softplus"]> (x, w, r, b)'),
    (13, (1, 1, 14), {}, "s = Constant <value_ints = [1, 1, 19]> ()  y = Resize(x, , , s)"),
    (19, IMAGE, {}, resized("linear", "half_pixel_symmetric", scales=[1, 1, 1.5, 0.7])),
    (10, IMAGE, {}, "s = Constant <value = float[4] {1, 1, 0.6, 1.5}> ()  y = Resize(x, s)"),
    (17, STEPS, {"w": (3, 2), "b": (3, 2)}, "y = LayerNormalization <axis = 1> (x, w, b)"),
    (20, STEPS, {}, 'y = Gelu <approximate = "tanh"> (x)'),
    (14, STEPS, LSTM, f"{LENGTHS} y, y2, y3 = LSTM <{BOTH}> (x, w, r, b, n)"),
    (14, STEPS, LSTM | {"h": (2, 3, 3), "p": (2, 9)}, f"{LENGTHS} y, y2, y3 = LSTM <{BOTH}> (x, w, r, b, n, h, , p)"),
    (14, STEPS, GRU, 'y, y2 = GRU <hidden_size = 3, direction = "reverse"> (x, w, r, b)'),
    (
        14,
        STEPS,
        GRU,
        f'{LENGTHS} y, y2 = GRU <hidden_size = 3, direction = "reverse", linear_before_reset = 1> (x, w, r, b, n)',
    ),
    (14, STEPS, {"w": (1, 3, 2), "r": (1, 3, 3)}, 'y = RNN <hidden_size = 3, activations = ["Sigmoid"]> (x, w, r)'),
    (
        16,
        STEPS,
        {},
        """s = ReduceSum <keepdims = 0> (x)  z = Constant <value = float {0}> ()  c = Greater(s, z)  n = Not(c)
        y = If <then_branch = a () => (float[?, 3, 2] t) { t = Neg(x) },
                else_branch = b () => (float[?, 3, 2] e) { e = Exp(x) }> (c)
        y2 = If <then_branch = a () => (float[?, 3, 2] t) { t = Abs(y) },
                 else_branch = b () => (float[?, 3, 2] e) { e = Add(x, y) }> (n)""",
    ),
    (
        16,
        (3,),
        {},
        """n = Constant <value = int64 {9}> ()  go = Constant <value = bool {1}> ()
        y, y2 = Loop <body = b (int64 i, bool c, float[3] a) => (bool more, float[3] next, float[3] out) {
            f = Cast <to = 1> (i)  next = Add(a, f)  out = Neg(a)
            k = Constant <value = int64 {3}> ()  more = Less(i, k)
        }> (n, go, x)""",
    ),
    (
        16,
        STEPS,
        {"h": (5, 2), "g": (5, 2)},
        """y, y2, y3 = Scan <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            body = b (float[5, 2] a, float[5, 2] c, float[5, 2] step)
                => (float[5, 2] a2, float[5, 2] c2, float[5, 2] o) {
                a2 = Add(c, step)  c2 = Mul(a, step)  o = Sub(a, a2) }> (h, g, x)""",
    ),
]


def case_file(folder, opset, shape, weights, nodes):
    random = np.random.default_rng(0)
    sizes = ", ".join(map(str, ("batch", *shape[1:]) if shape == IMAGE else shape))
    graph = f"(float[{sizes}] x) => () {{ {nodes} }}"
    path = onnx_file(folder, graph, opset, **{name: random.normal(size=s).astype("f") for name, s in weights.items()})
    model = onnx.shape_inference.infer_shapes(onnx.load(path), data_prop=True)
    for value in sorted((each for each in model.graph.value_info if each.name[0] == "y"), key=lambda each: each.name):
        if not value.type.tensor_type.HasField("shape"):  # Inference finds none for a Loop's state.
            value.type.CopyFrom(model.graph.input[0].type)
        model.graph.output.append(value)
    del model.graph.value_info[:]
    onnx.save(model, path)
    return path, random.normal(size=shape).astype("f")


@needs_torch
@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(re.findall(r"y\d? = (\w+)", case[3])))
def test_the_module_agrees_with_onnx_runtime(case, tmp_path):
    source, x = case_file(tmp_path, *case)
    expected = run_onnx(source, {"x": x})
    assert expected
    for actual, wanted in zip(run(imported(written(source, tmp_path)).load(), x), expected.values(), strict=True):
        assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
        assert_agrees(actual, wanted, tolerance=2e-5)


@needs_torch
@pytest.mark.parametrize("sizes", ["2, 4, 7, 6", "n, c, h, w"])
@pytest.mark.parametrize(
    "nodes",
    [
        resized("linear", "pytorch_half_pixel", scales=[1, 1, 0.2, 0.5]),
        resized("linear", "pytorch_half_pixel", added=[0, 0, -6, 2]),
        resized("cubic", "pytorch_half_pixel", added=[0, 0, 3, -5]),
        resized("linear", "half_pixel", scales=[1, 1, 1.1, 2]),
        resized("nearest", "asymmetric", scales=[1, 1, 2.1, 0.5]),
        resized("nearest", "asymmetric", added=[0, 4, 7, 0]),
        resized("nearest", "asymmetric", added=[2, 0, 0, 0]),
        resized("nearest", "asymmetric", scales=[1, 1, 3, 0.5]),
        resized("linear", "asymmetric", scales=[1, 1, 1.5, 0.7]),
        f"y = MaxPool <{POOL}, pads = [0, 1, 1, 0]> (x)",
        f"y = AveragePool <{POOL}, pads = [0, 1, 1, 0]> (x)",
        """y = AveragePool <kernel_shape = [3, 3], strides = [2, 2], auto_pad = "SAME_UPPER", ceil_mode = 1,
        count_include_pad = 1> (x)""",
        """a = Constant <value_ints = [-9]> ()  b = Constant <value_ints = [-99]> ()
        last = Constant <value_ints = [-1]> ()  y = Slice(x, a, b, last, last)""",
        "a = Constant <value_floats = [0., 0., 3., -1.]> ()  b = Floor(a)  s = Cast <to = 7> (b)  y = Reshape(x, s)",
    ],
)
def test_edge_cases_at_fixed_and_free_sizes(nodes, sizes, tmp_path):
    source = onnx_file(tmp_path, f"(float[{sizes}] x) => (float[?, ?, ?, ?] y) {{ {nodes} }}")
    x = np.random.default_rng(0).normal(size=IMAGE).astype("f")
    (actual,), expected = run(imported(written(source, tmp_path)).load(), x), run_onnx(source, {"x": x})["y"]
    np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)


@needs_torch
def test_a_window_that_begins_in_the_padding_is_not_counted(tmp_path):
    graph = f"""(float[2, 4, 7, 6] x) => (int64[4] y) {{
        a = MaxPool <{POOL}, pads = [1, 1, 1, 1]> (x)  b = Abs(a)  y = Shape(b) }}"""
    (y,) = run(imported(written(onnx_file(tmp_path, graph), tmp_path)).load(), np.ones(IMAGE, "f"))
    assert y.tolist() == [2, 4, 4, 4]


@needs_torch
def test_a_sum_beyond_float16_keeps_its_logarithm(tmp_path):
    source = onnx_file(tmp_path, "(float16[n] x) => (float16[1] y) { y = ReduceLogSumExp(x) }")
    (y,) = run(imported(written(source, tmp_path)).load(), np.zeros(70000, "float16"))
    np.testing.assert_array_equal(y, np.float16([np.log(70000)]), strict=True)


@needs_torch
def test_an_old_prelu_has_a_slope_for_each_channel(tmp_path):
    source = onnx_file(
        tmp_path, "(float[1, 2, 2] x) => (float[1, 2, 2] y) { y = PRelu(x, w) }", 6, w=np.float32([2, 3])
    )
    module = imported(written(source, tmp_path))
    assert run(module.load(), -np.ones((1, 2, 2), "f"))[0].tolist() == [[[-2, -2], [-3, -3]]]
    assert hasattr(module, "save")


@needs_torch
def test_the_scaler_that_cntk_exported_is_a_constant(tmp_path):
    graph = "(float[1, 2, 1, 1] x) => (float[1, 2, 1, 1] y) { y = ImageScaler <scale = 0.5, bias = [1.0, 3.0]> (x) }"
    model = imported(written(onnx_file(tmp_path, graph, 7), tmp_path)).Net()
    assert run(model, np.ones((1, 2, 1, 1), "f"))[0].ravel().tolist() == [1.5, 3.5]
    assert not list(model.parameters())


@needs_torch
def test_a_mask_is_a_buffer_that_a_new_model_has(tmp_path):
    graph = "(float[n, 3, 3] x) => (float[n, 3, 3] y) { p = MatMul(x, w)  s = Add(p, m)  y = Softmax(s) }"
    mask = np.triu(np.full((3, 3), -1e9, "f"), 1)
    model = imported(written(onnx_file(tmp_path, graph, w=np.eye(3, dtype="f") + 1, m=mask), tmp_path)).Net()
    assert [each.numel() for each in model.parameters()] == [9]
    assert [each.tolist() for each in model.buffers()] == [mask.tolist()]


@needs_torch
def test_an_old_softmax_needs_no_rank(tmp_path):
    source = onnx_file(tmp_path, "(float[n, 1, 2, 3] x) => (float[?, 2, 3] y) { a = Squeeze(x)  y = Softmax(a) }", 11)
    x = np.random.default_rng(0).normal(size=(4, 1, 2, 3)).astype("f")
    assert_agrees(run(imported(written(source, tmp_path)).load(), x)[0], run_onnx(source, {"x": x})["y"])


@needs_torch
@pytest.mark.parametrize("batch", [1, 3])
def test_a_gemm_after_squeeze_keeps_its_batch(batch, tmp_path):
    graph = "(float[n, 2, 1] x) => (float[n, 2] y) { a = Squeeze(x)  b = Gemm(a, w)  y = Softmax(b) }"
    source, x = onnx_file(tmp_path, graph, 11, w=np.float32([[1, 2], [0, 1]])), np.ones((batch, 2, 1), "f")
    assert_agrees(run(imported(written(source, tmp_path)).load(), x)[0], np.float32([[0.11920292, 0.880797]] * batch))


@needs_torch
def test_branches_may_differ_in_rank(tmp_path):
    graph = """(float[n, 2, k] x) => (float[?, ?] y) {
        s = Shape(x)  last = Constant <value_ints = [-1]> ()  k = Gather(s, last)  one = Neg(last)  c = Equal(k, one)
        z = If <then_branch = a () => (float[n, 2] t) { t = Squeeze(x, last) },
                else_branch = b () => (float[n, 2, k] e) { e = Identity(x) }> (c)
        s2 = Shape(z)  first = Constant <value_ints = [0]> ()  n = Gather(s2, first)
        sizes = Concat <axis = 0> (last, n)  y = Reshape(z, sizes) }"""
    model = imported(written(onnx_file(tmp_path, graph), tmp_path)).load()
    assert [run(model, np.ones((5, 2, k), "f"))[0].shape for k in (1, 3)] == [(2, 5), (6, 5)]


@needs_torch
def test_sizes_that_an_exporter_recorded_are_not_trusted(tmp_path):
    graph = """(float[n, 2] x) => (float[4, 2] y) <float[4, 2] a> {
        a = Relu(x)  s = Shape(a)  y = ConstantOfShape(s) }"""
    model = imported(written(onnx_file(tmp_path, graph), tmp_path)).load()
    assert run(model, np.ones((7, 2), "f"))[0].shape == (7, 2)


def test_the_arithmetic_that_pytorch_exports_for_sizes_leaves_no_code(tmp_path):
    graph = """(float[n, 1, 4] x) => (float[n, 3, 7] y) {
        flipped = Slice(pairs, minus, start, zero, minus)  columns = Transpose(flipped)  pads = Reshape(columns, minus)
        padded = Pad <mode = "reflect"> (x, pads)
        batch = Shape <end = 1> (x)  sizes = Concat <axis = 0> (batch, rest)
        is_kept = Equal(sizes, minuses)  shape = Where(is_kept, ones, sizes)  y = Expand(padded, shape) }"""
    numbers = {"pairs": [[1, 2], [0, 0], [0, 0]], "minus": [-1], "start": [-99], "zero": [0], "rest": [3, -1]}
    numbers |= {"minuses": [-1] * 3, "ones": [1] * 3}
    path = written(onnx_file(tmp_path, graph, **{name: np.int64(each) for name, each in numbers.items()}), tmp_path)
    assert 'F.pad(x, (1, 2), mode="reflect")' in path.read_text()
    assert not re.search(r"torch\.tensor|torch\.where|register_buffer", path.read_text())


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("y = AveragePool <kernel_shape = [2, 2], dilations = [2, 2]> (x)", "its window is dilated"),
        (f'{SCALES} y = Resize <mode = "linear", antialias = 1> (x, , s)', "it has antialias"),
        (f"y = AveragePool <{POOL}, pads = [0, 1, 0, 0], count_include_pad = 1> (x)", "it has ceil_mode and counts"),
        ("a, y = Dropout(x)", "its mask is used"),
    ],
)
def test_a_setting_without_a_form_is_refused(nodes, reason, tmp_path):
    source, _ = case_file(tmp_path, 19, IMAGE, {}, nodes)
    with pytest.raises(convertor.ConvertorError, match=f"cannot be converted to PyTorch:\n.*: {reason}"):
        written(source, tmp_path)
