"""Times whole processes side by side: convertor, CNTK 2.7's exporter, and the floor, which is a copy in Python.

Usage: python benchmarks/conversion.py DIRECTORY [--cntk-python PYTHON] [--runs 7] [--only PART ...]

DIRECTORY holds what build_models.py made. The parts are:

  files    each model to ONNX, against the floor and CNTK (default)
  targets  the last model to CNTK v2 and to each opset, against the default export (default)
  phases   where the time of the last model goes (default)
  chains   long graphs
  bilstm   the speed of an exported LSTM in ONNX Runtime

The commands of a row take turns, after a round that is not counted. Times are medians, and a ratio is the median of
the ratios within each round. Linux and macOS only.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

FLOOR = """
import mmap, sys, numpy, onnx
with open(sys.argv[1], "rb") as source, open(sys.argv[2], "wb") as target:
    target.write(mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_READ))
"""
EXPORTER = "import sys, cntk; cntk.load_model(sys.argv[1]).save(sys.argv[2], format=cntk.ModelFormat.ONNX)"
CONVERTOR = [sys.executable, "-m", "convertor"]
ENDINGS = {"v1": ".dnn", "v2": ".cntk"}
CHAINS = {"nodes": (10_000, 100_000), "loops": (200, 2_000)}
STEPS = (20, 200, 1000)
NEWEST_OPSET = "import onnx; print(onnx.defs.onnx_opset_version())"
TARGET_ROUNDS = 3


class Run(NamedTuple):
    seconds: float
    peak_bytes: int = 0


def process(command, source, target, *, cpu_time=False):
    """Run `command source target`. The peak is that of the resident set, which counts mapped pages."""
    for old in target.parent.glob(f"{target.name}*"):  # Replacing a file would make ext4 wait for the disk.
        old.unlink()
    os.sync()
    started = time.perf_counter()
    child = subprocess.Popen([*command, source, target], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    seconds = usage.ru_utime + usage.ru_stime if cpu_time else time.perf_counter() - started
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, child.args)
    return Run(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))


def in_turns(jobs, rounds):
    """Each job's runs. Every other round goes backwards."""
    runs = {name: [] for name in jobs}
    for number in range(rounds + 1):
        for name in reversed(jobs) if number % 2 else jobs:
            runs[name].append(jobs[name]())
    return {name: each[1:] for name, each in runs.items()}


def seconds(runs):
    return median(run.seconds for run in runs)


def ratio(runs, others):
    ratios = [run.seconds / other.seconds for run, other in zip(runs, others, strict=True)]
    return f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def peak(runs):
    return f"{max(run.peak_bytes for run in runs) / 1e6:.0f} MB"


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def time_files(arguments, scratch):
    row("model", "file", "floor", "convertor", "convertor ÷ floor", "peak", "CNTK", "CNTK ÷ convertor", "peak of CNTK")
    run = partial(process, target=scratch / "out.onnx", cpu_time=arguments.cpu_time)
    for model in arguments.models:
        for version, ending in ENDINGS.items():
            source = arguments.directory / (model + ending)
            jobs = {
                "floor": partial(run, [sys.executable, "-c", FLOOR], source),
                "ours": partial(run, CONVERTOR, source),
            }
            floor, ours = in_turns(jobs, arguments.runs).values()
            cells = [f"{model}, {version}", f"{source.stat().st_size / 1e6:.0f} MB"]
            cells += [f"{seconds(floor):.2f} s", f"{seconds(ours):.2f} s", ratio(ours, floor), peak(ours)]
            if arguments.cntk_python:
                theirs = [run([arguments.cntk_python, "-c", EXPORTER], source)]  # Once, since it is slow.
                cells += [f"{seconds(theirs):.1f} s", f"{seconds(theirs) / seconds(ours):.1f}", peak(theirs)]
            row(*cells)


def time_targets(arguments, scratch):
    """Each run is compared with the default export just before it."""
    source = arguments.directory / (arguments.models[-1] + ENDINGS["v2"])
    newest = int(subprocess.check_output([sys.executable, "-c", NEWEST_OPSET]))
    targets = [["-t", "cntk-v2"], *(["--opset", str(opset)] for opset in arguments.opsets or range(7, newest + 1))]
    run = partial(process, source=source, target=scratch / "out.onnx", cpu_time=arguments.cpu_time)
    for flags in ([], *targets[:2], targets[-1]):  # Byte-compile what they import.
        run([*CONVERTOR, *flags])
    row(f"{source.name} to", "time", "÷ default")
    for flags in targets:
        default, other = zip(*((run(CONVERTOR), run([*CONVERTOR, *flags])) for _ in range(TARGET_ROUNDS)), strict=True)
        row(f"`{' '.join(flags)}`", f"{seconds(other):.2f} s", ratio(other, default))


