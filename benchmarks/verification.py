"""Times --verify and compare as whole processes, side by side.

Usage: python benchmarks/verification.py DIRECTORY [--runs 3] [--earlier CHECKOUT] [--tagger MODEL [DATA FLAG ...]]

DIRECTORY holds vgg16.cntk and resnet152.cntk from build_models.py. The yardstick for --verify is a process in which
ONNX Runtime loads the export and runs 6 images. CHECKOUT is another version of convertor, which is run once.
--tagger compares a model with its plain export and with its SVD-compressed one, and must come last.

Times are medians. Memory is the peak of the resident set, mapped files included: of the largest process, and of all
processes together, sampled every 20 ms. Linux only.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

CONVERTOR = [sys.executable, "-m", "convertor"]
RUNTIME = """
import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
for batch in (3, 2, 1):
    session.run(None, {"features": numpy.random.default_rng(0).standard_normal((batch, 3, 224, 224), "float32")})
"""


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    largest_bytes: int
    total_bytes: int


def resident_bytes(pid):
    """Of a process and its descendants."""
    with suppress(OSError):
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return own + sum(map(resident_bytes, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
    return 0


def process(command, *, status=0, checkout=None):
    environment = {name: text for name, text in os.environ.items() if not name.endswith("_NUM_THREADS")}
    if checkout:
        environment["PYTHONPATH"] = os.pathsep.join(map(str, (checkout, checkout / "plugins")))
    started, total = time.perf_counter(), 0
    child = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=environment, cwd=checkout
    )
    while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
        total = max(total, resident_bytes(child.pid))
        time.sleep(0.02)
    child.returncode, usage = os.waitstatus_to_exitcode(ended[1]), ended[2]
    if child.returncode != status:
        raise subprocess.CalledProcessError(child.returncode, child.args)
    return Run(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, total)


def show(title, runs):
    """The first row is the yardstick."""
    print(title)
    yardstick = median(run.seconds for run in next(iter(runs.values())))
    for name, each in runs.items():
        seconds, cpu, largest, total = map(median, zip(*each, strict=True))
        memory = f"{largest / 1e6:5.0f} MB largest  {max(total, largest) / 1e6:5.0f} MB together"
        print(f"  {name:20} {seconds:6.2f} s  {seconds / yardstick:5.2f} x  {cpu:6.2f} s CPU  {memory}", flush=True)


def time_verify(source, target, arguments):
    def verify(checkout=None):
        target.unlink(missing_ok=True)  # Replacing a file would make ext4 wait for the disk.
        return process([*CONVERTOR, source, target, "--verify"], checkout=checkout)

    runs = {"ONNX Runtime": [], "--verify": []}
    for _ in range(arguments.runs):
        runs["--verify"].append(verify())
        runs["ONNX Runtime"].append(process([sys.executable, "-c", RUNTIME, target]))
    if arguments.earlier:
        runs["--verify, earlier"] = [verify(arguments.earlier.absolute())]
    show(source.stem, runs)


def time_compare(scratch, arguments):
    model, *data = arguments.tagger
    exports = {"they agree": ([], 0), "they differ": (["--svd-size", "0.25"], 1)}
    for name, (flags, _) in exports.items():
        process([*CONVERTOR, model, scratch / f"{name}.onnx", "--ragged", *flags])
    for title, flags in {"random inputs": [], **({Path(data[0]).name: ["--data", *data]} if data else {})}.items():
        runs = {name: [] for name in exports}
        for _ in range(arguments.runs):
            for name, (_, status) in exports.items():
                command = [*CONVERTOR, "compare", model, scratch / f"{name}.onnx", *flags]
                runs[name].append(process(command, status=status))
        show(f"compare, on {title}", runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--models", nargs="*", default=["vgg16", "resnet152"])
    parser.add_argument("--earlier", type=Path, metavar="CHECKOUT")
    parser.add_argument("--tagger", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    directory = arguments.directory.absolute()
    with tempfile.TemporaryDirectory(dir=directory) as scratch:
        for model in arguments.models:
            time_verify(directory / f"{model}.cntk", Path(scratch, "out.onnx"), arguments)
        if arguments.tagger:
            time_compare(Path(scratch), arguments)


if __name__ == "__main__":
    main()
