"""Times `convertor run --labels` on a large CTF file, side by side with CNTK 2.7's reader and evaluator.

Usage: python benchmarks/data_speed.py MODEL SAMPLE.ctf [--cntk-python PYTHON] [--rows 60000] [--runs 3]

MODEL is a CNTK v2 classifier with one input. SAMPLE.ctf has the dense streams `features` and `labels`, as MNIST has in
CNTK's examples; its lines are repeated to make the rows. Whole processes are timed, and figures are medians. To show
how they grow, convertor also runs on a tenth of the rows, and with --large on ten times as many. Linux and macOS only.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path
from statistics import median

CONVERTOR = [sys.executable, "-m", "convertor"]
CNTK = """
import json, sys, cntk as C, numpy as np
z = C.load_model(sys.argv[1])
x = z.arguments[0]
y = C.input_variable(z.shape, dynamic_axes=x.dynamic_axes)
streams = C.io.StreamDefs(x=C.io.StreamDef("features", int(np.prod(x.shape))), y=C.io.StreamDef("labels", y.shape[0]))
reader = C.io.MinibatchSource(C.io.CTFDeserializer(sys.argv[2], streams), randomize=False, max_sweeps=1)
evaluator, errors = C.eval.Evaluator(C.classification_error(z, y)), 0
for batch in iter(lambda: reader.next_minibatch(512, {x: reader.streams.x, y: reader.streams.y}), {}):
    errors += round(evaluator.test_minibatch(batch) * batch[y].num_samples)
print(json.dumps({"accuracy": {"errors": errors}}))
"""


def measure(command):
    """Wall seconds, CPU seconds, the peak resident megabytes of the largest process, and the error count."""
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        printed = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return (
        time.perf_counter() - started,
        usage.ru_utime + usage.ru_stime,
        peak,
        json.loads(printed)["accuracy"]["errors"],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("sample", type=Path)
    parser.add_argument("--cntk-python")
    parser.add_argument("--rows", type=int, default=60_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--large", action="store_true")
    arguments = parser.parse_args()
    lines = [line + b"\n" for line in arguments.sample.read_bytes().splitlines() if line.strip()]
    with tempfile.TemporaryDirectory() as folder:
        data, export = Path(folder, "data.ctf"), Path(folder, "model.onnx")
        subprocess.run([*CONVERTOR, arguments.model, export, "-q"], check=True)
        models = {"convertor, ONNX export": export, "convertor, CNTK file": arguments.model}
        ours = {
            name: [*CONVERTOR, "run", model, data, "--labels", "labels", "--json"] for name, model in models.items()
        }
        theirs = {"CNTK": [arguments.cntk_python, "-c", CNTK, arguments.model, data]} if arguments.cntk_python else {}
        sizes = [(arguments.rows // 10, ours, 1), (arguments.rows, theirs | ours, arguments.runs)]
        for rows, commands, count in sizes + [(arguments.rows * 10, ours, 1)] * arguments.large:
            with data.open("wb") as file:
                file.writelines(islice(cycle(lines), rows))
            print(f"{rows:,} rows, {data.stat().st_size / 1e6:.0f} MB")
            rounds = [[measure(command) for command in commands.values()] for _ in range(count)]
            for name, runs in zip(commands, zip(*rounds, strict=True), strict=True):
                wall, cpu, peak, errors = map(median, zip(*runs, strict=True))
                print(f"  {name:24}{wall:6.2f} s  {cpu:6.2f} s of CPU  {peak:4.0f} MB  {errors:.0f} errors", flush=True)


if __name__ == "__main__":
    main()
