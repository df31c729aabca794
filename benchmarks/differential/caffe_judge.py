"""Converts the networks that caffe_nets.py recorded, and compares ONNX Runtime's results with Caffe's.

Usage: python benchmarks/differential/caffe_judge.py FILE.npz

Each network also runs on a larger batch of larger images, unless the export has fixed one of those sizes.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import onnxruntime

import convertor

sys.path.insert(0, str(Path(__file__).parent.parent.parent / "tests"))
from plugins.caffe.nets import Recorded, recorded_nets


def agrees(session: onnxruntime.InferenceSession, net: Recorded) -> bool:
    (actual,), expected = session.run(["y"], net.inputs), net.outputs["y"]
    return actual.shape == expected.shape and abs(actual - expected).max() <= 1e-4 * max(abs(expected).max(), 1e-3)


def verdicts(net: Recorded, larger: Recorded | None, folder: Path) -> list[str]:
    try:
        convertor.convert(net.write(folder), folder / "net.onnx")
    except convertor.ConvertorError as error:
        return ["refused: " + error.message.splitlines()[-1].rpartition(": ")[2]]
    session = onnxruntime.InferenceSession(folder / "net.onnx")
    found = ["agrees" if agrees(session, net) else "WRONG"]
    is_free = sum(isinstance(size, str) for size in session.get_inputs()[0].shape) == 3
    if larger and is_free:
        found.append("agrees at another size" if agrees(session, larger) else "WRONG at another size")
    return found


if __name__ == "__main__":
    nets, counts = recorded_nets(Path(sys.argv[1])), Counter[str]()
    for name, net in nets.items():
        if not name.endswith("+"):
            with tempfile.TemporaryDirectory() as folder:
                counts.update(found := verdicts(net, nets.get(f"{name}+"), Path(folder)))
            if any(each.startswith("WRONG") for each in found):
                print(f"seed {name}: {found}")
    print("\n".join(f"{count:5} {verdict}" for verdict, count in counts.most_common()))
    sys.exit(any(verdict.startswith("WRONG") for verdict in counts))
