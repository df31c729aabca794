import numpy as np
import onnx
import pytest

import convertor
from convertor import ConvertorError
from convertor.dialects.onnx.opsets import table
from passes.onnx_graphs import assert_same, converted, inputs_for, nodes_in, weights, write
from support import CNTK, assert_agrees, assert_gives_recorded_answers, recorded_runs, run_onnx

SAME = "(float[n,4] x) => (float[n,4] y)"


@pytest.mark.parametrize(("opset", "ir_version"), [(7, 3), (8, 3), (9, 4), (10, 5), (11, 6), (12, 7), (17, 8)])
def test_a_cntk_model_is_written_with_the_lowest_ir_version(opset, ir_version, tmp_path):
    convertor.convert(CNTK / "seq_loops.model", tmp_path / "m.onnx", opset=opset)
    model = onnx.load(tmp_path / "m.onnx")
    weights_are_inputs = {each.name for each in model.graph.initializer} <= {each.name for each in model.graph.input}
    assert (model.ir_version, model.opset_import[0].version, weights_are_inputs) == (ir_version, opset, opset < 9)
    assert_gives_recorded_answers(tmp_path / "m.onnx", CNTK / "seq_loops.model")


@pytest.mark.parametrize("opset", [7, 9, 11])
@pytest.mark.parametrize("name", ["attention", "bidirectional_stack", "delays", "slices"])
def test_unequal_lengths_work_at_old_opsets(name, opset, tmp_path):
    convertor.convert(CNTK / f"seq_{name}.model", tmp_path / "m.onnx", opset=opset, ragged=True)
    run, wanted = (
        recorded_runs(CNTK / f"seq_{name}.model")[-1],
        {each.name for each in onnx.load(tmp_path / "m.onnx").graph.input},
    )
    lengths = {f"{key}_lengths": value.astype(np.int64) for key, value in run.input_lengths.items()}
    results = run_onnx(tmp_path / "m.onnx", {key: x for key, x in (run.inputs | lengths).items() if key in wanted})
    for key, expected in run.outputs.items():
        assert_agrees(results[key], expected, lengths=run.output_lengths.get(key), name=key)


@pytest.mark.parametrize("options", [{"dtype": "float16"}, {"svd": 0.6, "external_data": True}, {"portable": True}])
def test_other_flags_combine_with_an_old_opset(options, tmp_path):
    report = convertor.convert(CNTK / "seq_loops.model", tmp_path / "m.onnx", opset=7, verify=True, **options)
    assert report.comparison.agrees and report.target_version == "opset 7"


def test_a_refusal_names_every_node_and_the_lowest_opset_that_works(tmp_path):
    source = write(tmp_path, "(float[3,3] x) => (float y)", "e = Erf(x) y = Det(e)")
    with pytest.raises(ConvertorError, match=r"(?s)Erf \(node 'e'\).*Det \(node 'y'\).*lowest opset that works is 11"):
        converted(source, opset=8)
    assert not (tmp_path / "result.onnx").exists()
    assert_same(source, converted(source, opset=11))


def test_a_composition_that_needs_a_newer_operator_is_refused_with_that_opset(tmp_path):
    with pytest.raises(ConvertorError, match=r"(?s)Gelu \(node 'y'\): it needs Erf.*works is 9"):
        converted(write(tmp_path, SAME, "y = Gelu(x)", 20), opset=7)


@pytest.mark.parametrize(
    ("signature", "body", "reason"),
    [
        ("(float[n,4] x, int64[1] a) => (float[?,?] y)", "y = ReduceMax(x, a)", "'axes' is computed at run time"),
        ("(bfloat16[n,4] x) => (bfloat16[n,4] y)", "y = Identity(x)", "works on bfloat16"),
    ],
)
def test_what_an_older_operator_cannot_say_is_refused(signature, body, reason, tmp_path):
    with pytest.raises(ConvertorError, match=reason):
        converted(write(tmp_path, signature, body), opset=11)


@pytest.mark.parametrize(("source", "target"), [(18, 12), (12, 18)])
def test_a_change_that_the_table_does_not_know_is_refused(source, target, tmp_path, monkeypatch):
    monkeypatch.setattr("convertor.dialects.onnx.opsets.editor.EXTENDED", table.EXTENDED - {("Abs", 13)})
    with pytest.raises(ConvertorError, match=r"Abs \(node 'y'\): its meaning changed"):
        converted(write(tmp_path, SAME, "y = Abs(x)", source), opset=target)


