"""Compares the speed in ONNX Runtime of two sets of exports, such as those with and without --runtime onnxruntime.

Usage: python benchmarks/runtime_speed.py FOLDER OTHER_FOLDER [BATCH]

Each ONNX file in FOLDER runs in turn with its namesake, on one thread. The figure is the ratio of least times.
"""

import statistics
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime

FREE_SIZE = 32
SECONDS = 0.4


def session_of(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(str(path), options)


def least_times(paths: list[Path], batch: int) -> list[float]:
    sessions, generator, feeds = list(map(session_of, paths)), np.random.default_rng(0), {}
    for port in sessions[0].get_inputs():
        shape = [size if isinstance(size, int) else batch if size == "batch" else FREE_SIZE for size in port.shape]
        is_lengths = port.type == "tensor(int64)"
        feeds[port.name] = np.full(shape, FREE_SIZE) if is_lengths else generator.random(shape, np.float32)
    least, end, rounds = [float("inf")] * len(paths), time.perf_counter() + SECONDS, 0
    while (rounds := rounds + 1) <= 5 or time.perf_counter() < end:
        for number, session in enumerate(sessions):
            start = time.perf_counter()
            session.run(None, feeds)
            least[number] = min(least[number], time.perf_counter() - start)
    return least


def main() -> None:
    first, second, batch = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if len(sys.argv) > 3 else 1
    ratios = []
    for path in sorted(first.glob("*.onnx")):
        if (second / path.name).exists():
            before, after = least_times([path, second / path.name], batch)
            ratios.append(after / before)
            print(f"{path.stem:40} {before * 1e3:9.3f} ms {after * 1e3:9.3f} ms {ratios[-1]:6.2f}")
    print(f"geometric mean {statistics.geometric_mean(ratios):.3f}, from {min(ratios):.2f} to {max(ratios):.2f}")


if __name__ == "__main__":
    main()
