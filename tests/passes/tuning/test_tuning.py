import shutil
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import convertor
from convertor.ir import named_parameters
from convertor.passes.tuning import minibatches
from plugins.pytorch.modules import TRAINING, imported, needs_torch, onnx_file, written
from support import CNTK, FIXTURES

pytestmark = needs_torch

TAGGER, TRAIN, TEST = (FIXTURES / "data" / name for name in ("tagger.model", "train.ctf", "test.ctf"))
SMALL = {"svd_size": 0.2, "svd_align": 1}


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def weights_of(path):
    return {key: value.tensor.numpy() for key, value in named_parameters(convertor.load(path).graph).items()}


def changed(first, second):
    old, new = weights_of(first), weights_of(second)
    return {key for key in old if not np.array_equal(old[key], new[key])}


def figures(report):
    return {(row["against"], row["figure"]): (row["before"], row["after"]) for row in report.tables["tuning"]}


def regression(folder, batch="N", **weights):
    graph = f"(float[{batch}, 6] x) => (float[{batch}, 3] y) {{ p = MatMul(x, W) y = Add(p, b) }}"
    return onnx_file(folder, graph, **{"W": noise(6, 3), "b": noise(3)} | weights)


def shifted_data(count=400):
    x = noise(count, 6, seed=1)
    return {"x": x, "wanted": x @ (noise(6, 3) + 0.3 * noise(6, 3, seed=2)) + noise(3)}


def test_a_compressed_tagger_recovers_without_labels(cli):
    convertor.convert(TAGGER, "plain.model", calibrate=TRAIN, **SMALL)
    flags = "--svd-size", 0.2, "--svd-align", 1, "--tune", TRAIN, "--epochs", 50
    status, out, _ = cli(TAGGER, "tuned.model", *flags, "--verify")
    whole, plain, tuned = (
        convertor.run(path, TEST, labels="tags").accuracy.errors for path in (TAGGER, "plain.model", "tuned.model")
    )
    assert status == 0
    assert "the source" in out
    assert "tuned for 50 epochs" in out
    assert plain >= 3 * whole
    assert tuned <= whole + 3


def test_the_same_command_gives_the_same_file_and_leaves_the_callers_seed(tmp_path):
    import torch

    state, tasks = torch.get_rng_state(), []
    for name in ("a.onnx", "b.onnx"):
        report = convertor.Report(on_progress=lambda task, done, total: tasks.append(task))
        convertor.convert(TAGGER, tmp_path / name, tune=TRAIN, labels="tags", epochs=4, report=report, **SMALL)
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
    assert {against for against, _ in figures(report)} == {"the source", "the labels"}
    assert any(task.startswith("tuning: epoch 4") for task in tasks)
    assert not any(task.startswith("tuning: epoch 5") for task in tasks)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(("batch", "kept_bytes"), [("N", 1 << 28), ("N", 1 << 16), ("4", 1 << 28)])
def test_a_regression_learns_its_labels(tmp_path, monkeypatch, batch, kept_bytes):
    monkeypatch.setattr(minibatches, "_KEPT_BYTES", kept_bytes)
    data, target = shifted_data(), tmp_path / "tuned.onnx"
    report = convertor.convert(regression(tmp_path, batch), target, tune=data, labels="wanted", epochs=25)
    before, after = figures(report)["the labels", "rmse"]
    assert after < before / 10
    assert report.lossy
    np.testing.assert_allclose(weights_of(target)["W"], noise(6, 3) + 0.3 * noise(6, 3, seed=2), atol=0.05)


def test_weights_in_constant_nodes_and_in_half_precision_are_tuned(tmp_path):
    model = onnx.load(source := regression(tmp_path))
    for each in model.graph.initializer:
        value = numpy_helper.from_array(numpy_helper.to_array(each).astype(np.float16))
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], [each.name], value=value))
    del model.graph.initializer[:]
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    onnx.save(model, source)
    convertor.convert(source, target := tmp_path / "tuned.onnx", tune=shifted_data(), labels="wanted", epochs=25)
    assert weights_of(target)["W"].dtype == np.float16
    np.testing.assert_allclose(weights_of(target)["W"], noise(6, 3) + 0.3 * noise(6, 3, seed=2), atol=0.05)


