"""`Evaluator`, which averages a metric over minibatches, and what prints its results."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from convertor.compat.errors import Explained, require_defaults
from convertor.compat.functions import Function, as_composite, combine
from convertor.compat.io.arrays import MinibatchSourceFromData
from convertor.compat.variables import Record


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
    def __init__(self, eval_function: Any, progress_writers: Any = None) -> None:
        is_function = isinstance(eval_function, Function)
        self.evaluation_function = as_composite(eval_function) if is_function else combine(eval_function)
        metric = self.evaluation_function.output
        # A metric that is summed already is divided by the samples of its root's first input. For a Combine that is 1.
        self._counted = metric if metric.dynamic_axes else self.evaluation_function.root_function._inputs()[0]
        self._metric, self._both = metric, combine([*dict.fromkeys([metric, self._counted])])
        self._writers = progress_writers if isinstance(progress_writers, list) else [*filter(None, [progress_writers])]
        self._tested: list[tuple[float, int]] = []

    def test_minibatch(self, arguments: Any, device: Any = None, distributed: bool = False) -> float:
        """The metric's average over the samples."""
        results = self._both.forward(arguments)[1]
        metric, counted = (_rows(results[each]) for each in (self._metric, self._counted))
        total = float(metric.sum(dtype=np.float64))
        samples = len(counted) if self._counted.dynamic_axes else 1
        self._tested.append((total, samples))
        return total / samples

    def _summary(self) -> Record:
        samples = sum(count for _, count in self._tested)
        return Record(metric=sum(total for total, _ in self._tested) / max(samples, 1), samples=samples)

    def summarize_test_progress(self) -> None:
        summary = self._summary()
        for writer in self._writers:
            writer._summarize(len(self._tested), summary.samples, summary.metric)
        self._tested.clear()


def average_over(
    criterion: Function,
    minibatch_source: Any,
    minibatch_size: int = 32,
    streams: Any = None,
    model_inputs_to_streams: Any = None,
    callbacks: Any = None,
) -> Record:
    """`Function.test`: the `metric`, which is the last output, over all `samples` of a source or a tuple of arrays."""
    source = minibatch_source
    if isinstance(source, tuple):
        samples = max(
            sum(each.shape[0] for each in data) if isinstance(data, list) else data.shape[0] for data in source
        )
        source = MinibatchSourceFromData({str(number): data for number, data in enumerate(source)}, samples)
        streams = source.stream_infos()
    inputs = criterion.argument_map(*streams) if streams else model_inputs_to_streams
    evaluator = Evaluator(combine(criterion.outputs[-1]), callbacks)
    while minibatch := source.next_minibatch(minibatch_size):
        evaluator.test_minibatch({variable: minibatch[stream] for variable, stream in inputs.items()})
    summary = evaluator._summary()
    evaluator.summarize_test_progress()
    return summary


def _rows(result: Any) -> Any:
    if isinstance(result, list):
        return np.concatenate([_rows(each) for each in result])
    return result.toarray() if hasattr(result, "toarray") else result
