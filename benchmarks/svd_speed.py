"""Times the SVD pass against numpy.linalg.svd over the same matrices, and compares ranks and errors.

Usage: python benchmarks/svd_speed.py [MODEL] [--ratio 0.4] [--pairs 2]

Without a model it builds a speech network of random weights: 429 inputs, 7 layers of 2048 and 9304 outputs.
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path

import numpy as np

import convertor
from convertor.ir import DType, Graph, Model, Node, Tensor, TensorType, Value, named_parameters

ALIGNMENT = 8


def speech_network():
    generator, graph = np.random.default_rng(0), Graph()
    value = Value("features", TensorType(DType.FLOAT32, (429,), batch=True))
    graph.inputs.append(value)
    for number, shape in enumerate(itertools.pairwise([429, *[2048] * 7, 9304])):
        matrix = generator.uniform(-1, 1, shape) * (6 / sum(shape)) ** 0.5
        weights = graph.add_parameter(f"W{number}", Tensor(matrix.astype(np.float32)))
        value = graph.add(Node("Sigmoid", [graph.add(Node("Times", [weights, value])).output])).output
    graph.outputs.append(value)
    return Model(graph, "cntk")


def arrays_of(model):
    return {name: value.tensor.numpy() for name, value in named_parameters(model.graph).items()}


def timed(work, *arguments, **keywords):
    """The result, and the seconds on the clock and in the processors."""
    before = np.array([time.perf_counter(), time.process_time()])
    result = work(*arguments, **keywords)
    return result, np.array([time.perf_counter(), time.process_time()]) - before


def singular_values(matrices):
    return {name: np.linalg.svd(matrix, full_matrices=False).S.astype(float) for name, matrix in matrices.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help="a network of plain matrix products")
    parser.add_argument("--ratio", type=float, default=0.4)
    parser.add_argument("--pairs", type=int, default=2)
    arguments = parser.parse_args()
    model = convertor.load(arguments.model) if arguments.model else speech_network()
    matrices = {name: array for name, array in arrays_of(model).items() if array.ndim == 2 and min(array.shape) > 1}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        target = Path(folder, "small.onnx")
        for _ in range(arguments.pairs):
            _, ours = timed(convertor.save, model, target, svd=arguments.ratio)
            spectra, theirs = timed(singular_values, matrices)
            for kind, a, b in zip(("clock", "CPU"), ours, theirs, strict=True):
                print(f"{kind}: compress and write {a:.1f} s, numpy.linalg.svd alone {b:.1f} s, {b / a:.2f} times")
        factors = arrays_of(convertor.load(target))
        for name, values in spectra.items():
            needed = np.argmax(np.cumsum(values) > arguments.ratio * values.sum()) + 1
            rank = min(-(-needed // ALIGNMENT) * ALIGNMENT, len(values))
            if f"{name}-U" not in factors:
                print(f"{name} {matrices[name].shape}: left alone (NumPy: rank {rank})")
                continue
            v, u = (factors[f"{name}-{letter}"].astype(float) for letter in "VU")
            excess = np.linalg.norm(v @ u - matrices[name]) / np.linalg.norm(values[rank:]) - 1
            print(f"{name} {matrices[name].shape}: rank {len(u)} (NumPy: {rank}), error {excess:+.1e} off the optimum")


if __name__ == "__main__":
    main()
