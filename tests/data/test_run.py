"""What `run` reports: accuracy, predictions, and the comparison with --expect."""

import json
import shutil

import numpy as np
import pytest

import convertor
from convertor import Accuracy, ConvertorError
from data.helpers import ANSWERS, DATA, TAGGER, TEST, echo, running_sum, written

SCORES, LENGTHS = ANSWERS["tagger/scores"], ANSWERS["tagger/lengths"]
TAGS = (DATA / "tags.txt").read_text().split()


def test_the_error_rate(cli):
    assert (ANSWERS["tagger/errors"], len(SCORES)) == (6, 273)
    printed = "scores: 6 errors in 273 samples (2.20%); top-5: 0 errors (0.00%)\n"
    assert cli("run", TAGGER, TEST, "--labels", "tags") == (0, printed, "")
    assert cli("run", TAGGER, TEST, "--labels", "tags", "--label-names", DATA / "tags.txt") == (0, printed, "")
    assert json.loads(cli("run", TAGGER, TEST, "--labels", "tags", "--json").out)["accuracy"]["errors"] == 6


def test_json_has_null_for_numbers_that_json_lacks(cli, tmp_path):
    convertor.save(echo(1), tmp_path / "echo.model")
    np.save(tmp_path / "x.npy", np.array([[np.nan], [np.inf], [2]], np.float32))
    printed = json.loads(cli("run", tmp_path / "echo.model", tmp_path / "x.npy", "--json").out)
    assert [each["values"] for each in printed["predictions"]] == [[None], [None], [2]]


def test_an_empty_mapping_of_streams_needs_no_data(tmp_path):
    assert convertor.save(echo(1), tmp_path / "echo.model", streams={}).target_format == "cntk-v1"


def test_top_5_ties_and_nan():
    scores = np.array([[6, 5, 4, 3, 2, 1]] * 3 + [[0] * 6] * 2 + [[np.nan] * 6])
    accuracy = convertor.run(echo(6), {"x": scores, "y": np.array([0, 4, 5, 0, 5, 0])}, labels="y").accuracy
    assert accuracy == Accuracy(output="y", samples=6, errors=4, error_rate=4 / 6, top5_errors=3, top5_error_rate=0.5)


@pytest.mark.parametrize(
    ("size", "text", "errors", "rmse"),
    [
        (1, "|x 1 |t 1\n|x 3 |t 1\n", None, 2**0.5),
        (2, "|x 1 2 |t 1 5\n|x 3 4 |t 7 4\n", None, 2.5),
        (2, "|x 0.75 0.25 |t 0.25 0.75\n", 1, 0.5),
        (2, "|x 1 2 |t 1 0\n|x 1 2 |t 0 1\n", 1, None),
    ],
)
def test_the_labels_decide_between_errors_and_rmse(tmp_path, size, text, errors, rmse):
    accuracy = convertor.run(echo(size), written(tmp_path, text), labels="t").accuracy
    assert (accuracy.errors, accuracy.rmse, accuracy.top5_errors) == (errors, pytest.approx(rmse), None)


def test_a_stray_label_among_classes_is_named(tmp_path):
    report, path = convertor.Report(), written(tmp_path, "|x 1 2 |t 0 1\n|x 1 2 |t 0 0\n|x 1 2 |t 0 1\n")
    assert convertor.run(echo(2), path, labels="t", report=report).accuracy.errors == 1
    assert "line 2" in report.warnings[0]


def test_labels_must_match_the_steps(tmp_path):
    with pytest.raises(ConvertorError, match="line 2: stream 't' has 1 labels in this sequence, but the model gives 2"):
        convertor.run(running_sum(2), written(tmp_path, "0 |x 1 2 |t 0\n1 |x 1 2 |t 0\n1 |x 1 2\n"), labels="t")


