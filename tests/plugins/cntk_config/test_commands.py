import pytest

import convertor
from plugins.cntk_config.helpers import INPUT, ctf, file_of, opened

TRAIN, TEST, WRITE = ctf("train", "Train", "train"), ctf("test"), ctf("write", "Write", "write")
WITH_CV = ctf("train", "Train", "train", f"cvReader=[file=cv;{INPUT}]")


@pytest.mark.parametrize(
    ("text", "settings", "expected", "warns"),
    [
        ("command=Train:Write:Test\n" + TRAIN + WRITE + TEST, [], "test", False),
        ("command=Train\n" + TRAIN + WRITE + TEST, [], "test", False),
        ("command=Train:Write\n" + TRAIN + WRITE, [], "write", False),
        ("command=Two\n" + TEST + ctf("two", "Two", "eval"), [], "two", False),
        ("command=Two:Test\n" + TEST + ctf("two", "Two", "eval"), [], "two", True),
        ("command=Train\n" + WITH_CV, [], "cv", True),
        ("command=Train\n" + TRAIN, [], "train", True),
        ("command=Test\n" + WITH_CV + TEST, ["command=Train"], "train", False),
        ("command=Test\n" + WRITE + TEST, ["command=write"], "write", False),
        (f"reader=[file=alone;{INPUT}]", [], "alone", False),
    ],
)
def test_which_reader_has_the_test_data(tmp_path, text, settings, expected, warns):
    assert file_of(tmp_path, text, *settings, report=(report := convertor.Report())) == expected
    assert bool(report.warnings) == warns


def test_the_last_train_command_has_the_training_data(tmp_path):
    text = "command=Early:Train:Test\n" + TRAIN + ctf("early", "Early", "train") + TEST
    assert file_of(tmp_path, text, training=True) == "train"
    assert file_of(tmp_path, text, "command=Early", training=True) == "early"
    with pytest.raises(convertor.ConvertorError, match="no train command"):
        file_of(tmp_path, TEST, training=True)


@pytest.mark.parametrize(
    ("sgd", "rate"),
    [
        ("dropoutRate=0.5", 0.5),
        ("maxEpochs=3", 0),
        ("dropoutRate=0*5:$r$;maxEpochs=30", 0.25),
        ("dropoutRate=0.1*5:0.2*999999999:0.3;maxEpochs=6", 0.2),
        ("dropoutRate=(0.1*5 : 0.2);maxEpochs=5", 0.1),
    ],
)
def test_the_dropout_rate_is_that_of_the_last_epoch(tmp_path, sgd, rate):
    assert opened(tmp_path, "r=0.25\n" + ctf(action="train", more=f"SGD=[{sgd}]")).dropout_rate() == rate
