"""The pass itself: choose the matrices and their ranks, factor them one at a time, and report."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.core.options import Options
from convertor.core.report import Report
from convertor.dialects.cntk.linear import CntkLayers
from convertor.dialects.linear import LinearLayers
from convertor.ir import Array, Model
from convertor.passes.svd.budget import Choices, ranks_and_costs, spread
from convertor.passes.svd.calibration import Calibration
from convertor.passes.svd.selection import ratios_by_rule
from convertor.passes.svd.settings import read_settings
from convertor.passes.svd.spectrum import Spectrum, projected
from convertor.passes.svd.weights import Weight, Weights


class _Factored(NamedTuple):
    v: Array
    u: Array
    error: float
    calibrated: bool


def compress(model: Model, options: Options, report: Report) -> None:
    _Compression(model, options, report).run()


def _dialect(model: Model) -> LinearLayers:
    if model.dialect == "cntk":
        return CntkLayers(model)
    from convertor.dialects.onnx.linear import OnnxLayers

    return OnnxLayers(model)


class _Compression:
    def __init__(self, model: Model, options: Options, report: Report) -> None:
        self.settings, self.report = read_settings(options), report
        dialect = _dialect(model)
        self.weights = Weights(dialect)
        self.total_bytes = sum(weight.tensor.nbytes for weight in self.weights.all)
        data = options.calibrate
        self.calibration = None if data is None else Calibration(dialect, self.weights, data, report)

    def run(self) -> None:
        size, everything = self.settings.size, self.weights.all
        ratios = ratios_by_rule(everything, self.settings.rules, self.report)
        chosen = list(ratios) if size is None else [weight for weight in everything if not weight.is_vector]
        for weight in chosen:
            if ratios.get(weight) == 1:
                weight.obstacle = "its ratio is 1"
            self._check(weight)
        ranks = {} if size is None else self._spread(_open(chosen), size)
        factored = {}
        for weight, weighted in self._each("Factoring", _open(chosen)):
            if result := self._factor(weight, weighted, ranks.get(weight), ratios.get(weight, 1)):
                factored[weight] = result
        self.weights.replace({weight: (result.v, result.u) for weight, result in factored.items()})
        self._tell(chosen, factored)

    def _check(self, weight: Weight) -> None:
        if weight.obstacle:
            return
        if not np.isfinite(weight.tensor.numpy()).all():
            hint = "mend the model, or choose other matrices with --svd PATTERN=RATIO"
            raise ConvertorError(f"the matrix {weight.name!r} holds NaN or infinity, and cannot be factored", hint)
        if _shrinks(weight, min(self.settings.alignment, *weight.sides)):
            self.weights.reconcile(weight)

    def _each(self, task: str, weights: Sequence[Weight]) -> Iterator[tuple[Weight, Array | None]]:
        weighted = self.calibration.weighted(weights) if self.calibration else repeat(None)
        efforts = [math.prod(weight.sides) * min(weight.sides) for weight in weights]
        done, total = 0, sum(efforts)
        for weight, effort, matrix in zip(weights, efforts, weighted, strict=False):
            self.report.progress(f"{task} {weight.name}", done, total)
            yield weight, matrix
            done += effort
        if weights:
            self.report.progress(task, total, total)

    def _spread(self, weights: list[Weight], size: float) -> dict[Weight, int]:
        alignment = self.settings.alignment
        offers = {weight: ranks_and_costs(weight.sides, weight.tensor.dtype.bits // 8, alignment) for weight in weights}
        fixed = self.total_bytes - sum(weight.tensor.nbytes for weight in weights)
        least, budget = fixed + sum(int(costs[0]) for _, costs in offers.values()), int(size * self.total_bytes)
        if least > budget:
            share = math.ceil(1e4 * least / self.total_bytes) / 1e4
            raise ConvertorError(
                f"--svd-size {size:g} cannot be reached: the least is {share:g}"
                f", as {fixed:,} of the {self.total_bytes:,} bytes are in parameters that cannot be factored"
                f" and ranks start at {alignment}",
                "--svd-align 1 allows lower ranks"
                if alignment > 1
                else "--svd RATIO lists what is left alone, and why",
            )
        choices = []
        for weight, weighted in self._each("Measuring", weights):
            ranks, costs = offers[weight]
            losses = Spectrum(self.weights.matrix(weight) if weighted is None else weighted, vectors=False).losses()
            choices.append(Choices(ranks, costs, losses[ranks]))
        chosen = dict(zip(weights, spread(choices, budget - fixed), strict=True))
        for weight, rank in chosen.items():
            if rank == min(weight.sides):
                weight.obstacle = "the bytes are better saved elsewhere"
        return chosen

    def _factor(self, weight: Weight, weighted: Array | None, rank: int | None, ratio: float) -> _Factored | None:
        matrix = self.weights.matrix(weight)
        spectrum = Spectrum(matrix if weighted is None else weighted)
        if rank is None:
            own = spectrum if weighted is None else Spectrum(matrix, vectors=False)
            rank = own.rank_for(ratio, self.settings.alignment)
        if not _shrinks(weight, rank):
            return None
        pair = spectrum.factors(rank)
        if weighted is not None:
            pair = projected(matrix, pair[1])
        v, u = (factor.astype(weight.tensor.dtype.numpy) for factor in pair)
        return _Factored(v, u, math.sqrt(spectrum.losses()[rank]), weighted is not None)

    def _tell(self, chosen: list[Weight], factored: dict[Weight, _Factored]) -> None:
        report = self.report
        report.tables["svd"] = [self._row(weight, factored.get(weight)) for weight in chosen]
        if not factored:
            report.warn("SVD factored no matrix, so the model keeps its size")
            return
        report.lossy = True
        saved = sum(weight.tensor.nbytes - each.v.nbytes - each.u.nbytes for weight, each in factored.items())
        before, after = self.total_bytes, self.total_bytes - saved
        report.note(
            f"SVD factored {len(factored)} of {len(chosen)} matrices: "
            f"the parameters went from {before:,} to {after:,} bytes ({after / before:.1%})"
        )

    def _row(self, weight: Weight, result: _Factored | None) -> dict[str, Any]:
        row = {
            "matrix": weight.name,
            "shape": list(weight.tensor.shape),
            "rank": len(result.u) if result else None,
            "parameter_share": weight.share_at(len(result.u)) if result else 1.0,
            "relative_error": result.error if result else 0.0,
        }
        if self.calibration:
            row["error_of"] = result and ("outputs" if result.calibrated else "weights")
        return row | {"left_alone": weight.obstacle or None}


def _open(weights: list[Weight]) -> list[Weight]:
    return [weight for weight in weights if not weight.obstacle]


def _shrinks(weight: Weight, rank: int) -> bool:
    if weight.share_at(rank) >= 1:
        weight.obstacle = f"at rank {rank} it would not shrink"
    return not weight.obstacle
