"""`Evaluator`, which averages a metric over minibatches, and what prints its results."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from convertor.compat.errors import Explained, UnsupportedError, require_defaults
from convertor.compat.functions import Function, as_composite, combine
from convertor.compat.variables import Variable


class ProgressPrinter(Explained):
    """Prints only the summary of a test."""

    def __init__(
        self,
        freq: Any = None,
        first: int = 0,
        tag: str = "",
        log_to_file: Any = None,
        rank: Any = None,
        gen_heartbeat: bool = False,
        num_epochs: Any = None,
        test_freq: Any = None,
        test_first: int = 0,
        metric_is_pct: bool = True,
    ) -> None:
        require_defaults("ProgressPrinter", log_to_file=(log_to_file, None), test_freq=(test_freq, None))
        self._percent, self._summaries = metric_is_pct, 0

    def _summarize(self, minibatches: int, samples: int, average: float) -> None:
        self._summaries += 1
        metric = f"{100 * average:.2f}%" if self._percent else f"{average:.6f}"
        print(f"Finished Evaluation [{self._summaries}]: Minibatch[1-{minibatches}]: metric = {metric} * {samples};")
        sys.stdout.flush()


class Evaluator(Explained):
    def __init__(self, eval_function: Function | Variable, progress_writers: Any = None) -> None:
        self.evaluation_function = as_composite(
            eval_function.owner if isinstance(eval_function, Variable) else eval_function
        )
        metric = self.evaluation_function.output
        # A metric that is summed over the minibatch already is divided by the samples that went into it.
        self._counted = metric
        while not self._counted.dynamic_axes:
            operands = self._counted.owner._operands if self._counted.is_output else ()
            if not (computed := [each for each in operands if each._tensor is None]):
                raise UnsupportedError("an Evaluator for a function that reads no minibatch")
            self._counted = next((each for each in computed if each.dynamic_axes), computed[0])
        self._metric, self._both = metric, combine([*dict.fromkeys([metric, self._counted])])
        self._writers = progress_writers if isinstance(progress_writers, list) else [*filter(None, [progress_writers])]
        self._tested: list[tuple[float, int]] = []

    def test_minibatch(self, arguments: Any, device: Any = None, distributed: bool = False) -> float:
        """The metric's average over the samples."""
        results = self._both.forward(arguments)[1]
        metric, counted = (_rows(results[each]) for each in (self._metric, self._counted))
        total = float(metric.sum(dtype=np.float64))
        self._tested.append((total, len(counted)))
        return total / len(counted)

    def summarize_test_progress(self) -> None:
        samples = sum(count for _, count in self._tested)
        for writer in self._writers:
            writer._summarize(len(self._tested), samples, sum(total for total, _ in self._tested) / max(samples, 1))
        self._tested.clear()


def _rows(result: Any) -> Any:
    if isinstance(result, list):
        return np.concatenate([_rows(each) for each in result])
    return result.toarray() if hasattr(result, "toarray") else result
