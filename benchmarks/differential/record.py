"""Saves random graphs, with CNTK's answers on ordinary and extreme inputs. Needs Python 3.6 and CNTK 2.7.

Usage: record.py FOLDER COUNT

Graph N is built from seed N; a seed on which CNTK fails or crashes is skipped. Odd seeds are saved as v1 files too.
The answers are those of the v2 file, because CNTK cannot load many of the v1 files that it writes.
"""

import multiprocessing
import os
import sys
from pathlib import Path

import cntk as C
import numpy as np
from cntk.debugging import save_as_legacy_model
from graphs import Graph

EQUAL, UNEQUAL = [4, 4, 4], [5, 1, 3]


def scattered(rng, shape):
    return np.where(rng.rand(*shape) < 0.1, 0, rng.randn(*shape) * 10 ** rng.uniform(-8, 4, shape))


def unbounded(rng, shape):
    return np.where(rng.rand(*shape) < 0.08, rng.choice([-np.inf, np.inf, -1e30, 1e30], shape), rng.randn(*shape))


RUNS = {
    "ordinary": (EQUAL, lambda rng, shape: rng.randn(*shape)),
    "unequal": (UNEQUAL, lambda rng, shape: rng.randn(*shape)),
    "large": (UNEQUAL, lambda rng, shape: 30 * rng.randn(*shape)),
    "negative": (EQUAL, lambda rng, shape: -rng.uniform(15, 70, shape)),
    "scattered": (EQUAL, scattered),
    "unbounded": (EQUAL, unbounded),
}


def answers(path, rng):
    """Sequences are stored end to end, beside their lengths."""
    arrays = {}
    for run, (lengths, draw) in RUNS.items():
        model = C.load_model(str(path))  # Loaded anew, because CNTK keeps the first sizes that it sees.
        sides, feed = rng.randint(12, 18, 4), {}
        for variable in sorted(model.arguments, key=lambda each: each.name):
            shape = tuple(size if size > 0 else int(sides[axis]) for axis, size in enumerate(variable.shape))
            timed = len(variable.dynamic_axes) > 1
            rows = draw(rng, (sum(lengths) if timed else len(lengths), *shape)).astype(variable.dtype)
            feed[variable] = np.split(rows, np.cumsum(lengths)[:-1]) if timed else rows
            arrays[f"{run}/in/{variable.name}"] = rows
            if timed:
                arrays[f"{run}/lengths"] = np.array(lengths)
        result = model.eval(feed)
        if len(model.output.dynamic_axes) > 1:
            arrays[f"{run}/out_lengths"] = np.array([len(each) for each in result])
            result = np.concatenate(result)
        arrays[f"{run}/out"] = np.asarray(result)
    return arrays


def record(folder, seed):
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # CNTK prints every error that it raises.
    C.cntk_py.set_max_num_cputhreads(1)
    graph = Graph(seed)
    model, path = graph.build(), folder / f"{seed}.model"
    model.save(str(path))
    np.savez(str(path.with_suffix(".npz")), steps=np.array(graph.steps), **answers(path, graph.rng))
    if seed % 2:
        save_as_legacy_model(model, str(folder / f"{seed}.part"))
        (folder / f"{seed}.part").rename(folder / f"{seed}.dnn")


def main():
    folder, count = Path(sys.argv[1]), int(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    seed = recorded = 0
    while recorded < count:
        if not (folder / f"{seed}.model").exists():
            process = multiprocessing.Process(target=record, args=(folder, seed))
            process.start()
            process.join(20)
            process.terminate()
        recorded += (folder / f"{seed}.npz").exists()
        seed += 1
    print(f"{count} graphs from {seed} seeds")


if __name__ == "__main__":
    main()
