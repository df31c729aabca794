"""Chooses the random inputs on which two models are compared."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import get_args

import numpy as np

from convertor.comparison.differences import difference
from convertor.comparison.model_pair import ModelPair, Results, Trial
from convertor.comparison.model_queries import has_ties, longest_delay
from convertor.comparison.random_inputs import GIVE_DATA, InputMaker, Numbers, Recipe, Spread
from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.data.images import ImagePreprocessing
from convertor.dialects.table import dialect_of
from convertor.running.isolation import RuntimeFailure
from convertor.running.runner import Result

# Small inputs leave no layer saturated. Large ones, like pixels, activate more units and reach the tails of a sigmoid.
USUAL = (Spread(1, 3), Spread(0.03, 1, zoom=(0.7, 0.5)), Spread(40, 2, "one-signed", zoom=(2.4, 1.1)))
# Small whole numbers tell < from <=.
_TIES = Spread(1, 4, "whole")
# These are for an output that the usual inputs leave constant or NaN: an equality, a logarithm, a far threshold.
_UNUSUAL = (Spread(0.7, 16, "whole"), Spread(0.3, 16, "positive"), Spread(100, 16), Spread(1e4, 16), Spread(1e8, 16))
_SIZES = ((7, 13), (24, 32), (24, 64), (40, 224), (3, 1))
_DRAWS = 3
_MOST_STEPS = 20_000
_WIDE_RANGE = 1e30
_LOSSY_ELEMENTS, _LOSSY_BATCH = 1 << 20, 100

Run = tuple[Trial, Results]
"""Inputs, and the first model's outputs for them."""


class RandomTrials:
    """`unreached_delay` is the longest delay in the models, if no sequences longer than that could be tried.

    `run_first` runs the first model, and raises if that refuses the inputs.
    """

    def __init__(
        self, pair: ModelPair, run_first: Callable[[Trial], Results], preprocessing: ImagePreprocessing, report: Report
    ) -> None:
        self._pair, self._run_first, self._maker = pair, run_first, InputMaker(pair, preprocessing)
        # CNTK refuses more than ONNX does, such as sequences whose lengths do not agree.
        are_cntk = [dialect_of(each.model).has_dynamic_axes for each in pair.runners]
        self._second_is_stricter = are_cntk == [False, True]
        self._refusals: list[ConvertorError] = []
        delay = max(longest_delay(each.model) for each in pair.runners) if self._maker.has_free_axis_1 else 0
        self._recipe, self.first = self._find_recipe(delay + 2 if 0 < delay < _MOST_STEPS else 0)
        # In an ONNX graph, what looks like a delay may be any other slice.
        is_reached = delay < max(self._recipe.steps, self._recipe.least_steps)
        self.unreached_delay = delay if any(are_cntk) and not is_reached else 0
        if self._recipe.numbers != "by meaning":
            report.warn(f"the model refuses random inputs, so it was tried on 0s and 1s only; {GIVE_DATA}")

    def usual(self) -> Iterator[Run]:
        yield self.first
        yield from self._runs(USUAL[1:])
        # Zeros would show that CNTK has no infinite logarithm or quotient, which a translation cannot change.
        if has_ties(self._pair.first.model) and not self._second_is_stricter:
            yield from self._runs((_TIES,))

    def unusual(self) -> Iterator[Run]:
        return self._runs(_UNUSUAL)

    def for_measuring(self) -> Run:
        """The error of a lossy step is measured on a large batch of standard normal inputs."""
        sample = sum(np.size(array) for array in self.first[0].first.values()) // USUAL[0].batch
        batch = min(max(_LOSSY_ELEMENTS // max(sample, 1), 4), _LOSSY_BATCH)
        return self._accepted(self._recipe, USUAL[0]._replace(batch=batch)) or self.first

    def _runs(self, spreads: tuple[Spread, ...]) -> Iterator[Run]:
        """Large inputs are left out if they overflow the narrower of two types. In float16 they nearly always do."""
        ranges = {each.largest for each in self._pair.tolerances.values() if each.noise}
        largest = min(ranges, default=math.inf)
        for growth, spread in enumerate(spreads, 1):
            if not (is_small := spread.deviation <= 1) and largest < _WIDE_RANGE:
                continue
            # Other free sizes leave other remainders after a stride.
            grown = self._recipe._replace(free_size=self._recipe.free_size + growth, beyond_example=growth)
            run = self._accepted(grown, spread, draws=1) or self._accepted(self._recipe, spread)
            if run and (is_small or len(ranges) < 2 or all(_is_within(each, largest) for each in run[1].values())):
                yield run

    def _find_recipe(self, least_steps: int) -> tuple[Recipe, Run]:
        """Try inputs, from those most likely to show a fault to the simplest, until the model accepts some."""
        recipes = (
            Recipe(steps, free_size, tied, numbers, least)
            for numbers in get_args(Numbers)
            for least in dict.fromkeys((least_steps, 0))
            for steps, free_size in _SIZES
            for tied in (False, True)
        )
        for recipe in recipes:
            if run := self._accepted(recipe, USUAL[0]):
                return recipe, run
        reason = self._refusals[0].message
        raise ConvertorError(f"the model accepts none of the random inputs: {reason}", GIVE_DATA)

    def _accepted(self, recipe: Recipe, spread: Spread, draws: int = _DRAWS) -> Run | None:
        pair = self._pair
        for draw in range(draws):
            trial = self._maker.make(recipe, spread, spread.batch * _DRAWS + draw)
            try:
                expected = self._run_first(trial)
                if self._second_is_stricter:
                    pair.run_second(trial)
            except RuntimeFailure:
                raise
            except ConvertorError as error:
                self._refusals.append(error)
            else:
                return trial, expected
        return None


def _is_within(result: Result, largest: float) -> bool:
    """False also for NaN and infinity, which an overflow inside the model may have caused."""
    return bool((np.abs(difference(result, result).expected) < largest).all())