def test_a_model_that_cannot_gain_is_kept_and_verified_exactly(tmp_path):
    x, source, target = noise(200, 6, seed=1), regression(tmp_path), tmp_path / "tuned.onnx"
    data = {"x": x, "wanted": x @ noise(6, 3) + noise(3) + 0.01 * noise(200, 3, seed=5)}
    report = convertor.convert(source, target, tune=data, labels="wanted", verify=True)
    assert any("the untuned model is kept" in note for note in report.notes)
    assert not changed(source, target)
    assert report.comparison.outputs[0].verdict == "agrees"


def test_a_v1_file_keeps_its_version_and_its_frozen_weights(tmp_path):
    model, source, target = convertor.load(CNTK / "mlp.dnn"), tmp_path / "in.dnn", tmp_path / "out.dnn"
    matrices = {key: value for key, value in named_parameters(model.graph).items() if value.tensor.size > 20}
    frozen, *others = matrices
    matrices[frozen].metadata["cntk.learning_rate"] = "0"
    first = convertor.save(model, source, format="cntk-v1:version=14")
    x = noise(300, *first.inputs[0].shape[1:])
    labels = (x.reshape(300, -1)[:, 0] > 0).astype(int)
    report = convertor.convert(source, target, tune={first.inputs[0].name: x, "y": labels}, labels="y", epochs=10)
    assert report.target_version == "14"
    assert changed(source, target) >= set(others) != set()
    assert frozen not in changed(source, target)


def test_batch_normalization_keeps_its_statistics(tmp_path):
    graph = "(float[N, 6] x) => (float[N, 3] y) { p = MatMul(x, W) y = BatchNormalization(p, g, b, m, v) }"
    source = onnx_file(tmp_path, graph, W=noise(6, 3), g=noise(3), b=noise(3), m=noise(3), v=1 + noise(3) ** 2)
    convertor.convert(source, target := tmp_path / "tuned.onnx", tune=shifted_data(), labels="wanted", epochs=5)
    assert changed(source, target) == {"W", "g", "b"}


def test_padding_has_no_effect(tmp_path):
    random = np.random.default_rng(0)
    words, lengths = random.integers(12, size=(60, 9)), random.integers(1, 10, size=60)
    is_padding = np.arange(9) >= lengths[:, None]
    for name, filler in (("a.model", 0), ("b.model", 1)):
        ids = np.where(is_padding, filler, words)
        data = {"words": np.eye(12, dtype=np.float32)[ids], "words_lengths": lengths, "y": ids % 2}
        report = convertor.convert(TRAINING / "tagger.model", tmp_path / name, tune=data, labels="y", epochs=30)
    assert changed(TRAINING / "tagger.model", tmp_path / "a.model")
    assert not changed(tmp_path / "a.model", tmp_path / "b.model")
    held_back = np.arange(60) * (5**0.5 - 1) / 2 % 1 < 0.1
    assert report.tables["tuning"][0]["samples"] == lengths[held_back].sum()


def test_a_speech_model_does_not_unlearn_its_priors(tmp_path):
    graph = """(float[N, 6] x) => (float[N, 3] ScaledLogLikelihood) {
        p = MatMul(x, W) z = Add(p, b) ScaledLogLikelihood = Sub(z, priors) }"""
    priors = np.array([0.7, 0.2, 0.1], np.float32)
    source = onnx_file(tmp_path, graph, W=noise(6, 3), b=noise(3), priors=np.log(priors))
    data = {"x": np.zeros((3000, 6), np.float32), "state": np.random.default_rng(0).choice(3, 3000, p=priors)}
    convertor.convert(source, target := tmp_path / "tuned.onnx", tune=data, labels="state", epochs=10)
    # Features that tell nothing are equally likely in each state.
    assert np.ptp(convertor.evaluate(target, data["x"][:1])["ScaledLogLikelihood"]) < 0.5


