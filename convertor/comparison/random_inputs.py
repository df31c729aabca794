"""Makes seeded inputs that both models take."""

from __future__ import annotations

import json
import math
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np

from convertor.comparison.layouts import converted, matching_axes, vocabulary
from convertor.comparison.model_pair import ModelPair, Trial
from convertor.comparison.model_queries import meaning_of
from convertor.comparison.node_queries import PLAIN, Meaning
from convertor.comparison.stateful import CHUNKS
from convertor.core.errors import ConvertorError
from convertor.data.images import ImageLayout, ImagePreprocessing, takes_images
from convertor.data.spec import ArraySpec
from convertor.dialects.cntk.evaluation.packing import live_steps
from convertor.dialects.cntk.shapes import BATCH
from convertor.ir import Array, Dim, DType

_EXAMPLE_SHAPE = "convertor.example_shape"
GIVE_DATA = "give inputs with --data"
_LARGE_SAMPLE, _MOST_ELEMENTS = 100_000, 1 << 29

Numbers = Literal["by meaning", "flags", "ones"]


class Spread(NamedTuple):
    """How plain numbers are drawn: normal with this `deviation`, or a variation of that.

    With "one-signed", the first sample is all positive, the second all negative, and so on.
    An image's height and width are `zoom` times those that the model was made for.
    """

    deviation: float
    batch: int
    kind: Literal["normal", "positive", "one-signed", "whole"] = "normal"
    zoom: tuple[float, float] = (1.3, 1.7)


class Recipe(NamedTuple):
    """The sizes of free axes. With `tied`, all sequence axes have the same lengths, and all free sizes are equal.

    `least_steps` also applies to a free axis 1 that is not known to be time. An input that states an example
    shape gets that, with `beyond_example` more.
    """

    steps: int
    free_size: int
    tied: bool
    numbers: Numbers
    least_steps: int = 0
    beyond_example: int = 0


class _Input:
    """An input of one model or both. `specs` is keyed by the model's index, and numbers are drawn for `drawn`."""

    def __init__(self, specs: dict[int, ArraySpec], pair: ModelPair, preprocessing: ImagePreprocessing) -> None:
        self.specs = specs
        self.drawn = next(iter(specs.values()))
        self.timed = any(spec.timed for spec in specs.values())
        # With --image-input, one model takes images and the other what the preprocessing makes of them.
        self.image: ImageLayout | None = None
        others = [spec for spec in specs.values() if not takes_images(spec)]
        if len(specs) == 2 and len(others) == 1 and others[0].dtype and others[0].dtype.is_float:
            self.image = preprocessing.for_input(others[0].value).layout_in(others[0].dims[1:])
        if self.image:
            self.drawn = next(filter(takes_images, specs.values()))
        if self.drawn.shape is None or self.drawn.dtype in (None, DType.STRING):
            raise ConvertorError(f"cannot generate random values for input {self.drawn}", GIVE_DATA)
        self.meaning = Meaning("ids", 256) if self.image else self._find_meaning(pair)

    def _find_meaning(self, pair: ModelPair) -> Meaning:
        for spec in self.specs.values():
            if words := vocabulary(self.drawn, spec):
                return Meaning("one-hot", words)
            if words := vocabulary(spec, self.drawn):
                return Meaning("ids", words)
        found = (meaning_of(spec.value, pair.runners[model].model) for model, spec in self.specs.items())
        if meaning := next((meaning for meaning in found if meaning != PLAIN), None):
            return meaning
        dtypes = {spec.dtype for spec in self.specs.values() if spec.dtype and not spec.dtype.is_float}
        if dtypes == {DType.UINT8}:
            return Meaning("ids", 256)
        return Meaning("flags") if dtypes else PLAIN

    @property
    def example_shape(self) -> list[int] | None:
        """A shape that the model is known to take. Its layers may refuse most others."""
        with suppress(ValueError, RecursionError):
            match json.loads(self.drawn.value.metadata.get(_EXAMPLE_SHAPE, "{}")):
                case {"version": 1, "shape": [*sizes]} if len(sizes) == len(self.drawn.dims):
                    return sizes if all(type(size) is int and size > 0 for size in sizes) else None
        return None

    def size_keys(self, axis: int) -> list[object]:
        """What each model calls the size of an axis: a number, or a key that is equal for equal sizes."""
        keys: list[object] = []
        for model, spec in self.specs.items():
            if self.image and axis and spec is not self.drawn:
                continue
            size: Dim = matching_axes(self.drawn, spec).get(axis)
            if isinstance(size, int) and size >= 0:
                keys.append(size)
            elif isinstance(size, str) and size.isidentifier():
                keys.append((model, size))
            else:
                keys.append(BATCH if axis == 0 else (self, axis))
        return keys


