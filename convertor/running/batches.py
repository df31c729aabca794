"""Runs one model on all of a data set."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from convertor.data.batch import Batch
from convertor.data.dataset import DataSet
from convertor.data.order import Order
from convertor.data.spec import ArraySpec
from convertor.dialects.ports import added_ports
from convertor.running.runner import Runner


def batches_for(
    runner: Runner,
    data: DataSet,
    task: str,
    outputs: Sequence[ArraySpec] = (),
    order: Order | None = None,
    *,
    ahead: bool = False,
) -> Iterator[Batch]:
    """Batches with all that the runner needs. A --stateful export starts new sequences, unless the data has a state.

    `outputs` are inner values that will be fetched too, and so limit the size of a batch.
    """
    _, states, start = added_ports(runner.model)
    added = {spec.name: spec for spec in runner.inputs if spec.value in states or spec.value is start}
    inputs = [replace(spec, optional=True) if spec.name in added else spec for spec in runner.inputs]
    for batch in data.batches(
        SimpleNamespace(inputs=inputs, outputs=[*runner.outputs, *outputs]), task=task, order=order, ahead=ahead
    ):
        (feeds,) = batch.feeds
        if added and not added.keys() & feeds.keys():
            count = len(next(iter(feeds.values())))
            for name, spec in added.items():
                feeds[name] = np.full((count, *spec.sizes_from(1)), spec.value is start, str(spec.dtype))
        yield batch
