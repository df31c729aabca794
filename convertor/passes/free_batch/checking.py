"""Runs a batch through the freed model, and each of its samples through the original."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.dialects.table import dialect_of
from convertor.ir import Array, Model
from convertor.running.runner import Runner
from convertor.running.runners import require_runtime, runner_of

# The batch size, and the size of other free axes. Unequal sizes show axes that were swapped.
_TRIALS = ((3, 5), (2, 7))
_FACTORS = (1, 8, 32)
_OUTLIER = 10_000
_RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
_HINT = "convert the CNTK model itself if you still have it, or leave out --free-batch"


def check_samples(
    original: Model, freed: Model, input_axes: Sequence[int | None], expected_axes: Sequence[int | None]
) -> list[int | None]:
    """Refuse unless each sample gets the original's result. Returns the batch axis of each output."""
    if any(node.op in _RANDOM for node in original.graph.all_nodes()):
        raise ConvertorError("--free-batch cannot check a model that draws random numbers", _HINT)
    require_runtime(dialect_of(freed))
    axes = {value.label: axis for value, axis in zip(freed.graph.inputs, input_axes, strict=True)}
    found = list(expected_axes)
    with runner_of(original) as before, runner_of(freed) as after:
        for batch, free_size in _TRIALS:
            samples, results = _run_samples(before, axes, batch, free_size)
            try:
                together = after.outputs_for(_joined(samples, axes))
            except ConvertorError as error:
                message = f"the batch cannot be freed: at a size of {batch}, {error.message}"
                raise ConvertorError(message, _HINT) from error
            for position, (name, actual) in enumerate(together.items()):
                found[position] = _batch_axis(name, actual, [each[name] for each in results], found[position])
            disturbed = _with_outlier(after, samples, axes) or together
            for (name, actual), axis in zip(together.items(), found, strict=True):
                if not _agree(_first_sample(disturbed[name], batch, axis), _first_sample(actual, batch, axis)):
                    raise _samples_mix(name)
    return found


def _joined(samples: list[dict[str, Array]], axes: dict[str, int | None]) -> dict[str, Array]:
    """An input without a batch axis comes from the first sample."""
    return {
        name: first if axes[name] is None else np.concatenate([each[name] for each in samples], axes[name])
        for name, first in samples[0].items()
    }


def _with_outlier(
    runner: Runner, samples: list[dict[str, Array]], axes: dict[str, int | None]
) -> dict[str, Any] | None:
    """The outputs with a much larger last sample. That shows mixing which an ArgMax or a saturated layer would hide."""
    outlier = {name: x * _OUTLIER if x.dtype.kind == "f" else x for name, x in samples[-1].items()}
    try:
        return runner.outputs_for(_joined([*samples[:-1], outlier], axes))
    except ConvertorError:  # The model takes its inputs as indices.
        return None


def _first_sample(output: Array, batch: int, axis: int | None) -> Array:
    return output if axis is None else np.array_split(output, batch, axis)[0]


def _run_samples(
    runner: Runner, axes: dict[str, int | None], count: int, free_size: int
) -> tuple[list[dict[str, Array]], list[dict[str, Any]]]:
    """Inputs for each sample, and the original's outputs. Free sizes grow until the model takes them."""
    errors = []
    for factor in _FACTORS:
        generator = np.random.default_rng(count)
        samples: list[dict[str, Array]] = [{} for _ in range(count)]
        for spec in (spec for spec in runner.inputs if not spec.optional):
            if spec.shape is None or spec.dtype is None or spec.dtype.numpy.kind not in "biuf":
                raise ConvertorError(f"--free-batch cannot draw random values for input {spec}, to check its result")
            shape = [size if isinstance(size, int) and size >= 0 else free_size * factor for size in spec.shape]
            for sample in samples:
                draw = (
                    generator.random(shape) * 2 - (factor == 1)
                    if spec.dtype.is_float
                    else generator.integers(2, size=shape)
                )
                own = np.asarray(draw, spec.dtype.numpy)
                sample[spec.name] = own if axes[spec.name] is not None else samples[0].get(spec.name, own)
        try:
            results = [runner.outputs_for(sample) for sample in samples]
        except ConvertorError as error:
            errors.append(error)
            continue
        if factor == _FACTORS[-1] or not any(np.any(each != each) for each in results[0].values()):
            return samples, results
    raise ConvertorError(f"--free-batch cannot check its result, since the source does not run: {errors[0].message}")


def _batch_axis(name: str, actual: Array, samples: list[Array], expected: int | None) -> int | None:
    first = np.asarray(samples[0])
    if all(_agree(actual, each) for each in samples):  # It does not depend on the batch.
        return None
    for axis in [expected] if expected is not None else range(first.ndim):
        if len({each.shape for each in samples}) == 1 and _agree(actual, np.concatenate(samples, axis)):
            return axis
    raise _samples_mix(name)


def _samples_mix(name: str) -> ConvertorError:
    message = f"the batch cannot be freed: samples mix, so output {name!r} differs from the source's for each alone"
    return ConvertorError(message, _HINT)


def _agree(actual: Array, expected: Array) -> bool:
    if np.shape(actual) != np.shape(expected) or np.asarray(expected).dtype.kind != "f":
        return np.array_equal(actual, expected)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    share = max(1e-4, 8 * float(np.finfo(expected.dtype).eps))
    return np.allclose(actual, expected, rtol=0, atol=share * scale, equal_nan=True)
