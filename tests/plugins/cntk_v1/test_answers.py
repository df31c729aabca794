"""Old files give, as ONNX, what CNTK computed for equivalent graphs."""

import numpy as np
import pytest

import convertor
from plugins.cntk_v1.old_models import CASES, LEGACY, convolution, start
from plugins.cntk_v1.spelling import HWC
from support import assert_agrees, recorded_runs, run_onnx


def assert_recorded(file, case, folder):
    report = convertor.convert(file.save(folder), folder / "old.onnx")
    for run in recorded_runs(LEGACY / case):
        assert {port.name for port in report.inputs} == run.inputs.keys()
        # A criterion sums over time too, so its inputs keep that axis.
        inputs = {name: x[:, None] if case == "criteria" else x for name, x in run.inputs.items()}
        results = run_onnx(folder / "old.onnx", inputs)
        assert list(results) == list(file.groups["OutputNodes"])
        for name, result in results.items():
            assert_agrees(
                result if name != "repeated" else result.reshape(len(result), -1), run.outputs[name], name=name
            )


@pytest.mark.parametrize(("build", "version"), CASES)
def test_old_file_gives_the_recorded_answers(build, version, tmp_path):
    assert_recorded(build(version), build.__name__, tmp_path)


def test_hwc_kernel_of_one_convolution_is_rearranged_under_its_own_name(tmp_path):
    file = start("hwc_images", 1)
    file.predicts(convolution(file, "unpadded", "K", file.input("x", 2, 10, 7), (4, 3), (1, 2), 5, HWC, False))
    assert_recorded(file, "hwc_images", tmp_path)
    model = convertor.load(tmp_path / "old.dnn")
    kernel = next(value for value in model.graph.parameters if value.name == "K")
    stored = kernel.tensor.numpy()
    convertor.upgrade(model)
    np.testing.assert_array_equal(kernel.tensor.numpy()[3].ravel(), stored[:, 3])
