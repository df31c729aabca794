"""What a Resize or an Upsample reads for each cell of its result. The arithmetic is ONNX Runtime's, in float32."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from convertor.core.errors import require
from convertor.ir import Array, Node, Value

_COORDINATE_MODES = (
    "align_corners",
    "asymmetric",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
)
# A coordinate this close to the middle between two cells counts as a tie.
_TIE = 1e-6
_ROUNDINGS = {
    "floor": ("floor", 0.0),
    "ceil": ("ceil", 0.0),
    "round_prefer_floor": ("ceil", -0.5 - _TIE),
    "round_prefer_ceil": ("floor", 0.5 + _TIE),
}


class ResizedAxis(NamedTuple):
    """An axis that changes. A size that is no `int` is free, and is whatever the caller gave for it."""

    old: Any
    new: Any
    """None if the node gives a scale for a free size. It is then `int(old * scale)`."""
    scale: np.float32 | None
    """None if the node gives the new size and a size is free. It is then `new / old`."""

    @property
    def is_fixed(self) -> bool:
        return isinstance(self.old, int) and isinstance(self.new, int)


@dataclass(frozen=True)
class Resize:
    """A Resize or an Upsample of any opset. Each axis is resampled on its own."""

    axes: Mapping[int, ResizedAxis]
    """The axes that change."""
    by_sizes: bool
    """Whether the scales are the ratios of the sizes. A scale that the node gives may differ from that."""
    mode: str
    coordinate_mode: str
    nearest_mode: str
    """Empty before opset 11. Then an axis that shrinks rounds up, and any other down."""
    cubic_coeff_a: float
    antialias: bool
    exclude_outside: bool

    @classmethod
    def of(
        cls, node: Node, entries: Callable[[Value], Sequence[Any] | Array | None], shape: Sequence[Any] | None = None
    ) -> Resize:
        """`entries` gives the numbers in the node's scales or sizes, or None if they are computed at run time.

        A free size in `shape` or among the sizes may be any object; equal objects but None are equal sizes.
        """
        given, is_early = node.attributes, len(node.inputs) <= 2
        shape = node.operands[0].shape if shape is None else shape
        require(shape is not None, "the rank of its input is unknown")
        assert shape is not None
        mode = given.get("mode", "nearest").removeprefix("bi")
        coordinates = "asymmetric" if is_early else given.get("coordinate_transformation_mode", "half_pixel")
        rounding = "" if is_early else given.get("nearest_mode", "round_prefer_floor")
        require(mode in ("nearest", "linear", "cubic"), f"its mode cannot be {mode!r}")
        require(coordinates in _COORDINATE_MODES, f"its coordinate mode {coordinates!r} is not supported")
        require(is_early or mode != "nearest" or rounding in _ROUNDINGS, f"its nearest_mode cannot be {rounding!r}")

        sizes = node.input(3)
        by_sizes = sizes is not None and sizes.shape != (0,)
        source = sizes if by_sizes else node.input(1 if is_early else 2)
        numbers = entries(source) if source else given.get("scales", ())
        require(numbers is not None, f"its {'sizes' if by_sizes else 'scales'} are computed at run time")
        assert numbers is not None
        chosen = given.get("axes") or range(len(shape))
        fits = len(numbers) == len(chosen) and all(-len(shape) <= axis < len(shape) for axis in chosen)
        require(fits, "it has no scale or size for each axis")
        build = _sized if by_sizes else _scaled
        axes = {axis % len(shape): build(shape[axis], number) for axis, number in zip(chosen, numbers, strict=True)}
        policy = given.get("keep_aspect_ratio_policy", "stretch") if by_sizes else "stretch"
        if policy != "stretch":
            axes = _with_one_scale(axes, policy)
        changed = {axis: each for axis, each in sorted(axes.items()) if each.scale != 1}
        require(all(each.new > 0 for each in changed.values() if each.is_fixed), "its result has no elements")
        if all(each.is_fixed and each.new == each.old for each in changed.values()):
            changed = {}  # ONNX Runtime copies an input that keeps its shape, whatever the scales.
        flags = (bool(given.get(name)) for name in ("antialias", "exclude_outside"))
        cubic = given.get("cubic_coeff_a", -0.75)
        return cls(changed, by_sizes and policy == "stretch", mode, coordinates, rounding, cubic, *flags)

    def coordinate(self, cell: Any, old: Any, new: Any, scale: Any, maximum: Callable[[Any, int], Any] = max) -> Any:
        """Where a cell of the result lies in the input. The arguments may be expressions with `+ - * /`."""
        match self.coordinate_mode:
            case "asymmetric":
                return cell / scale
            case "align_corners":
                return cell * (old - 1) / maximum(new - 1, 1)
            case "tf_half_pixel_for_nn":
                return (cell + 0.5) / scale
            case "half_pixel_symmetric":
                return old / 2 * (1 - new / (scale * old)) + (cell + 0.5) / scale - 0.5
            case "pytorch_half_pixel":  # The last factor is 1, or 0 for a lone cell.
                return ((cell + 0.5) / scale - 0.5) * ((new - 1) / maximum(new - 1, 1))
        return (cell + 0.5) / scale - 0.5

    def coordinates(self, axis: int) -> Array:
        """Where each cell of the result lies in the input, on an axis of fixed sizes."""
        require(self.axes[axis].is_fixed, "it resizes an axis whose size is not fixed", "fix the size with --dim")
        old, new, scale = self.axes[axis]
        # ONNX Runtime computes this one mode partly in float64.
        cells = np.arange(new, dtype=np.float64 if self.coordinate_mode == "half_pixel_symmetric" else np.float32)
        return np.asarray(self.coordinate(cells, old, new, scale), np.float32)

    def rounding(self, axis: int) -> tuple[str, float]:
        """How a coordinate becomes the nearest cell: add the number in float64, then take "floor" or "ceil"."""
        return _ROUNDINGS[self.nearest_mode or ("ceil" if (self.axes[axis].scale or 1) < 1 else "floor")]

    def nearest(self, axis: int) -> Array:
        """The index of the input cell that each cell of the result copies."""
        function, shift = self.rounding(axis)
        cells = getattr(np, function)(self.coordinates(axis).astype(np.float64) + shift)
        return np.asarray(cells.clip(0, self.axes[axis].old - 1), np.int64)

    def reach(self, axis: int) -> int:
        """How many input cells on each side of a coordinate the interpolation reads."""
        return math.ceil((1 if self.mode == "linear" else 2) * self._stretch(axis))

    def taps(self, axis: int) -> tuple[Array, Array]:
        """The input cells that each cell of the result interpolates, and their weights, both `[2 * reach, new]`."""
        places, size, a = self.coordinates(axis).astype(np.float64), self.axes[axis].old, self.cubic_coeff_a
        reach, stretch = self.reach(axis), self._stretch(axis)
        cells = np.floor(places).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
        d = abs(cells - places) / stretch
        if self.mode == "linear":
            weights = np.maximum(1 - d, 0)
        else:
            weights = np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4) * (d < 2))
        if self.exclude_outside and (self.mode == "cubic" or stretch > 1):  # Otherwise the edge is repeated.
            weights = weights * ((cells >= 0) & (cells < size))
        return cells.clip(0, size - 1), weights / weights.sum(0)

    def _stretch(self, axis: int) -> float:
        return max(1 / float(self.axes[axis].scale or 1), 1) if self.antialias else 1


def _scaled(old: Any, number: Any) -> ResizedAxis:
    scale = np.float32(number)
    require(0 < scale < math.inf, "its scales are not valid")
    return ResizedAxis(old, int(scale * np.float32(old)) if isinstance(old, int) else None, scale)


def _sized(old: Any, new: Any) -> ResizedAxis:
    new = int(new) if isinstance(new, np.integer) else new
    if new is not None and new == old:
        return ResizedAxis(old, new, np.float32(1))
    is_fixed = isinstance(old, int) and isinstance(new, int) and old > 0
    return ResizedAxis(old, new, np.float32(new) / np.float32(old) if is_fixed else None)


def _with_one_scale(axes: Mapping[int, ResizedAxis], policy: str) -> dict[int, ResizedAxis]:
    require(policy in ("not_larger", "not_smaller"), f"its keep_aspect_ratio_policy cannot be {policy!r}")
    scales = [each.scale for each in axes.values() if each.is_fixed and each.scale is not None]
    require(len(scales) == len(axes), "it keeps the aspect ratio of free sizes", "fix the sizes with --dim")
    scale = min(scales) if policy == "not_larger" else max(scales)
    return {axis: ResizedAxis(old, int(scale * np.float32(old) + 0.5), scale) for axis, (old, _, _) in axes.items()}