def time_phases(arguments, scratch):
    def phases(source):
        (scratch / "out.onnx").unlink(missing_ok=True)
        command = [sys.executable, Path(__file__).with_name("conversion_phases.py"), source, scratch / "out.onnx"]
        return json.loads(subprocess.check_output(command))

    model = arguments.directory / arguments.models[-1]
    runs = in_turns({version: partial(phases, f"{model}{ending}") for version, ending in ENDINGS.items()}, 3)
    row(f"phase of {model.name}", *runs)
    for phase in runs["v1"][0]:
        row(phase, *(f"{median(run[phase] for run in each) * 1000:.0f} ms" for each in runs.values()))


def time_chains(arguments, scratch):
    builder = Path(__file__).with_name("conversion_chains.py")
    for kind, counts in CHAINS.items():
        for count in counts:
            subprocess.run([sys.executable, builder, kind, str(count), scratch / str(count)], check=True)
        for version, ending in ENDINGS.items():
            jobs = {n: partial(process, CONVERTOR, scratch / f"{n}{ending}", scratch / "out.onnx") for n in counts}
            runs = in_turns(jobs, arguments.runs)
            sizes = "; ".join(f"{n} {kind} {seconds(each):.2f} s, peak {peak(each)}" for n, each in runs.items())
            print(f"chain {version}: {sizes}; ratio {ratio(runs[counts[1]], runs[counts[0]])}")


def time_bilstm(arguments, scratch):
    # Imported late, and this part comes last, because a child's peak memory starts at that of its parent.
    import numpy as np
    import onnxruntime

    def infer(session, sequence):
        (port,) = session.get_inputs()
        feed = {port.name: sequence[None] if port.shape[0] == "batch" else sequence[:, None]}  # CNTK's is time first.
        started = time.perf_counter()
        session.run(None, feed)
        return Run(time.perf_counter() - started)

    def session_of(command, version, *switches):
        process(command, arguments.directory / f"bilstm{ENDINGS[version]}", scratch / "out.onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = arguments.threads, 3
        # The threads of an idle session would spin, and take the cores from the one whose turn it is.
        for switch in ("session.force_spinning_stop", *switches):
            options.add_session_config_entry(switch, "1")
        return onnxruntime.InferenceSession(scratch / "out.onnx", options)

    sessions = {version: session_of(CONVERTOR, version) for version in ENDINGS}
    # CNTK's export lists its weights as inputs, which keeps ONNX Runtime from packing them.
    sessions["v2, unpacked"] = session_of(CONVERTOR, "v2", "session.disable_prepacking")
    if arguments.cntk_python:
        sessions["CNTK"] = session_of([arguments.cntk_python, "-c", EXPORTER], "v2")
    for steps in STEPS:
        sequence = np.random.default_rng(0).standard_normal((steps, 80), np.float32)
        runs = in_turns({name: partial(infer, each, sequence) for name, each in sessions.items()}, 3 * arguments.runs)
        print(f"bilstm in ONNX Runtime, {steps} steps")
        for name, each in runs.items():
            against = f"  / CNTK {ratio(each, runs['CNTK'])}" if name != "CNTK" and "CNTK" in runs else ""
            print(f"  {name:12}  {seconds(each) * 1000:.1f} ms{against}")


def main():
    parts = {
        "files": time_files,
        "targets": time_targets,
        "phases": time_phases,
        "chains": time_chains,
        "bilstm": time_bilstm,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--cntk-python", help="a Python that has CNTK 2.7")
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--only", nargs="+", choices=parts, default=["files", "targets", "phases"])
    parser.add_argument("--models", nargs="+", default=["vgg16", "resnet152"])
    parser.add_argument("--opsets", nargs="+", type=int, help="default: all")
    parser.add_argument("--cpu-time", action="store_true", help="for files and targets on a busy machine")
    parser.add_argument("--threads", type=int, default=1, help="for ONNX Runtime")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.directory) as scratch:
        # The uncounted round byte-compiles what is imported, as installing a package does.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(Path(scratch, "bytecode"))
        for name, part in parts.items():
            if name in arguments.only:
                part(arguments, Path(scratch))


if __name__ == "__main__":
    main()
