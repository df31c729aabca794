"""Print as JSON the CPU seconds that each phase of one conversion to ONNX takes, in a new process.

Usage: python benchmarks/conversion_phases.py SOURCE TARGET
"""

import gc
import json
import sys
import time
from collections import Counter
from pathlib import Path

SMALL_MODEL = Path(__file__).parents[1] / "fixtures/cntk/resnet"
PHASES = {"reading": "read", "checking": "encode and check", "writing weights": "write"}


def main(source, target):
    gc.disable()  # As the command does.
    seconds, phase, started = Counter(), "start Python, import numpy and onnx", 0

    def begin(following):
        nonlocal phase, started
        seconds[phase] += time.process_time() - started
        phase, started = following, time.process_time()

    import onnx  # noqa: F401

    begin("import convertor")
    import convertor

    # A tiny model of the same kind imports the code that the large one needs.
    convertor.convert(SMALL_MODEL.with_suffix(".dnn" if source.endswith(".dnn") else ".model"), f"{target}.small.onnx")
    begin("read")
    report = convertor.Report(on_progress=lambda task, *_: begin(PHASES.get(task, "upgrade, type and translate")))
    convertor.convert(source, target, report=report)
    begin("")
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
