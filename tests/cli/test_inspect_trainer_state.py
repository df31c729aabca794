"""`convertor inspect` on the files that training leaves beside a model."""

import json
import struct

import pytest

from convertor_cntk_v1.primitives import pack_text
from plugins.cntk_v2.encoding import dictionary
from support import FIXTURES

SCHEDULES = FIXTURES / "training" / "schedules.ckp"


def section(name, code, *numbers):
    return pack_text(f"B{name}") + struct.pack(code, *numbers) + pack_text(f"E{name}")


def v1_state(*, is_old):
    version, size = (b"", b"") if is_old else (section("Version", "<Q", 2), section("MinibatchSize", "<Q", 64))
    rate = section("LearnRate", "<Qdd", 60000, 0.003125, 0.25)
    return version + pack_text("BCKP") + rate + size + section("Gradient", "") + pack_text("ECKP")


def described(cli, tmp_path, content):
    (tmp_path / "model.ckp").write_bytes(content)
    return json.loads(cli("inspect", "model.ckp", "--json").out)


SCHEDULES_SHOWN = """\
learners
  learner  samples  minibatches  sweeps  learning rate  for
  1        36       3            0       0.02           a sample
  2        36       3            0       0.5            32 samples
schedule
  learner  from  counted in  learning rate  for
  1        0     samples     0.03           a sample
  1        30    samples     0.02           a sample
  1        90    samples     0.01           a sample
  2        0     sweeps      0.5            32 samples
  2        2     sweeps      0.25           32 samples
"""


def test_the_learners_and_their_schedules_are_printed(cli):
    lines = cli("inspect", SCHEDULES).out.splitlines()
    assert lines[0].endswith("(cntk-v2 trainer state)")
    assert lines[1:] == SCHEDULES_SHOWN.splitlines()


def test_the_current_rates_are_those_that_cntk_reported(cli, tmp_path):
    learners = described(cli, tmp_path, SCHEDULES.read_bytes())["learners"]
    assert [(each["samples"], each["learning_rate"]) for each in learners] == [(36, 0.02), (36, 0.5)]


@pytest.mark.parametrize(("unit", "amount"), [(0, "a sample"), (1, "a minibatch")])
@pytest.mark.parametrize("wrap", [lambda each: each, lambda each: {"Learners": [{"localLearners": each}]}])
def test_an_old_learner_alone_or_distributed(unit, amount, wrap, cli, tmp_path):
    schedule = {"epoch_size": 5, "unit": unit, "schedule": {"10": 0.25, "5": 0.5}}
    learner = {"sample_count": 5, "minibatchCount": 2, "learnig_rate_schedule": schedule}
    found = described(cli, tmp_path, dictionary(wrap(learner)))
    assert found["learners"] == [{"learner": 1, "samples": 5, "minibatches": 2, "learning_rate": 0.25, "for": amount}]
    assert [(each["from"], each["learning_rate"]) for each in found["schedule"]] == [(0, 0.5), (5, 0.25)]


@pytest.mark.parametrize("is_old", [False, True])
def test_the_state_of_cntk_exe(is_old, cli, tmp_path):
    (learner,) = described(cli, tmp_path, v1_state(is_old=is_old))["learners"]
    assert (learner["samples"], learner["learning_rate"], learner["criterion"]) == (60000, 0.003125, 0.25)
    assert learner.get("minibatch_size") == (None if is_old else 64)
    assert "trainer state" in cli("model.ckp", "out.onnx").err


@pytest.mark.parametrize("content", [v1_state(is_old=False)[:90], SCHEDULES.read_bytes()[:300]], ids=["v1", "v2"])
def test_a_truncated_state_is_refused(content, cli, tmp_path):
    (tmp_path / "model.ckp").write_bytes(content)
    outcome = cli("inspect", "model.ckp")
    assert outcome.status == 1
    assert "model.ckp: byte" in outcome.err
