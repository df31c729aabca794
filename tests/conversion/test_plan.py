import dataclasses

import pytest

import convertor
from convertor.conversion.plan import plan
from convertor.core.options import Options
from convertor.core.registry import installed
from support import CNTK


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
        plan(convertor.load(CNTK / "mlp.model"), installed().format_named("onnx"), more(shiny=True))
