import json

import numpy as np
import pytest

import convertor
from passes.svd.matrices import noise, parameters_of, rows_of
from support import Net


def network(**changed):
    net = Net()
    value = net.input("x", 40)
    for number in range(3):
        matrix = net.parameter(f"W{number}", changed.get(f"W{number}", noise(40, 40, seed=number)))
        bias = net.parameter(f"B{number}", noise(40))
        value = net.add("Sigmoid", net.add("Plus", net.add("Times", matrix, value), bias), name=f"h{number}")
    return net.model(value)


def ranks(folder, **options):
    report = convertor.save(network(), folder / "out.onnx", **options)
    return {name: row["rank"] for name, row in rows_of(report).items()}


def test_the_first_match_wins_and_a_ratio_of_one_keeps(tmp_path):
    assert ranks(tmp_path, svd=["W0=1", "W[01]=0.5", "0.1"]) == {"W0": None, "W1": 16, "W2": 8}
    stored = parameters_of(tmp_path / "out.onnx")
    np.testing.assert_array_equal(stored["W0"], noise(40, 40))
    assert (stored["W1-V"].shape, stored["W1-U"].shape) == ((40, 16), (16, 40))


@pytest.mark.parametrize(
    "text",
    [
        "W0 1.0\nW[1-5] 0.1\n",
        "\ufeffW0\t1.0\r\n\r\n  W[1-5] \t .1  ",
        "# ranks\rW0 1 # keep\r// the rest\rW[1-5]\u00a01e-1",
        '"W0" "1"\n\'W[1-5]\' = 0.1\n',
        "W0=1\n(?=W).[12]=0.1\n",
    ],
)
def test_a_config_file_as_people_save_it(tmp_path, text):
    (tmp_path / "svd.txt").write_bytes(text.encode())
    assert ranks(tmp_path, svd_config=tmp_path / "svd.txt") == {"W0": None, "W1": 8, "W2": 8}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"W0 1\nW1\n", "line 2: 'W1' is not a pattern and a ratio"),
        (b"\nW1 0,4\n", "line 2: '0,4' is not a number"),
        (b"W1 0.4\nW7 0.4\n", "line 2: no parameter matches 'W7'"),
        (b"# nothing\n", "holds no pattern"),
        ("W1 0.4".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_faulty_config_file(tmp_path, content, message):
    (tmp_path / "svd.txt").write_bytes(content)
    with pytest.raises(convertor.ConvertorError, match=message):
        ranks(tmp_path, svd_config=tmp_path / "svd.txt")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"svd": "W=0.4"}, "no parameter matches 'W'(.|\n)*'W0', 'W1', 'W2'"),
        ({"svd": "W[=0.4"}, "not a regular expression"),
        ({"svd": "W[[:digit:]]=0.4"}, "not a regular expression"),
        *(({"svd": text}, "is not a number") for text in ("0,4", "40%", "W1", "W1=", "")),
        *(({"svd": ratio}, "above 0 and at most 1") for ratio in (0, -0.1, 40, "nan")),
        ({"svd_size": 0}, "above 0 and at most 1"),
        ({"svd_size": 0.1}, "cannot be reached: the least is 0.4147"),
        ({"svd": 0.4, "svd_size": 0.5}, "--svd and --svd-size each choose"),
        ({"svd": 0.4, "svd_align": 0}, "--svd-align must be"),
        ({"svd_align": 4}, "--svd-align applies only with"),
        ({"calibrate": "in.npz"}, "--calibrate applies only with"),
        ({"svd_config": "missing.txt"}, "cannot read missing.txt"),
    ],
)
def test_refusals(tmp_path, options, message):
    with pytest.raises(convertor.ConvertorError, match=message):
        ranks(tmp_path, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("svd", "warning"), [(["0.2", "W0=1"], "earlier patterns"), ("B.=0.2", "only vectors")])
def test_a_pattern_without_effect_is_warned_of(tmp_path, svd, warning):
    assert warning in convertor.save(network(), tmp_path / "out.onnx", svd=svd).warnings[0]


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_a_matrix_that_is_not_finite_is_named(tmp_path, bad):
    matrix = noise(40, 40)
    matrix[3, 5] = bad
    with pytest.raises(convertor.ConvertorError, match="'W1' holds NaN or infinity"):
        convertor.save(network(W1=matrix), tmp_path / "out.onnx", svd=0.4)


def test_a_matrix_that_would_not_shrink_is_left_alone(tmp_path):
    report = convertor.save(network(), tmp_path / "out.onnx", svd=0.9)
    assert "would not shrink" in rows_of(report)["W0"]["left_alone"]
    assert not report.lossy


def test_progress_runs_to_its_end(tmp_path):
    calls = []
    report = convertor.Report(on_progress=lambda *call: calls.append(call))
    assert convertor.save(network(), tmp_path / "out.onnx", svd=0.2, report=report).lossy
    assert [done / total for task, done, total in calls if task.startswith("factoring")] == [0, 1 / 3, 2 / 3, 1]


def test_the_command_prints_the_table_as_text_and_as_json(cli):
    convertor.save(network(), "in.onnx")
    assert "W1 40 x 40 8 40.0% 0.668" in " ".join(cli("in.onnx", "out.onnx", "--svd", "W1=0.2").out.split())
    (row,) = json.loads(cli("in.onnx", "out.onnx", "--svd", "W1=0.2", "--json").out)["tables"]["svd"]
    values = np.linalg.svd(noise(40, 40, seed=1), compute_uv=False)
    error = pytest.approx(np.linalg.norm(values[8:]) / np.linalg.norm(values))
    expected = {"matrix": "W1", "shape": [40, 40], "rank": 8, "parameter_share": 0.4, "relative_error": error}
    assert row == expected | {"left_alone": None}
