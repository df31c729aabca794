"""The check behind --free-batch: a batch in the freed model against each of its samples in the source."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from convertor.comparison.differences import agree
from convertor.core.errors import ConvertorError
from convertor.dialects.onnx.operators import traits_of
from convertor.ir import Array, DType, Model
from convertor.passes.free_batch.batch import Batch, OutputAxis
from convertor.running.onnx_runner import OnnxRunner, require_runtime
from convertor.running.runner import Runner

Arrays = dict[str, Array]
Axes = dict[str, int | None]

# The number of the source's batches that are joined, and the size of other free axes. Unequal sizes show swapped axes.
_TRIALS = ((3, 5), (2, 7))
_FACTORS = (1, 8, 32)
_OUTLIER = 10_000
_HINT = "leave out --free-batch, or export the model again with a free batch"


def check_samples(
    source: Model, freed: Model, batch: Batch, expected_axes: Sequence[int | None]
) -> list[OutputAxis | None]:
    """Refuse unless each sample gets the source's result. Returns where each output has its batch."""
    if any(traits_of(node).random for node in source.graph.all_nodes()):
        raise ConvertorError("--free-batch cannot check a model that draws random numbers", _HINT)
    require_runtime()
    axes = {value.label: axis for value, axis in zip(freed.graph.inputs, batch.axes, strict=True)}
    guesses = {value.label: axis for value, axis in zip(freed.graph.outputs, expected_axes, strict=True)}
    found: dict[str, OutputAxis | None] = {}
    with OnnxRunner(source) as before, OnnxRunner(freed) as after:
        for count, free_size in _TRIALS:
            parts, results = _run_parts(before, axes, batch.size, count, free_size)
            together = _run_freed(after, _joined(parts, axes), count * batch.size)
            for name, actual in together.items():
                place = found[name] = _located(name, actual, [each[name] for each in results], guesses[name], batch)
                guesses[name] = None if place is None else place.axis
            others = []
            with suppress(ConvertorError):  # The model takes its inputs as indices.
                others.append((count, _outputs(after, _joined([*parts[:-1], _outlier(parts[-1])], axes)), count))
            if batch.size > 1:
                others.append((1, _run_freed(after, _first_of(parts[0], axes, batch.size), 1), count * batch.size))
            for own_count, outputs, whole_count in others:
                expected, first = _first_of(together, guesses, whole_count), _first_of(outputs, guesses, own_count)
                if mixed := [name for name in together if not agree(expected[name], first[name])]:
                    raise _samples_mix(mixed[0])
    return [found[value.label] for value in freed.graph.outputs]


def _outputs(runner: Runner, feeds: Arrays) -> Arrays:
    return {name: _as_array(name, output) for name, output in runner.outputs_for(feeds).items()}


def _as_array(name: str, output: Any) -> Array:
    """ZipMap gives a list with a dictionary for each sample."""
    if not isinstance(output, list):
        return np.asarray(output)
    rows = [np.array([*row.values()], np.float32) if isinstance(row, dict) else row for row in output]
    if len({np.shape(row) for row in rows}) > 1:
        raise ConvertorError(f"--free-batch cannot check output {name!r}, a list of unequal tensors", _HINT)
    return np.array(rows)


def _run_freed(runner: Runner, feeds: Arrays, size: int) -> Arrays:
    try:
        return _outputs(runner, feeds)
    except ConvertorError as error:
        raise ConvertorError(f"the batch cannot be freed: at a size of {size}, {error.message}", _HINT) from error


def _joined(parts: list[Arrays], axes: Axes) -> Arrays:
    """An input without a batch axis comes from the first part."""
    return {
        name: first if axes[name] is None else np.concatenate([each[name] for each in parts], axes[name])
        for name, first in parts[0].items()
    }


def _first_of(arrays: Arrays, axes: Axes, count: int) -> Arrays:
    """The first of `count` equal parts of a batch."""
    return {
        name: x if (axis := axes[name]) is None or axis >= x.ndim else np.array_split(x, count, axis)[0]
        for name, x in arrays.items()
    }


def _outlier(part: Arrays) -> Arrays:
    """A much larger sample shows mixing that an ArgMax or a saturated layer would hide."""
    return {name: x * _OUTLIER if x.dtype.kind == "f" else x for name, x in part.items()}


def _run_parts(runner: Runner, axes: Axes, size: int, count: int, free_size: int) -> tuple[list[Arrays], list[Arrays]]:
    """Inputs for `count` runs of the source, and its outputs. Free sizes grow until the model takes them."""
    errors = []
    for factor in _FACTORS:
        generator = np.random.default_rng(count)
        parts: list[Arrays] = [{} for _ in range(count)]
        for spec in (spec for spec in runner.inputs if not spec.optional):
            if spec.shape is None or spec.dtype is None or spec.dtype.numpy.kind not in "biufO":
                raise ConvertorError(f"--free-batch cannot draw random values for input {spec}, to check its result")
            shape = [dim if isinstance(dim, int) and dim >= 0 else free_size * factor for dim in spec.shape]
            if (axis := axes[spec.name]) is not None:
                shape[axis] = size
            for part in parts:
                if spec.dtype.is_float:
                    draw = generator.random(shape) * 2 - (factor == 1)
                else:
                    draw = generator.choice(_words(runner.model) if spec.dtype is DType.STRING else 2, shape)
                own = np.asarray(draw, spec.dtype.numpy)
                part[spec.name] = own if axis is not None else parts[0].get(spec.name, own)
        try:
            results = [_outputs(runner, part) for part in parts]
        except ConvertorError as error:
            errors.append(error)
            continue
        if factor == _FACTORS[-1] or not any(np.any(each != each) for each in results[0].values()):
            return parts, results
    raise ConvertorError(f"--free-batch cannot check its result, since the source does not run: {errors[0].message}")


def _words(model: Model) -> list[str]:
    """The texts that the nodes list, such as an encoder's categories."""
    lists = (each for node in model.graph.nodes for each in node.attributes.values() if isinstance(each, tuple))
    return [word for words in lists for word in words if isinstance(word, str)] or ["a", "b"]


def _located(name: str, actual: Array, parts: list[Array], expected: int | None, batch: Batch) -> OutputAxis | None:
    if all(agree(each, actual) for each in parts):  # It does not depend on the batch.
        return None
    is_new = actual.ndim == parts[0].ndim + 1
    parts = [each[None] for each in parts] if is_new else parts
    for axis in [expected] if expected is not None else range(parts[0].ndim):
        is_joinable = axis < parts[0].ndim and len({each.shape for each in parts}) == 1
        if is_joinable and agree(np.concatenate(parts, axis), actual):
            return OutputAxis(axis, parts[0].shape[axis] == batch.size, is_new)
    raise _samples_mix(name)


def _samples_mix(name: str) -> ConvertorError:
    message = f"the batch cannot be freed: samples mix, so output {name!r} differs from the source's for each alone"
    return ConvertorError(message, _HINT)
