"""Compares the ONNX export and the NumPy evaluator with CNTK 2.7 on seeded random graphs.

Usage: python benchmarks/differential/judge.py FOLDER [--cntk-python CNTK_PYTHON] [--count 2400] [--only FILE ...]

With --cntk-python it first records the graphs that FOLDER lacks. The exit status is 1 if any difference is silent.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime

import convertor
from convertor.conversion.evaluation import opened, prediction_runner
from convertor.dialects.cntk.evaluation import Evaluator, Packed

# From best to worst. A file's verdict is the worst of its runs.
VERDICTS = ("agrees", "rounding", "after a NaN", "warned", "refused", "SILENT")
RELATIVE, ABSOLUTE = 1e-4, 1e-5
NOISE_ULPS, NOISE_MARGIN = (0.5, 1, 2, 4) * 8, 4
# These only move or select elements.
EXACT = {
    *("Abs", "Negate", "RectifiedLinear", "If", "Clip", "Pass", "Reshape", "TransposeDimensions", "Slice", "RowStack"),
    *("Padding", "Crop", "Squeeze", "Dropout", "StopGradient", "ReconcileDynamicAxis", "GatherPacked", "TopK"),
}
SUMS = {"Times", "TransposeTimes", "Convolution", "ReduceElements", "BatchNormalization"}
BOUNDED = {"Sigmoid", "StableSigmoid", "Tanh", "Softmax"}


class Run:
    """One recorded evaluation, and what our evaluator can tell about its rounding."""

    def __init__(self, arrays, name, runner):
        self.name, self.runner, self.expected = name, runner, arrays[f"{name}/out"]
        self.rows = {key.split("/")[-1]: arrays[key] for key in arrays if key.startswith(f"{name}/in/")}
        self.lengths, self.out_lengths = arrays.get(f"{name}/lengths"), arrays.get(f"{name}/out_lengths")
        self.evaluator = Evaluator(runner.model.graph)
        self.timed = any(spec.timed for spec in runner.inputs)
        self.ragged = self.timed and len(set(self.lengths)) > 1

    def evaluated(self, disturb=None, rows=None):
        graph = self.runner.model.graph
        lengths = self.lengths if self.timed else None
        inputs = {each: Packed((rows or self.rows)[each.label], lengths) for each in graph.inputs}
        return self.evaluator.run(inputs, graph.outputs, disturb)[graph.outputs[0]].rows

    def in_onnxruntime(self, session):
        feed = {name: Packed(rows, self.lengths).padded() if self.timed else rows for name, rows in self.rows.items()}
        (result,) = session.run(None, {each.name: feed.get(each.name, self.lengths) for each in session.get_inputs()})
        if self.timed and self.out_lengths is not None:
            return Packed.from_padded(result, self.out_lengths).rows
        return result

    def with_noise(self, generator, ulps):
        """The result when the inputs and each inexact node are off by up to `ulps` units in the last place.

        The noise is relative, so it excuses cancellation and ties, but not a lost tiny value or a sigmoid above 1.
        """

        def shaken(rows, op=""):
            sizes = np.abs(rows) * ((rows != np.rint(rows)) | (np.abs(rows) > 2**12))  # Counts and flags are exact.
            if op == "ExponentialLinearUnit":  # exp(x) - 1
                sizes = 1.0 * ((rows < 0) & (rows > -1))
            elif op in SUMS:  # A sum that happens to be small has the error of a typical one.
                sizes = sizes + (sizes > 0) * np.median(np.nan_to_num(sizes, posinf=0))
            errors = ulps * np.finfo(rows.dtype).eps * generator.uniform(-1, 1, rows.shape) * sizes
            noisy = np.where(np.isfinite(errors), rows + errors, rows).astype(rows.dtype)
            return noisy.clip(-1, 1) if op in BOUNDED else noisy

        inputs = {name: shaken(rows) for name, rows in self.rows.items()}
        return self.evaluated(lambda node, rows: rows if node.op in EXACT else shaken(rows, node.op), inputs)

    def after_a_nan(self):
        """The elements of the result that are NaN in CNTK, or belong to a sample for which some node made a NaN.

        In a model that depends on time or reduces over the batch, such a NaN counts for the whole batch.
        """
        spoilt, nodes = np.zeros(len(self.expected), bool), self.runner.model.graph.nodes
        mixes = self.timed or any(node.attributes.get("over") in ("batch", "all") for node in nodes)

        def note(node, rows):
            found = np.isnan(rows).reshape(len(rows), -1).any(1)
            spoilt[:] |= found if len(found) == len(spoilt) and not mixes else found.any()
            return rows

        self.evaluated(note)
        return (np.isnan(self.expected).T | spoilt).T

    def verdict(self, actual):
        generator = np.random.default_rng(0)
        trials = (self.with_noise(generator, ulps) for ulps in NOISE_ULPS)
        if np.squeeze(actual).shape != np.squeeze(self.expected).shape:
            varies = len({each.shape for each in trials}) > 1  # A condition selects the steps.
            return "rounding" if varies else "SILENT", f"shape {actual.shape} for {self.expected.shape}"
        # Infinity is one step beyond the largest number.
        largest = np.finfo(self.expected.dtype).max
        actual, expected = (
            each.reshape(self.expected.shape).astype(float).clip(-largest, largest) for each in (actual, self.expected)
        )
        wrong = ~np.isclose(actual, expected, RELATIVE, ABSOLUTE, equal_nan=True)
        if not wrong.any():
            return "agrees", ""
        noisy = [each.reshape(actual.shape) for each in trials if each.size == actual.size]
        noisy = np.array(noisy or [actual], float).clip(-largest, largest)
        spread = noisy.max(0) - noisy.min(0)
        unstable = np.isnan(noisy).any(0) != np.isnan(noisy).all(0)
        wrong &= ~unstable & ~(np.abs(actual - expected) <= NOISE_MARGIN * spread)
        if not wrong.any():
            return "rounding", ""
        verdict = "SILENT" if (wrong & ~self.after_a_nan()).any() else "after a NaN"
        return verdict, f"{actual[wrong][0]:.7g} for {expected[wrong][0]:.7g}, {wrong.sum()} of {wrong.size}"


def exported(path, folder, **options):
    warnings = convertor.convert(path, folder / "out.onnx", **options).warnings
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level, settings.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(str(folder / "out.onnx"), settings), warnings


def judge(path, folder):
    """Yield the side, the run, the verdict and a detail."""
    with np.load(path.with_suffix(".npz")) as file:
        arrays = dict(file)
    try:
        runner = prediction_runner(*opened(path))
        runs = [Run(arrays, key[: -len("/out")], runner) for key in arrays if key.endswith("/out")]
        exports = {ragged: exported(path, folder, ragged=ragged) for ragged in {run.ragged for run in runs}}
    except convertor.ConvertorError as error:
        yield from ((side, "", "refused", error.message) for side in ("evaluator", "export"))
        return
    for run in runs:
        session, warnings = exports[run.ragged]
        for side in ("evaluator", "export"):
            try:
                verdict, detail = run.verdict(run.in_onnxruntime(session) if side == "export" else run.evaluated())
                if verdict == "SILENT" and side == "export" and warnings:
                    verdict = "warned"
            except convertor.ConvertorError as error:
                verdict, detail = "refused", error.message
            yield side, run.name, verdict, detail


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cntk-python", help="a Python 3.6 that has CNTK 2.7")
    parser.add_argument("--count", type=int, default=2400)
    parser.add_argument("--only", nargs="+", metavar="FILE", help="names of model files in the folder")
    parser.add_argument("--show", nargs="+", default=["SILENT"], choices=VERDICTS, help="the verdicts to list")
    options = parser.parse_args()
    if options.cntk_python:
        script = Path(__file__).with_name("record.py")
        subprocess.run([options.cntk_python, script, options.folder, str(options.count)], check=True)
    files = (path.with_suffix(ending) for path in options.folder.glob("*.npz") for ending in (".model", ".dnn"))
    names = options.only or sorted(path.name for path in files if path.exists())
    counts = Counter()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, np.errstate(all="ignore"):
        for name in names:
            try:
                found = list(judge(options.folder / name, Path(scratch)))
            except Exception as error:  # A crash is no refusal.
                found = [(side, "", "SILENT", repr(error)) for side in ("evaluator", "export")]
            for side in ("evaluator", "export"):
                _, run, verdict, detail = max((f for f in found if f[0] == side), key=lambda f: VERDICTS.index(f[2]))
                counts[side, verdict] += 1
                if verdict in options.show:
                    print(f"{name} {side} {run}: {verdict}: {' '.join(detail.split())[:200]}", flush=True)
    print(f"{len(names)} files, {sum(name.endswith('.dnn') for name in names)} of them v1")
    for side in ("evaluator", "export"):
        print(f"{side}: " + ", ".join(f"{counts[side, verdict]} {verdict}" for verdict in VERDICTS))
    sys.exit(counts["evaluator", "SILENT"] + counts["export", "SILENT"] > 0)


if __name__ == "__main__":
    main()
