import dataclasses

import pytest

import convertor
from convertor import Report
from convertor.conversion import plan
from convertor.conversion.steps import Step
from convertor.core.options import VERIFY_OPTIONS, Options
from convertor.core.registry import installed
from support import CNTK, recorded_runs


def test_verbose_prints_the_steps_in_order(cli):
    out = cli(CNTK / "mlp.model", "out.onnx", "--dtype", "float16", "--softmax", "--outputs", "scores", "-v").out
    steps = ["keep the chosen outputs", "run the pass Softmax", "translate to onnx", "convert to float16"]
    assert sorted(steps, key=out.index) == steps
    assert "plan" not in cli(CNTK / "mlp.model", "out.onnx").out


def test_an_unchanged_model_has_an_empty_plan(cli):
    assert "plan: no steps" in cli(CNTK / "mlp.dnn", "same.dnn", "--verify", "-v").out
    cli(CNTK / "mlp.model", "out.onnx")
    assert convertor.convert("out.onnx", "same.onnx").plan == []


@pytest.mark.parametrize(
    ("target", "flag"),
    [("out.dnn", "--ragged"), ("out.dot", "--stateful"), ("out.dbn", "--opset=18"), ("out.dnn", "--external-data")],
)
def test_an_option_that_no_step_consumes_is_refused(target, flag, cli, tmp_path):
    status, _, err = cli(CNTK / "mlp.model", target, flag)
    assert (status, f"{flag.split('=')[0]} does not apply" in err, list(tmp_path.iterdir())) == (1, True, [])


def test_a_new_option_is_refused_until_a_step_consumes_it():
    more = dataclasses.make_dataclass("More", [("shiny", bool, False)], bases=(Options,), frozen=True, kw_only=True)
    with pytest.raises(convertor.ConvertorError, match="--shiny does not apply"):
        plan.prepare(convertor.load(CNTK / "mlp.model"), installed().format_named("onnx"), more(shiny=True), Report())


def test_every_option_is_consumed_by_some_step():
    consumed = {name for step in plan.STEPS for name in step.consumes}
    others = {*VERIFY_OPTIONS, "force", "target_options", "external_data", "config", "set"}
    assert consumed | others == {field.name for field in dataclasses.fields(Options)}


def test_one_entry_makes_a_step_for_converting_and_running(monkeypatch, tmp_path):
    def rename(work):
        work.model.graph.outputs[0].name = "renamed"

    steps = [*plan.STEPS[:3], Step("rename for {r.format.name}", rename, before_running=True), *plan.STEPS[3:]]
    monkeypatch.setattr(plan, "STEPS", steps)
    report = convertor.convert(CNTK / "mlp.model", tmp_path / "out.onnx")
    assert ("rename for onnx" in report.plan, report.outputs[0].name) == (True, "renamed")
    assert "renamed" in convertor.evaluate(CNTK / "mlp.model", recorded_runs(CNTK / "mlp.model")[0].inputs)
