"""Replays the folder of `convertor --test-data` in ONNX Runtime: python replay.py MODEL FOLDER"""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime


def read(folder, kind):
    tensors = [onnx.load_tensor(path) for path in folder.glob(f"{kind}_*.pb")]
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}


def agrees(actual, expected):
    allowed = 1e-6 + 1e-4 * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return actual.shape == expected.shape and np.allclose(actual, expected, rtol=0, atol=allowed, equal_nan=True)


session = onnxruntime.InferenceSession(sys.argv[1])
verdicts = []
for folder in sorted(Path(sys.argv[2]).glob("test_data_set_*")):
    expected = read(folder, "output")
    for name, actual in zip(expected, session.run(list(expected), read(folder, "input")), strict=True):
        verdicts.append(agrees(actual, expected[name]))
        print(folder.name, name, "agrees" if verdicts[-1] else "differs")
sys.exit(0 if verdicts and all(verdicts) else 1)