def test_labels_that_only_the_test_set_has_serve_verify(tmp_path):
    (unlabelled := tmp_path / "words.ctf").write_text(
        "".join(line.partition("|tags")[0] + "\n" for line in TRAIN.read_text().splitlines())
    )
    checking = {"verify": True, "data": TEST, "labels": "tags"}
    report = convertor.convert(TAGGER, tmp_path / "out.onnx", tune=unlabelled, epochs=3, **checking, **SMALL)
    assert {against for against, _ in figures(report)} == {"the source"}
    assert report.accuracy.source.errors == 6


def test_an_interruption_leaves_the_file_as_it_was(tmp_path):
    def interrupt(task, done, total):
        if task.startswith("tuning: epoch 2"):
            raise KeyboardInterrupt

    shutil.copy(TAGGER, path := tmp_path / "tagger.model")
    with pytest.raises(KeyboardInterrupt):
        convertor.convert(path, path, tune=TRAIN, report=convertor.Report(on_progress=interrupt), **SMALL)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == TAGGER.read_bytes()


@pytest.mark.parametrize(
    ("name", "row", "value", "message"),
    [("x", 1, 3e38, "diverges"), ("x", 1, np.nan, "NaN or infinity to the input 'x'"), ("wanted", 0, np.inf, "labels")],
)
def test_numbers_that_are_not_finite_leave_the_file_as_it_was(tmp_path, name, row, value, message):
    data, source = shifted_data(100), regression(tmp_path)
    data[name][row], before = value, source.read_bytes()
    with pytest.raises(convertor.ConvertorError, match=message):
        convertor.convert(source, source, tune=data, labels="wanted")
    assert source.read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tune": shifted_data()}, "nothing to learn"),
        ({"tune": shifted_data(1), "labels": "wanted"}, "too few samples"),
        ({"tune": shifted_data(), "labels": "wanted", "epochs": 0}, "--epochs cannot be 0"),
        ({"epochs": 3}, "applies only with --tune"),
    ],
)
def test_refusals(tmp_path, options, message):
    with pytest.raises(convertor.ConvertorError, match=message):
        convertor.convert(regression(tmp_path), tmp_path / "out.onnx", **options)


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    for name in ("convertor_pytorch.runner", "convertor_pytorch.trainer"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    with pytest.raises(convertor.ConvertorError, match=r"model-convertor\[pytorch\]"):
        convertor.convert(TAGGER, tmp_path / "out.onnx", tune=TRAIN, **SMALL)


def test_a_plugin_may_bring_the_trainer(tmp_path, install_plugin):
    plugin = """
import convertor
from convertor_pytorch.trainer import TorchTrainer

class Elsewhere(TorchTrainer):
    def update(self, rate):
        super().update(0)

@convertor.hookimpl
def register_trainers(register):
    register("elsewhere", Elsewhere)
"""
    install_plugin("idle_trainer", plugin)
    report = convertor.convert(regression(tmp_path), tmp_path / "out.onnx", tune=shifted_data(), labels="wanted")
    assert any("the untuned model is kept" in note for note in report.notes)


@pytest.mark.parametrize("source", [TAGGER, CNTK / "mlp.dnn", "onnx"])
@pytest.mark.parametrize("repeated", [False, True])
def test_a_module_with_svd_factors_goes_back_into_the_source(tmp_path, source, repeated):
    import torch

    if source == "onnx":
        convertor.convert(CNTK / "mlp.model", source := tmp_path / "mlp.onnx")
    svd = {"svd": 0.3, "svd_align": 1}
    net = imported(written(source, tmp_path, **svd))
    module = net.load()
    with torch.no_grad():
        for each in module.parameters():
            each.mul_(1.25)
    net.save(module, weights := tmp_path / "tuned.safetensors")
    report = convertor.convert(
        source, target := tmp_path / f"new{source.suffix}", weights=weights, **svd if repeated else {}
    )
    x = noise(*(size if isinstance(size, int) else 2 for size in report.inputs[0].shape))
    assert any(key.endswith("-U") for key in weights_of(target))
    expected = module(torch.tensor(x))
    expected = (expected[0] if isinstance(expected, tuple) else expected).detach().numpy()
    np.testing.assert_allclose(next(iter(convertor.evaluate(target, x).values())), expected, atol=1e-4)
