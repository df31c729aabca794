"""--dtype on the constructs of ONNX."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, defs
from onnxruntime.capi._pybind_state import get_all_opkernel_def

from convertor import ConvertorError
from convertor.dialects.onnx.runtime_gaps import without_kernel
from convertor.ir import DType, Node
from passes.precision.graphs import convert, numbers
from support import assert_agrees, run_onnx

DENSE = "g (float[2, 3] x) => (float[2, 4] y) { h = MatMul(x, W) y = Tanh(h) }"
EVERY_DTYPE = pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])


@EVERY_DTYPE
def test_changes_every_type_without_a_cast(tmp_path, dtype):
    result = convert(tmp_path, DENSE, dtype, weights={"W": numbers(3, 4)})
    assert set(result.types.values()) == {dtype}
    assert result.operators == ["MatMul", "Tanh"]
    assert result.report.lossy == (dtype == "float16")
    result.assert_agrees(x=numbers(2, 3))


def test_keeps_the_interface_on_request(tmp_path):
    result = convert(tmp_path, DENSE, "float16", weights={"W": numbers(3, 4)}, keep_io_types=True)
    assert result.operators == ["Cast", "MatMul", "Tanh", "Cast"]
    assert [result.types[name] for name in "xWy"] == ["float32", "float16", "float32"]
    result.assert_agrees(x=numbers(2, 3))


def test_reports_the_rounding(tmp_path):
    weights = np.array([[1 + 2**-12, 1e-9, -1e-10, 0]] * 3, np.float32)
    report = convert(tmp_path, DENSE, "float16", weights={"W": weights}).report
    (row,) = report.tables["rounding"]
    assert row == {"tensors": 1, "worst_error": pytest.approx(2**-12, rel=1e-3), "worst_in": "W", "zeroed": 6}
    assert "6 values became zero" in report.notes[0]


@pytest.mark.parametrize(("dtype", "options"), [("int8", {}), (None, {"keep_io_types": True})])
def test_refuses_senseless_options(tmp_path, dtype, options):
    with pytest.raises(ConvertorError, match="dtype"):
        convert(tmp_path, DENSE, dtype, weights={"W": numbers(3, 4)}, **options)


CONSTRUCTS = {
    "loop": """g (float[3] x) => (float[3] y, float[4, 3] all) {
        n = Constant<value_int = 4>() captured = Tanh(x)
        y, all = Loop(n, , x) <body = b (int64 i, bool go, float[3] h) => (bool on, float[3] next, float[3] seen) {
            on = Identity(go) half = Constant<value_float = 0.5>() a = Mul(h, half) next = Add(a, captured)
            seen = Atan(next) }> }""",
    "scan": """g (float[3] x) => (float y, float[3] all) {
        zero = Constant<value = float {0}>()
        y, all = Scan(zero, x) <num_scan_inputs = 1, body = b (float h, float step) => (float next, float seen) {
            size = Abs(step) next = Add(h, size) seen = Sigmoid(next) }> }""",
    "if": """g (float[3] x) => (float[3] y) {
        total = ReduceSum<keepdims = 0>(x) zero = Constant<value_float = 0.0>() c = Less(total, zero)
        y = If(c) <then_branch = a () => (float[3] p) { p = Neg(x) },
                   else_branch = b () => (float[3] q) { q = Constant<value_floats = [1.0, 2.0, 3.0]>() }> }""",
    "function": """g (float[3] x) => (float[3] y) { h = local.Scale<by = 3.0>(x) y = local.Scale(h) }
        <domain: "local", opset_import: ["": 18]>
        Scale <by: float = 0.25> (a) => (b) { k = Constant<value_float: float = @by>() b = Mul(a, k) }""",
    "sequence": """g (float[3] x) => (float[6] y) {
        empty = SequenceEmpty() one = SequenceInsert(empty, x) t = Atan(x) two = SequenceInsert(one, t)
        y = ConcatFromSequence<axis = 0>(two) }""",
    "optional": "g (float[3] x) => (float[3] y) { o = Optional(x) h = OptionalGetElement(o) y = Tanh(h) }",
    "fill": """g (float[3] x) => (float[3] y) {
        s = Shape(x) zeros = ConstantOfShape(s) twos = ConstantOfShape<value = float[1] {2}>(s)
        a = Add(x, zeros) y = Mul(a, twos) }""",
    "cast-like": """g (float[3] x) => (float[3] y) { k = Constant<value = double {2}>()
        c = CastLike(k, x) y = Mul(x, c) }""",
    "resize": """g (float[3] x) => (float[6] y) {
        scales = Constant<value_floats = [2.0]>() y = Resize(x, , scales) }""",
    "eye": """g (float[3] x) => (float[3, 3] y) {
        s = Constant<value_ints = [3, 3]>() m = Expand(x, s) e = EyeLike<dtype = 1>(m) y = Add(e, m) }""",
    "other-domain": """g (float[3] x) => (float[3] y) <float[3] u> {
        h = Tanh(x) u = com.microsoft.Gelu(h) y = Add(u, x) }""",
    "untyped": "g (float[3] x) => (float[3] y) { u = com.microsoft.Gelu(x) v = Relu(u) y = Add(v, x) }",
    "passed-through": "g (float[3] x) => (float[3] x, float[3] y, float[3] z) { y = Atan(x) z = Neg(y) }",
}


@EVERY_DTYPE
@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("name", CONSTRUCTS)
def test_converts(tmp_path, name, dtype, keep):
    result = convert(tmp_path, CONSTRUCTS[name], dtype, keep_io_types=keep)
    assert result.types["x"] == result.types["y"] == ("float32" if keep else dtype)
    for sign in (1, -1):
        result.assert_agrees(3e-3 if dtype == "float16" else 1e-6, x=sign * numbers(3))


def test_an_operator_of_another_domain_keeps_its_types(tmp_path):
    result = convert(tmp_path, CONSTRUCTS["other-domain"], "float16")
    assert result.operators == ["Tanh", "Cast", "Gelu", "Cast", "Add"]
    assert any("other domains" in note for note in result.report.notes)


def test_a_function_that_calls_itself_is_refused(tmp_path):
    text = """g (float[3] x) => (float[3] y) { y = local.F(x) }
        <domain: "local", opset_import: ["": 18, "local": 1]> F (a) => (b) { b = local.F(a) }"""
    with pytest.raises(ConvertorError, match="calls itself"):
        convert(tmp_path, text, "float16")


@EVERY_DTYPE
def test_existing_casts_between_floats_go(tmp_path, dtype):
    text = "g (float[3] x) => (float[3] y) { a = Cast<to = 10>(x) b = Tanh(a) c = Cast<to = 1>(b) y = Neg(c) }"
    assert convert(tmp_path, text, dtype).operators == ["Tanh", "Neg"]


def test_widens_bfloat16(tmp_path):
    weights = numbers(3, 4, dtype=ml_dtypes.bfloat16)
    result = convert(tmp_path, DENSE.replace("float", "bfloat16"), "float32", weights={"W": weights})
    x = numbers(2, 3)
    np.testing.assert_allclose(result.run(x=x)["y"], np.tanh(x @ weights.astype(np.float32)), atol=1e-6)
    assert not result.report.lossy


def test_quantization_is_left_alone(tmp_path):
    text = "g (float[2, 3] x) => (float[2, 4] y) { W = DequantizeLinear(codes, scale) y = MatMul(x, W) }"
    weights = {"codes": np.arange(12, dtype=np.int8).reshape(3, 4), "scale": np.array(0.1, np.float32)}
    result = convert(tmp_path, text, "float16", opset=21, weights=weights)
    assert (result.types["scale"], result.types["y"]) == ("float32", "float16")
    assert_agrees(result.run(x=numbers(2, 3))["y"], numbers(2, 3) @ (weights["codes"] * 0.1))


@pytest.mark.parametrize(("opset", "to"), [(5, b"FLOAT16"), (7, TensorProto.FLOAT16)])
def test_an_old_model_keeps_its_opset(tmp_path, opset, to):
    model = convert(tmp_path, DENSE, "float16", opset=opset, weights={"W": numbers(3, 4)}, keep_io_types=True).model
    (attribute,) = model.graph.node[0].attribute
    assert (model.opset_import[0].version, attribute.s or attribute.i) == (opset, to)


def test_casts_once_around_a_run_of_nodes_without_float64_kernels(tmp_path):
    text = """g (float[1, 1, 4] x) => (float[1, 3] y) {
        a = Conv(x, W) b = Flatten(a) c = Atan(b) y = Neg(c) }"""
    result = convert(tmp_path, text, "float64", weights={"W": numbers(1, 1, 2)})
    assert result.operators == ["Cast", "Conv", "Flatten", "Atan", "Cast", "Neg"]
    assert result.report.warnings == [
        "computed in float32, since ONNX Runtime has no float64 kernel: 'a' (Conv), 'c' (Atan)"
    ]
    result.assert_agrees(1e-6, x=numbers(1, 1, 4))


def test_softplus_does_not_overflow(tmp_path):
    result = convert(tmp_path, "g (float[2] x) => (float[2] y) { y = Softplus(x) }", "float16")
    assert result.run(x=[200, -200])["y"].tolist() == [200, 0]


def test_a_sequence_in_the_interface_keeps_its_type(tmp_path):
    text = "g (seq(float[3]) xs) => (float[3] y) { i = Constant<value_int = 0>() x = SequenceAt(xs, i) y = Neg(x) }"
    result = convert(tmp_path, text, "float16", keep_io_types=True)
    assert run_onnx(result.target, {"xs": [np.ones(3, np.float32)]})["y"].tolist() == [-1] * 3


def test_the_table_has_every_float64_gap_of_onnx_runtime():
    import onnxruntime

    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 32):
        pytest.skip("the table describes version 1.32")
    kernels = [each for each in get_all_opkernel_def() if each.provider == "CPUExecutionProvider" and not each.domain]
    missing = set()
    for schema in defs.get_all_schemas_with_history():
        version = schema.since_version
        own = [k for k in kernels if k.op_name == schema.name and k.version_range[0] <= version <= k.version_range[1]]
        for constraint in schema.type_constraints if own and not schema.domain else ():
            offered = {name for k in own for name in k.type_constraints.get(constraint.type_param_str, ())}
            lacks = "tensor(float)" in offered and "tensor(double)" in set(constraint.allowed_type_strs) - offered
            if lacks and DType.FLOAT64 not in without_kernel(Node(schema.name), version):
                missing.add((schema.name, version))
    assert not missing