def test_the_table_names_only_real_versions_and_covers_every_change_up_to_opset_23():
    schemas = [each for each in onnx.defs.get_all_schemas_with_history() if not each.domain]
    versions = {(each.name, each.since_version) for each in schemas}
    changes = {(op, version) for (_, version), rules in table.RULES.items() for op in rules}
    known = table.EXTENDED | {each for each in changes if each[1] != table.EXPERIMENTAL}
    assert {each for each in known - versions if each[1] <= onnx.defs.onnx_opset_version()} == set()
    changes = {(op, version) for op, version in versions if version <= 23 and onnx.defs.has(op, version - 1, "")}
    assert changes - known == set()


def test_functions_and_subgraphs_are_converted_too(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 18, "own": 1]>
    main (float[n,4] x, bool c) => (float[n,?] y) {
        y = If<then_branch = a () => (float[n,1] p) { p = own.RowMax(x) },
               else_branch = b () => (float[n,4] q) { q = Softmax<axis=0>(x) }>(c) }
    <domain: "own", opset_import: ["": 18]>
    RowMax (u) => (v) { axes = Constant<value_ints=[-1]>() v = ReduceMax(u, axes) }"""
    onnx.save(onnx.parser.parse_model(text), source := tmp_path / "source.onnx")
    for choice in (True, False):
        assert_same(source, converted(source, opset=11), inputs_for(source) | {"c": np.array(choice)})


def test_weights_that_are_all_listed_as_inputs_count_as_constants(tmp_path):
    signature = "(float[n,4] x, int64[1] axes, float[4] w) => (float[n,1] y)"
    source = write(tmp_path, signature, "p = Mul(x, w) y = ReduceSum(p, axes)", axes=np.int64([1]), w=weights(4))
    report = convertor.convert(source, tmp_path / "m.onnx", opset=11)
    assert any("now constants" in note for note in report.notes)
    assert_same(source, tmp_path / "m.onnx")


@pytest.mark.parametrize("body", ["y = GatherElements(x)", "y = MaxPool<ceil_mode=1>(x)"])
def test_a_faulty_node_is_called_so(body, tmp_path):
    with pytest.raises(ConvertorError, match="not valid ONNX"):
        converted(write(tmp_path, SAME, body), opset=9)


def test_verify_runs_a_source_that_is_too_old_for_onnx_runtime(tmp_path):
    source = write(tmp_path, SAME, "y = Add<broadcast=1>(x, w)", 1, w=weights(4))
    assert convertor.convert(source, tmp_path / "m.onnx", opset=18, verify=True).comparison.agrees
    assert [node.attribute for node in nodes_in(converted(source, opset=1))] != [[]]


def test_a_truncating_cast_is_kept_apart_from_the_cast_back(tmp_path):
    """ONNX Runtime 1.4 would remove the pair."""
    result = converted(write(tmp_path, SAME, "i = Cast<to=7>(x) y = Cast<to=1>(i)"), opset=12)
    assert [node.op_type for node in nodes_in(result)] == ["Cast", "Add", "Cast"]


def test_float64_at_an_old_opset_gets_a_note(tmp_path):
    source = write(tmp_path, "(double[n,4] x) => (double[n,4] y)", "y = Tanh(x)")
    assert "--dtype float32" in convertor.convert(source, tmp_path / "m.onnx", opset=12).notes[0]


def test_a_new_transpose_before_a_float16_product_does_not_crash_onnx_runtime(tmp_path):
    """It crashes only if the product's operands differ in rank."""
    signature, body = "(float16[2,3,4] x) => (float16[2,3,5] y)", "s = Softmax<axis=0>(x) y = MatMul(s, w)"
    result = converted(write(tmp_path, signature, body, w=weights(4, 5).astype(np.float16)), opset=12)
    assert [node.op_type for node in nodes_in(result)][-2:] == ["Unsqueeze", "MatMul"]


def test_an_if_with_branches_of_different_ranks_needs_opset_11_unless_a_fixed_size_decides_it(tmp_path):
    body = """s = Shape<start=1>(x) c = Equal(s, one)
        r = If<then_branch = a () => (float[n] p) { p = Squeeze(x, one) },
               else_branch = b () => (float[n,?] q) { q = Identity(x) }>(c)
        y = Flatten(r)"""
    source = write(tmp_path, "(float[n,t] x) => (float[?,?] y)", body, one=np.int64([1]))
    with pytest.raises(ConvertorError, match=r"(?s)branches differ in shape.*works is 11"):
        converted(source, opset=9)
    for size in (1, 4):
        assert_same(source, converted(source, opset=7, dims={"t": size}), inputs_for(source, t=size))