def test_predictions_are_printed_in_order_with_their_names(cli):
    sentences = np.split(SCORES.argmax(axis=1), np.cumsum(LENGTHS)[:-1])
    lines = [f"{number}: {' '.join(TAGS[tag] for tag in tags)}" for number, tags in enumerate(sentences)]
    assert cli("run", TAGGER, TEST, "--label-names", DATA / "tags.txt").out.splitlines() == lines
    printed = json.loads(cli("run", TAGGER, TEST, "--json").out)["predictions"]
    assert [each["values"] for each in printed] == [each.tolist() for each in sentences]
    assert "has 3 names" in cli("run", TAGGER, TEST, "--label-names", DATA / "states.txt").err


def save_as(form, folder, scores):
    padded = np.zeros((len(LENGTHS), LENGTHS.max(), 6))
    padded[np.arange(LENGTHS.max()) < LENGTHS[:, None]] = scores
    rows = [" ".join(f"{number:.3f}" for number in row) for row in scores]
    match form:
        case "text":
            return written(folder, "\r\n".join(rows))
        case "text with ids":
            return written(folder, "".join(f"{n // 9}\t|scores {row}\n" for n, row in enumerate(rows)))
        case "class numbers":
            return written(folder, "\n".join(map(str, scores.argmax(axis=1))))
        case "class names":
            sentences = np.split(np.array(TAGS)[scores.argmax(axis=1)], np.cumsum(LENGTHS)[:-1])
            return written(folder, "\n".join(map(" ".join, sentences)))
        case "npy":
            np.save(folder / "out.npy", scores)
        case "npz":
            np.savez(folder / "out.npz", scores=padded, scores_lengths=LENGTHS)
    return folder / f"out.{form}"


@pytest.mark.parametrize("form", ["text", "text with ids", "class numbers", "class names", "npy", "npz"])
def test_expect(cli, tmp_path, form):
    command, wrong = ("run", TAGGER, TEST, "--label-names", DATA / "tags.txt", "-q", "--expect"), SCORES.copy()
    assert cli(*command, save_as(form, tmp_path, SCORES)) == (0, "", "")
    wrong[200, SCORES[200].argmin()] = SCORES[200].max() + 0.1
    status, _, err = cli(*command, save_as(form, tmp_path, wrong))
    assert (status, "the output 'scores' differs" in err) == (1, True)
    assert ("line 201" in err) == (form.startswith("text") or form == "class numbers")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.0 2.0\n", "ends before the data does"),
        ("1.0 2.0\n3.0 4.0\n5.0 6.0\n", "line 3: it goes on after the end of the data"),
        ("1.0 2.0\n3.0\n", "line 2: it has 1 values, but the output has 2"),
        ("1.0 2.0\n3.0 four\n", "line 2: .*'four'"),
    ],
)
def test_an_expected_file_that_does_not_fit(tmp_path, text, message):
    with pytest.raises(ConvertorError, match=f"data: .*{message}"):
        convertor.run(echo(2), {"x": [[1, 2], [3, 4]]}, expect=written(tmp_path, text))


def test_expect_notices_a_small_error_and_takes_a_tolerance():
    data, expected = {"x": [[100, 2]]}, {"y": np.array([[100, 2.02]])}
    assert not convertor.run(echo(2), data, expect=expected).comparison
    assert convertor.run(echo(2), data, expect=expected, rtol=1e-3).comparison


def test_the_outputs_never_replace_an_input(cli):
    shutil.copy(TEST, "test.npz")
    assert "would overwrite test.npz" in cli("run", TAGGER, "test.npz", "test.npz", "--force").err


def test_only_an_npz_file_is_written(cli, tmp_path):
    photo = written(tmp_path, b"a photo", "second.jpg")
    status, _, err = cli("run", TAGGER, TEST, photo, "--force")
    assert (status, "run writes only .npz files" in err, photo.read_bytes()) == (1, True, b"a photo")


def test_earlier_outputs_are_replaced_but_other_arrays_only_by_force(cli):
    assert cli("run", TAGGER, TEST, "out.npz").status == cli("run", TAGGER, DATA / "train.ctf", "out.npz").status == 0
    np.savez("out.npz", mine=[1])
    assert "--force" in cli("run", TAGGER, TEST, "out.npz").err
    assert np.load("out.npz").files == ["mine"]
    assert cli("run", TAGGER, TEST, "out.npz", "--force").status == 0