class InputMaker:
    def __init__(self, pair: ModelPair, preprocessing: ImagePreprocessing) -> None:
        self._pair, self._preprocessing = pair, preprocessing
        groups = [{0: ours, 1: theirs} for ours, theirs in pair.inputs.both]
        self._lengths = [{spec.lengths_of: spec for spec in each.inputs if spec.lengths_of} for each in pair.runners]
        owners = {spec.name: sequences for each in self._lengths for sequences, spec in each.items()}
        for model, unpaired in enumerate((pair.inputs.only_first, pair.inputs.only_second)):
            # A --ragged export that was converted back to CNTK takes its lengths as ordinary inputs.
            self._lengths[model] |= {owners[spec.name]: spec for spec in unpaired if spec.name in owners}
            groups += [{model: spec} for spec in unpaired if spec.name not in owners]
        self._inputs = [_Input(specs, pair, preprocessing) for specs in groups]
        self._keys = {each: [*map(each.size_keys, range(len(each.drawn.dims)))] for each in self._inputs}

    @property
    def has_free_axis_1(self) -> bool:
        """Whether we choose the length of any input that may be a sequence."""
        return any(len(axes) > 1 and not any(isinstance(key, int) for key in axes[1]) for axes in self._keys.values())

    def make(self, recipe: Recipe, spread: Spread, seed: int) -> Trial:
        generator = np.random.default_rng(seed)
        shapes = self._shapes(recipe, spread, spread.batch)
        if sum(math.prod(shape[1:]) for shape in shapes.values()) > _LARGE_SAMPLE:
            shapes = self._shapes(recipe, spread, max(spread.batch - 1, 1))
        axes = self._time_axes()
        lengths: dict[object, Array] = {}
        feeds: list[dict[str, Array]] = [{}, {}]
        for each, shape in shapes.items():
            if math.prod(shape) > _MOST_ELEMENTS:
                raise ConvertorError(f"input {each.drawn} is too large to fill with random values", GIVE_DATA)
            meaning = each.meaning
            if meaning == PLAIN and recipe.numbers != "by meaning":
                meaning = Meaning("flags") if recipe.numbers == "flags" else Meaning("lengths", 1)
            array = _draw(generator, meaning, shape, spread, each in axes)
            for spec in reversed(each.specs.values()):  # Keep to numbers that both models' types can hold.
                if spec.dtype and (spec is each.drawn or (spec.dtype.is_float and not each.image)):
                    array = array.astype(spec.dtype.numpy)
            own = np.full(shape[0], shape[1]) if len(shape) > 1 else None
            if all(self._lengths) and each in axes:
                axis = (*shape[:2], None if recipe.tied else axes[each])
                own = lengths.setdefault(axis, _unequal_lengths(generator, *shape[:2]))
                array[~live_steps(own, shape[1])] = 0
            for model, spec in each.specs.items():
                feeds[model][spec.name] = self._in_layout_of(spec, array, each)
                if own is not None and (port := self._lengths[model].get(spec.name)):
                    feeds[model][port.name] = _as_input(own, port)
        return Trial(*feeds)

    def _in_layout_of(self, spec: ArraySpec, array: Array, input: _Input) -> Array:
        if spec is input.drawn:
            return array
        if input.image and spec.dtype:
            return self._preprocessing.apply(array, spec).astype(spec.dtype.numpy, copy=False)
        return converted(array, input.drawn, spec)

    def _time_axes(self) -> dict[_Input, object]:
        """The key of the time axis, for each input that has one."""
        named = {each: axes[1][0] for each, axes in self._keys.items() if len(axes) > 1}
        times = {key for each, key in named.items() if each.timed}
        return {each: key for each, key in named.items() if each.timed or (key in times and not isinstance(key, int))}

    def _shapes(self, recipe: Recipe, spread: Spread, batch: int) -> dict[_Input, list[int]]:
        sizes: dict[object, int] = {}
        for keys in (keys for axes in self._keys.values() for keys in axes):
            if fixed := [key for key in keys if isinstance(key, int)]:
                sizes |= dict.fromkeys(keys, fixed[0]) | {fixed[0]: fixed[0]}
        times = set(self._time_axes().values())
        shapes: dict[_Input, list[int]] = {each: [] for each in self._inputs}
        for each, axes in self._keys.items():
            for axis, keys in enumerate(axes):
                if known := [key if isinstance(key, int) else sizes[key] for key in keys if key in sizes]:
                    size = known[0]
                elif axis == 0:
                    size = batch
                elif each.image:
                    size = round(each.image[axis - 1] * spread.zoom[axis - 1])
                elif example := each.example_shape:
                    size = example[axis] + recipe.beyond_example * axis
                else:
                    size = self._free_size(recipe, axis, keys[0] in times, sum(not isinstance(k, int) for k in sizes))
                sizes |= {key: size for key in keys if not isinstance(key, int)}
                shapes[each].append(size)
        return shapes

    def _free_size(self, recipe: Recipe, axis: int, is_time: bool, earlier_sizes: int) -> int:
        size = max(recipe.steps if is_time else recipe.free_size, recipe.least_steps * (is_time or axis == 1))
        if is_time and (chunk := self._pair.chunk_size):
            return chunk * max(CHUNKS, -(-recipe.least_steps // chunk))
        return size if recipe.tied else size + earlier_sizes % 5  # Unequal sizes show a transposition.


def _as_input(lengths: Array, spec: ArraySpec) -> Array:
    return lengths.reshape(-1, *[1] * (len(spec.dims) - 1)).astype((spec.dtype or DType.INT64).numpy)


def _unequal_lengths(generator: np.random.Generator, batch: int, width: int) -> Array:
    shortest = min(max(width // 2, CHUNKS), width)
    lengths = generator.integers(shortest, max(width, shortest + 1), batch)
    lengths[generator.integers(batch)] = width
    return lengths


def _draw(generator: np.random.Generator, meaning: Meaning, shape: list[int], spread: Spread, timed: bool) -> Array:
    match meaning.kind:
        case "one-hot":
            words = meaning.limit or shape[-1]
            rows = np.zeros((math.prod(shape) // words, words), bool)
            rows[np.arange(len(rows)), generator.integers(words, size=len(rows))] = True
            return rows.reshape(shape)
        case "ids":
            return np.asarray(generator.integers(meaning.limit, size=shape))
        case "lengths":
            return np.asarray(generator.integers(meaning.limit, size=shape) + 1)
        case "flags":
            flags = np.asarray(generator.random(shape) < 0.7)
            if timed:  # An empty selection is an error.
                flags[:, 0] = True
            return flags
        case "boxes" | "relative boxes":
            corners = generator.uniform(0.05, 0.45, (math.prod(shape) // 4, 4))
            if meaning.kind == "boxes":  # The far corner, in place of a width and a height.
                corners[:, 2:] += 0.45
            return corners.reshape(shape) * (meaning.limit or 1)
    numbers = generator.standard_normal(shape, np.float32) * spread.deviation
    if spread.kind in ("normal", "whole"):
        return np.asarray(np.rint(numbers) if spread.kind == "whole" else numbers)
    magnitudes = np.asarray(np.abs(numbers))
    if spread.kind == "one-signed" and shape and shape[0] == spread.batch:
        magnitudes[1::2] *= -1
    return magnitudes
