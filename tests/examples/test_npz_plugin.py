"""Installs examples/npz-plugin with pip, and uses it."""

import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import convertor
from convertor.core.registry import installed
from convertor.ir import DType, Graph, Model, Tensor
from convertor.testing import check_round_trip
from support import CNTK, ROOT, assert_gives_recorded_answers

EXAMPLE = ROOT / "examples" / "npz-plugin"
MLP = CNTK / "mlp.model"


def python(*arguments, site, folder):
    paths = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    command, environment = [sys.executable, "-m", *map(str, arguments)], {**os.environ, "PYTHONPATH": paths}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    copy, site = shutil.copytree(EXAMPLE, folder / "copy"), folder / "site"
    offline = ("--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir", "--disable-pip-version-check")
    python("pip", "install", *offline, "--target", site, copy, site=site, folder=folder)
    return site


@pytest.fixture
def plugin(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    installed.cache_clear()
    yield
    installed.cache_clear()


def weights(arrays):
    graph = Graph()
    for name, array in arrays.items():
        graph.add_parameter(name, Tensor(array))
    return Model(graph, "cntk")


def arrays_in(path):
    return {value.name: value.tensor.numpy().tolist() for value in convertor.load(path).graph.parameters}


def test_the_command_rebuilds_a_model_from_npz_weights(site, tmp_path):
    assert "npz" in python("convertor", "formats", site=site, folder=tmp_path)
    python("convertor", MLP, "weights.npz", site=site, folder=tmp_path)
    blank = convertor.load(MLP)
    for value in blank.graph.parameters:
        value.tensor = Tensor(np.zeros_like(value.tensor.numpy()))
    convertor.save(blank, tmp_path / "blank.dnn")
    python("convertor", "blank.dnn", "out.onnx", "--weights", "weights.npz", site=site, folder=tmp_path)
    assert_gives_recorded_answers(tmp_path / "out.onnx", MLP)


def test_its_own_tests_pass(site, tmp_path):
    tests = shutil.copytree(EXAMPLE / "tests", tmp_path / "tests")
    own_temp = f"--basetemp={tmp_path / 'temp'}"  # In the shared folder, it would also delete what earlier runs left.
    assert "2 passed" in python("pytest", tests, own_temp, site=site, folder=tmp_path)


def test_any_name_shape_and_layout_comes_back(plugin):
    names = ["file", "allow_pickle", "a/b", "a\\b", "dir/", "два 😀", "x.npy", "x", "X", "nul\0a", "nul\0b", " \n"]
    arrays = {name: np.arange(6.0).reshape(2, 3).T + number for number, name in enumerate(names)}
    arrays |= {"scalar": np.float16(2), "empty": np.zeros((0, 3), np.int8), "flags": np.array([True, False])}
    check_round_trip("npz", weights(arrays))


def test_numpy_reads_our_files_and_we_read_its(plugin, tmp_path):
    matrix = np.arange(6, dtype=np.float32).reshape(2, 3)
    convertor.save(weights({"W": matrix.T}), tmp_path / "ours.npz")
    with np.load(tmp_path / "ours.npz") as arrays:
        np.testing.assert_array_equal(arrays["W"], matrix.T, strict=True)
    np.savez_compressed(tmp_path / "theirs.npz", columns=matrix.T, swapped=matrix.astype(">f4"))
    assert arrays_in(tmp_path / "theirs.npz") == {"columns": matrix.T.tolist(), "swapped": matrix.tolist()}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"W": np.ones(2, DType.BFLOAT16.numpy)}, "'W' is bfloat16"),
        ({"W": np.array([b"text"], object)}, "'W' is string"),
        ({"\ud800": np.ones(2)}, "cannot hold the name"),
        ({"W" * 70_000: np.ones(2)}, "cannot hold the name"),
        ({}, "no parameters"),
    ],
)
def test_what_npz_cannot_hold_is_refused(arrays, message, plugin, tmp_path):
    with pytest.raises(convertor.ConvertorError, match=message):
        convertor.save(weights(arrays), tmp_path / "out.npz")
    assert not list(tmp_path.iterdir())


def test_a_pickle_is_refused(plugin, cli):
    np.savez("objects.npz", W=np.array([{}], object))
    status, _, err = cli(MLP, "out.onnx", "--weights", "objects.npz")
    assert status == 1
    assert "no .npz file of numbers" in err


def test_a_changed_byte_is_refused_or_changes_nothing(plugin, tmp_path):
    convertor.save(weights({"W": np.arange(3.0), "b": np.ones(1)}), tmp_path / "whole.npz")
    data, expected, refused = (tmp_path / "whole.npz").read_bytes(), arrays_in(tmp_path / "whole.npz"), 0
    for position, byte in enumerate(data):
        path = tmp_path / f"{position}.npz"
        path.write_bytes(data[:position] + bytes([byte ^ 0x41]) + data[position + 1 :])
        try:
            assert arrays_in(path) == expected, position
        except convertor.ConvertorError:
            refused += 1
    assert refused > len(data) / 2


def test_a_plain_zip_is_still_called_a_zip_archive(plugin, cli):
    with zipfile.ZipFile("models.zip", "w") as archive:
        archive.write(MLP, "mlp.model")
    status, _, err = cli("models.zip", "out.onnx")
    assert status == 1
    assert "this is a zip archive\n" in err