def test_progress_reaches_the_end_of_the_file():
    calls = []
    convertor.run(TAGGER, TEST, report=convertor.Report(on_progress=lambda *call: calls.append(call)))
    assert calls[-1] == ("running", TEST.stat().st_size, TEST.stat().st_size)


@pytest.mark.parametrize(
    ("text", "agrees"),
    [
        ("2\n1\n0\n", True),  # CNTK gives a tie to the last class.
        ("2\n1\n1\n", False),
        ("crane\n,\ncrane\n", True),
        ("crane , crane\n", True),  # transpose = false
        ("crane\ntench, Tinca\ncrane\n", False),
        ("0\t|y crane\n1\t|y 1\n2\t|y 0\n", True),
    ],
)
def test_expected_classes(tmp_path, text, agrees):
    data, names = {"x": [[1, 5, 5, 0], [0, 2, 1, 1], [3, 2, 1, 0]]}, ["crane", ",", "crane", "tench, Tinca"]
    assert convertor.run(echo(4), data, expect=written(tmp_path, text), label_names=names).comparison.agrees == agrees


@pytest.mark.parametrize(
    ("text", "agrees"), [("1.2e-05 3.5e-05\n", True), ("3.5e-05 1.2e-05\n", False), ("utt1 0.000012 0.000035\n", True)]
)
def test_the_rounding_of_expected_numbers_follows_their_exponents(tmp_path, text, agrees):
    result = convertor.run(echo(2), {"x": [[1.23e-5, 3.46e-5]]}, expect=written(tmp_path, text))
    assert result.comparison.agrees == agrees


@pytest.mark.parametrize("text", ["[1;0]\n[0;1]\n", "yes\nno\n", "1\n2\n"])
def test_an_expected_file_in_another_form_is_told_the_forms(tmp_path, text):
    with pytest.raises(ConvertorError, match=r"line \d: (?s:.*)type = \"category\".* --label-names"):
        convertor.run(echo(2), {"x": [[1, 2], [3, 4]]}, expect=written(tmp_path, text))


def test_expected_steps_that_the_model_did_not_give_are_noticed():
    expected = {"y": np.array([[[1, 2], [4, 6], [9, 9]]]), "y_lengths": np.array([3])}
    with pytest.raises(ConvertorError, match="its sequences have 3 steps, but the model gave 2"):
        convertor.run(running_sum(2), {"x": [[[1, 2], [3, 4]]]}, expect=expected)


def test_a_list_of_names_of_another_size_is_refused():
    with pytest.raises(ConvertorError, match="has 7 names, but the output 'scores' has the size 6"):
        convertor.run(TAGGER, TEST, labels="tags", label_names=["silence", *TAGS])


def test_scores_of_nan_have_no_expected_class(tmp_path):
    assert not convertor.run(echo(2), {"x": [[np.nan, np.nan]]}, expect=written(tmp_path, "0\n")).comparison


def test_one_long_sequence_does_not_pad_all_the_others(tmp_path):
    data = written(tmp_path, "0 |x 1:1\n" * 3000 + "".join(f"{n} |x 2:1\n" for n in range(1, 3000)))
    convertor.run(running_sum(8), data, tmp_path / "out.npz", report=(report := convertor.Report()))
    assert (tmp_path / "out.npz").stat().st_size < 1 << 18
    assert "lie end to end in 'y_steps'" in report.warnings[0]
    with np.load(tmp_path / "out.npz") as saved:
        assert (saved.files, saved["convertor.steps"]) == (["y_steps", "y_lengths", "convertor.steps"], 1)
        assert saved["y_steps"].argmax(axis=1).tolist() == [1] * 3000 + [2] * 2999
        assert saved["y_lengths"].tolist() == [3000] + [1] * 2999
    assert convertor.run(running_sum(8), data, expect=tmp_path / "out.npz").comparison.agrees
