import numpy as np
import pytest
from onnx.helper import make_node

import convertor
from convertor.data import arrays
from convertor.passes.svd import calibration
from passes.svd.matrices import elements_in, noise, onnx_file, parameters_of, rows_of, with_values
from support import Net


def chain(*matrices):
    net = Net()
    value = net.input("x", len(matrices[0]))
    for number, matrix in enumerate(matrices):
        value = net.add("Times", net.parameter(f"W{number}", matrix), value, name=f"y{number}")
    return net.model(value)


def product_of_factors(path):
    stored = parameters_of(path)
    return stored["W0-V"].astype(float) @ stored["W0-U"]


@pytest.mark.parametrize("share", [0.1, 0.25, 0.5, 0.8, 1])
def test_the_size_is_kept_and_nearly_used_up(tmp_path, share):
    model = chain(noise(40, 60), noise(60, 60), noise(60, 20))
    convertor.save(model, tmp_path / "out.onnx", svd_size=share, svd_align=1)
    assert 7200 * share - 120 < elements_in(tmp_path / "out.onnx") <= 7200 * share


def test_ranks_go_where_they_cut_the_error(tmp_path):
    steep, flat = (with_values([1] * count + [1e-3] * (60 - count), 60, 60) for count in (4, 12))
    report = convertor.save(chain(steep, 1e-3 * flat), tmp_path / "out.onnx", svd_size=0.27, svd_align=4)
    assert [row["rank"] for row in report.tables["svd"]] == [4, 12]


@pytest.mark.parametrize("shape", [(30, 50), (50, 30)])
@pytest.mark.parametrize("dialect", ["cntk", "onnx"])
def test_calibration_reaches_the_least_output_error(tmp_path, shape, dialect, monkeypatch):
    monkeypatch.setattr(arrays, "MOST_SAMPLES", 64)
    matrix, x = noise(*shape), noise(200, shape[0]) * np.logspace(0, -2, shape[0])
    x[:, ::5] = 0
    np.savez(tmp_path / "in.npz", x=x)
    convertor.save(chain(matrix), tmp_path / "in.onnx")
    model = chain(matrix) if dialect == "cntk" else convertor.load(tmp_path / "in.onnx")
    report = convertor.save(model, tmp_path / "out.onnx", svd=0.2, calibrate=tmp_path / "in.npz")
    values = np.linalg.svd(x @ matrix, compute_uv=False)
    approximation = product_of_factors(tmp_path / "out.onnx")
    assert np.linalg.norm(x @ (matrix - approximation)) == pytest.approx(np.linalg.norm(values[8:]), rel=1e-3)
    assert rows_of(report)["W0"]["relative_error"] == pytest.approx(
        np.linalg.norm(values[8:]) / np.linalg.norm(values), 1e-2
    )
    assert np.linalg.norm(approximation) < np.linalg.norm(matrix), "inputs that never vary must not blow it up"


def test_frequent_words_do_not_crowd_out_rare_ones(tmp_path):
    table, words = noise(40, 30), np.eye(40, dtype=np.float32)
    skewed = words[[*range(40), *[0, 1, 2] * 500]]
    for name, samples in (("even", words), ("skewed", skewed)):
        convertor.save(chain(table / 9), tmp_path / f"{name}.onnx", svd=0.2, calibrate={"x": samples})
    np.testing.assert_allclose(
        *(product_of_factors(tmp_path / f"{name}.onnx") for name in ("even", "skewed")), atol=1e-5
    )


def test_plain_svd_is_kept_where_calibration_would_change_more_predictions(tmp_path):
    # The hidden units that vary most on the samples do not reach the scores, and calibration would keep just those.
    first, second = np.diag([5.0] * 8 + [1.0] * 32), 3 * np.eye(40, 8)
    x = noise(300, 40) * ([1] * 8 + [50] * 32)
    options = {"svd": ["W0=0.5"], "calibrate": {"x": x}}
    report = convertor.save(chain(first, second), tmp_path / "out.onnx", **options)
    assert any("plain SVD is used" in note for note in report.notes)
    scores = convertor.evaluate(tmp_path / "out.onnx", x.astype(np.float32))["y1"]
    np.testing.assert_allclose(scores, x @ first @ second, atol=1e-3)


def test_a_few_samples_do_not_make_other_inputs_worse(tmp_path):
    matrix, x = with_values(0.7 ** np.arange(30), 100, 30), noise(500, 100)
    errors = []
    for samples in (None, {"x": x[:8]}):
        convertor.save(chain(matrix), tmp_path / "out.onnx", svd=0.9, calibrate=samples)
        errors.append(np.linalg.norm(x[8:] @ (matrix - product_of_factors(tmp_path / "out.onnx"))))
    assert errors[1] < 1.03 * errors[0]


def test_samples_of_zeros_give_plain_svd(tmp_path):
    convertor.save(chain(noise(30, 50)), tmp_path / "plain.onnx", svd=0.2)
    convertor.save(chain(noise(30, 50)), tmp_path / "out.onnx", svd=0.2, calibrate={"x": np.zeros((3, 30))})
    assert (tmp_path / "out.onnx").read_bytes() == (tmp_path / "plain.onnx").read_bytes()


def test_groups_of_layers_give_the_same_as_one_run(tmp_path, monkeypatch):
    model, options = chain(noise(40, 60), noise(60, 50)), {"svd_size": 0.4, "calibrate": {"x": noise(1, 40)}}
    convertor.save(model, tmp_path / "one.onnx", **options)
    monkeypatch.setattr(calibration, "_GRAM_BYTES", 1)
    convertor.save(model, tmp_path / "groups.onnx", **options)
    assert (tmp_path / "groups.onnx").read_bytes() == (tmp_path / "one.onnx").read_bytes()


def test_a_model_of_fixed_batch_size_takes_many_samples(tmp_path):
    matrix, x = noise(30, 50), noise(64, 6) @ noise(6, 30) / 8
    source = onnx_file(
        tmp_path, [make_node("MatMul", ["x", "W0"], "y")], {"x": (1, 30)}, {"y": (1, 50)}, {"W0": matrix}
    )
    convertor.convert(source, tmp_path / "out.onnx", svd=0.2, calibrate={"x": x})
    np.testing.assert_allclose(x @ product_of_factors(tmp_path / "out.onnx"), x @ matrix, atol=1e-2)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": noise(3, 30), "b": noise(3, 30)}, "not clear which stream feeds 'x'"),
        ({"x": noise(3, 31)}, r"is given \[3, 31\]"),
        ({"x": noise(0, 30)}, "holds no samples"),
        ({"x": np.full((3, 30), np.nan)}, "NaN or infinity to the input of node 'y0'"),
        ("missing.npz", "cannot read missing.npz"),
    ],
)
def test_faulty_samples(tmp_path, data, message):
    with pytest.raises(convertor.ConvertorError, match=message):
        convertor.save(chain(noise(30, 50)), tmp_path / "out.onnx", svd=0.2, calibrate=data)
