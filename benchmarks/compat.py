"""Times `eval` on one sample in CNTK 2.7 and in convertor.compat. Both run the same program, with all cores.

Usage: python benchmarks/compat.py MODEL[:OUTPUT,...]... --cntk-python CNTK_PYTHON [--steps 20]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ENVIRONMENT = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")}
PROGRAM = Path(__file__).with_name("evaluator_cntk.py")


def write_jobs(models, steps, folder):
    import numpy as np
    from evaluator import opened, prediction_runner, random_feeds

    for number, model in enumerate(models):
        path, _, outputs = model.partition(":") if not Path(model).exists() else (model, "", "")
        runner = prediction_runner(*opened(path), outputs=outputs.split(",") if outputs else ())
        np.savez(data := str(Path(folder, f"{number}.npz")), **random_feeds(runner, 1, steps))
        yield {"model": path, "data": data, "outputs": [each.name for each in runner.outputs], "as_program": True}


def times(command, jobs):
    """One process after the other, since idle threads of either may spin."""
    lines = "".join(json.dumps(job) + "\n" for job in jobs)
    done = subprocess.run([*command, PROGRAM], input=lines, env=ENVIRONMENT, capture_output=True, text=True, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL[:OUTPUT,...]")
    parser.add_argument("--cntk-python", required=True, help="a Python 3.6 that has CNTK 2.7")
    parser.add_argument("--steps", type=int, default=20, help="the length of each sequence")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        jobs = list(write_jobs(options.models, options.steps, folder))
        theirs, ours = (
            times(each, jobs) for each in ([options.cntk_python], [sys.executable, "-m", "convertor.compat"])
        )
    speeds = []
    for job, cntk, own in zip(jobs, theirs, ours, strict=True):
        name = f"{'/'.join(Path(job['model']).parts[-2:])[:32]:32}"
        if isinstance(cntk, str) or isinstance(own, str):
            print(name, f"CNTK: {cntk}; convertor: {own}")
        else:
            speeds.append(cntk / own)
            print(name, f"{1000 * own:8.3f} ms, CNTK {1000 * cntk:8.3f} ms, {speeds[-1]:5.2f}x")
    mean = statistics.geometric_mean(speeds)
    print(f"{mean:.2f} times CNTK's speed (geometric mean of {len(speeds)}), and at least {min(speeds):.2f} times")


if __name__ == "__main__":
    main()
