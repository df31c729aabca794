"""Times the NumPy evaluator against CNTK 2.7, each on one thread and with its model already loaded.

Usage: python benchmarks/evaluator.py MODEL[:OUTPUT,...]... --cntk-python CNTK_PYTHON [--batches 1 32] [--steps 20]

Both get the same random arrays and return arrays. Times are the least CPU time of several runs.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import argparse
import json
import math
import statistics
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from evaluator_cntk import least_time

from convertor.conversion.evaluation import opened, prediction_runner

FREE_SIZE = 64
LARGEST_INPUT = 2**20


def random_feeds(runner, batch, steps):
    """The batch is made smaller if an input would have more than LARGEST_INPUT elements."""
    generator, feeds = np.random.default_rng(0), {}
    sizes = (math.prod(n for n in spec.shape if isinstance(n, int)) for spec in runner.inputs)
    batch = max(1, min(batch, LARGEST_INPUT // max(sizes)))
    for spec in (each for each in runner.inputs if not each.optional):
        type = spec.value.tensor_type
        sample = [size if isinstance(size, int) else FREE_SIZE for size in type.dims]
        shape = [batch, steps][: type.batch + spec.timed] + sample
        if type.sparse:
            array = generator.integers(shape[-1], size=shape[:-1])[..., None] == np.arange(shape[-1])
        else:
            array = generator.standard_normal(shape)
        feeds[spec.name] = array.astype(type.dtype.numpy)
    return feeds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL[:OUTPUT,...]")
    parser.add_argument("--cntk-python", required=True, help="a Python 3.6 that has CNTK 2.7")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--steps", type=int, default=20, help="the length of each sequence")
    options = parser.parse_args()
    command = [options.cntk_python, Path(__file__).with_name("evaluator_cntk.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    speeds = {batch: [] for batch in options.batches}
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen(command, text=True, **pipes) as cntk:
        for model in options.models:
            path, _, outputs = model.partition(":") if not Path(model).exists() else (model, "", "")
            runner = prediction_runner(*opened(path), outputs=outputs.split(",") if outputs else ())
            cells = []
            for batch in options.batches:
                feeds, data = random_feeds(runner, batch, options.steps), str(Path(folder, "feeds.npz"))
                np.savez(data, **feeds)
                job = {"model": path, "data": data, "outputs": [each.name for each in runner.outputs]}
                print(json.dumps(job), file=cntk.stdin, flush=True)
                theirs = json.loads(cntk.stdout.readline())
                if isinstance(theirs, str):
                    cells.append(f"CNTK cannot run it: {theirs}")
                    break
                ours = least_time(partial(runner.outputs_for, feeds))
                speeds[batch].append(theirs / ours)
                cells.append(f"{1000 * ours:8.2f} ms, CNTK {1000 * theirs:8.2f} ms, {theirs / ours:5.2f}x")
            print(f"{'/'.join(Path(path).parts[-2:])[:32]:32}", " | ".join(cells), flush=True)
    for batch, ratios in speeds.items():
        mean, faster = statistics.geometric_mean(ratios), sum(each > 1 for each in ratios)
        print(f"batch {batch}: {mean:.2f} times CNTK's speed (geometric mean); faster on {faster} of {len(ratios)}")


if __name__ == "__main__":
    main()
