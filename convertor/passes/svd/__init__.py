"""Replaces weight matrices by pairs of thin ones: chooses matrices and ranks, factors one at a time, and reports."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.core.options import Options
from convertor.core.report import Report
from convertor.data.dataset import DataSet
from convertor.data.options import DataOptions
from convertor.ir import Array, Model
from convertor.passes.svd.budget import Choices, allocate_ranks, ranks_and_costs
from convertor.passes.svd.calibration import Calibration
from convertor.passes.svd.scorer import Scorer
from convertor.passes.svd.settings import ratios_by_rule, read_settings
from convertor.passes.svd.spectrum import Spectrum, projected
from convertor.passes.svd.weights import Weight, Weights


class _Factored(NamedTuple):
    v: Array
    u: Array
    error: float
    calibrated: bool


def compress(model: Model, options: Options, report: Report) -> None:
    _Compression(model, options, report).run()


class _Compression:
    def __init__(self, model: Model, options: Options, report: Report) -> None:
        self.model, self.options, self.settings, self.report = model, options, read_settings(options), report
        self.samples = options.tune if options.calibrate is None else options.calibrate
        self.weights = Weights(model)
        self.total_bytes = sum(weight.tensor.nbytes for weight in self.weights.all)

    def run(self) -> None:
        size, everything, samples = self.settings.size, self.weights.all, self.samples
        ratios = ratios_by_rule(everything, self.settings.rules, self.report)
        chosen = list(ratios) if size is None else [weight for weight in everything if not weight.is_vector]
        for weight in chosen:
            if ratios.get(weight) == 1:
                weight.reason_to_skip = "its ratio is 1"
            self._check(weight)
        data = None if samples is None else DataSet(samples, DataOptions.of(self.options), self.report, scored=False)
        scorer = Scorer(self.model, data) if data else None  # This refuses unsuitable data before the long work.
        factored = self._plain(_candidates(chosen), ratios)
        if data and scorer and factored:
            factored = self._calibrated(_candidates(chosen), factored, data, scorer)
        for weight in _candidates(chosen):
            if weight not in factored:
                weight.reason_to_skip = "the bytes are better saved elsewhere"
        self.weights.replace({weight: (result.v, result.u) for weight, result in factored.items()})
        self._report_results(chosen, factored)

    def _plain(self, weights: list[Weight], ratios: dict[Weight, float]) -> dict[Weight, _Factored]:
        ranks, factored = self._ranks_for_size(weights, None), {}
        for weight, _ in self._with_progress("factoring", list(ranks) if self.settings.size else weights, None):
            spectrum = Spectrum(self.weights.matrix(weight))
            rank = ranks.get(weight) or spectrum.rank_for(ratios[weight], self.settings.alignment)
            if _shrinks(weight, rank):
                factored[weight] = self._factor(weight, spectrum, rank, calibrated=False)
        return factored

    def _calibrated(
        self, weights: list[Weight], plain: dict[Weight, _Factored], data: DataSet, scorer: Scorer
    ) -> dict[Weight, _Factored]:
        """Tries calibrated factors at the plain ranks, and with --svd-size at ranks of their own too."""
        calibration = Calibration(self.model, self.weights, data)
        choices = [{weight: len(each.u) for weight, each in plain.items()}]
        if (own := self._ranks_for_size(weights, calibration)) and own != choices[0]:
            choices.append(own)
        results: list[dict[Weight, _Factored]] = [{} for _ in choices]
        needed = [weight for weight in weights if any(weight in ranks for ranks in choices)]
        for weight, weighted in self._with_progress("factoring", needed, calibration):
            spectrum = Spectrum(self.weights.matrix(weight) if weighted is None else weighted)
            for ranks, factored in zip(choices, results, strict=True):
                if weight in ranks:
                    factored[weight] = self._factor(weight, spectrum, ranks[weight], calibrated=weighted is not None)
        pairs = ({weight: (each.v, each.u) for weight, each in factored.items()} for factored in (plain, *results))
        if best := scorer.best(map(self.weights.replaced_in_copy, pairs)):
            return results[best - 1]
        self.report.note("calibration was not clearly better on its own samples, so plain SVD is used")
        return plain

    def _check(self, weight: Weight) -> None:
        if weight.reason_to_skip:
            return
        if not np.isfinite(weight.tensor.numpy()).all():
            hint = "repair the model, or choose other matrices with --svd PATTERN=RATIO"
            raise ConvertorError(f"the matrix {weight.name!r} holds NaN or infinity, and cannot be factored", hint)
        if _shrinks(weight, min(self.settings.alignment, *weight.matrix_shape)):
            self.weights.reconcile(weight)

    def _with_progress(
        self, task: str, weights: Sequence[Weight], calibration: Calibration | None
    ) -> Iterator[tuple[Weight, Array | None]]:
        """Each weight, and with calibration the matrix to decompose in its place."""
        weighted = calibration.weighted(weights) if calibration else repeat(None)
        efforts = [math.prod(weight.matrix_shape) * min(weight.matrix_shape) for weight in weights]
        done, total = 0, sum(efforts)
        for weight, effort, matrix in zip(weights, efforts, weighted, strict=False):
            self.report.progress(f"{task} {weight.name}", done, total)
            yield weight, matrix
            done += effort
        if weights:
            self.report.progress(task, total, total)

    def _ranks_for_size(self, weights: list[Weight], calibration: Calibration | None) -> dict[Weight, int]:
        """With --svd-size, the ranks of the matrices that are worth factoring."""
        if (size := self.settings.size) is None:
            return {}
        alignment = self.settings.alignment
        offers = {each: ranks_and_costs(each.matrix_shape, each.tensor.dtype.bits // 8, alignment) for each in weights}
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
        for weight, weighted in self._with_progress("measuring", weights, calibration):
            ranks, costs = offers[weight]
            losses = Spectrum(self.weights.matrix(weight) if weighted is None else weighted, vectors=False).losses()
            choices.append(Choices(ranks, costs, losses[ranks]))
        chosen = zip(weights, allocate_ranks(choices, budget - fixed), strict=True)
        return {weight: rank for weight, rank in chosen if rank < min(weight.matrix_shape)}

    def _factor(self, weight: Weight, spectrum: Spectrum, rank: int, *, calibrated: bool) -> _Factored:
        pair = spectrum.factors(rank)
        if calibrated:
            pair = projected(self.weights.matrix(weight), pair[1])
        v, u = (factor.astype(weight.tensor.dtype.numpy) for factor in pair)
        return _Factored(v, u, math.sqrt(spectrum.losses()[rank]), calibrated)

    def _report_results(self, chosen: list[Weight], factored: dict[Weight, _Factored]) -> None:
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
        if self.samples is not None:
            row["error_of"] = result and ("outputs" if result.calibrated else "weights")
        return row | {"left_alone": weight.reason_to_skip or None}


def _candidates(weights: list[Weight]) -> list[Weight]:
    return [weight for weight in weights if not weight.reason_to_skip]


def _shrinks(weight: Weight, rank: int) -> bool:
    if weight.share_at(rank) >= 1:
        weight.reason_to_skip = f"at rank {rank} it would not shrink"
    return not weight.reason_to_skip
