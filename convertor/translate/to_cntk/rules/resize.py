"""Resize and Upsample. Each axis is resampled on its own, by copying entries or by a constant matrix."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.operator import require
from convertor.ir import Array
from convertor.translate.to_cntk.limits import FIX_THE_LENGTH, require_small_constant
from convertor.translate.to_cntk.operand import Operand, known, sizes_in
from convertor.translate.to_cntk.rules.elementwise import require_float
from convertor.translate.to_cntk.rules.products import matmul
from convertor.translate.to_cntk.rules.rearranging import move_axis, picked
from convertor.translate.to_cntk.rules.shapes import expanded
from convertor.translate.to_cntk.table import translates
from convertor.translate.to_cntk.translator import Translator

# As in ONNX Runtime, a coordinate this close to the middle between two entries counts as a tie.
_TIE = 1e-6
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x.astype(np.float64) - 0.5 - _TIE),
    "round_prefer_ceil": lambda x: np.floor(x.astype(np.float64) + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


@translates("Upsample", limits="as Resize")
def upsample(b: Translator, x: Operand, scales: Operand | Sequence[float], *, mode: str = "nearest") -> Operand:
    factors = scales if isinstance(scales, Operand) else known(np.array(scales, np.float32))
    return _resize(b, x, None, factors, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="")


@translates("Resize", limits="constant scales or sizes; not along batch or time; no `tf_crop_and_resize`")
def resize(b: Translator, x: Operand, *inputs: Operand, **attributes: Any) -> Operand:
    return upsample(b, x, inputs[0], **attributes) if b.opset < 11 else _resize(b, x, *inputs, **attributes)


def _resize(
    b: Translator,
    x: Operand,
    roi: Operand | None = None,
    scales: Operand | None = None,
    sizes: Operand | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Operand:
    require(mode in ("nearest", "linear", "cubic"), f"its mode cannot be {mode!r}")
    chosen = [x.axis(axis) for axis in axes or range(x.rank)]
    targets = _targets(b, x, chosen, scales, sizes, keep_aspect_ratio_policy)
    if all(count == x.shape[axis] for axis, (count, _) in targets.items()):
        return x
    for axis, (count, scale) in targets.items():
        size = x.shape[axis]
        require(count > 0, "its result has no elements")
        require_small_constant(count)
        places = _source_coordinates(coordinate_transformation_mode, size, count, scale)
        if mode == "nearest":
            rounding = nearest_mode or ("ceil" if scale < 1 else "floor")  # The rule before opset 11.
            require(rounding in _ROUNDINGS, f"its nearest_mode cannot be {rounding!r}")
            x = _copy_entries(b, x, axis, _ROUNDINGS[rounding](places).clip(0, size - 1).astype(int))
        else:
            require_float(x)
            require(not b.bounds_of(x).masked, "it would spread the infinities in its input")
            stretch = max(1 / float(scale), 1) if antialias else 1
            weights = _weights(mode, cubic_coeff_a, places, size, stretch, bool(exclude_outside))
            x = _times_matrix(b, x, axis, weights)
    return x


def _targets(
    b: Translator, x: Operand, axes: list[int], scales: Operand | None, sizes: Operand | None, policy: str
) -> dict[int, tuple[int, np.float32]]:
    """The new size and the scale of each axis that changes. As in ONNX Runtime, the scales are float32."""
    given = sizes if sizes and sizes.size else scales
    if given is None or given.size != len(axes):
        raise ConvertorError("it has no scale or size for each axis")
    if given is scales:
        factors = {
            x.fixed_axis(n): each for n, each in zip(axes, np.float32(given.array).flat, strict=True) if each != 1
        }
        require(all(0 < each < math.inf for each in factors.values()), "its scales are not valid")
        return {axis: (int(scale * np.float32(x.shape[axis])), scale) for axis, scale in factors.items()}
    full = b.full_shape(x)
    counts = {axis: n for axis, n in zip(axes, sizes_in(given), strict=True) if n != full[axis] or policy != "stretch"}
    fixed = {x.fixed_axis(axis): n for axis, n in counts.items() if isinstance(n, int)}
    require(len(fixed) == len(counts), "it resizes to a free size", FIX_THE_LENGTH)
    factors = {axis: np.float32(count) / np.float32(x.shape[axis]) for axis, count in fixed.items()}
    if policy == "stretch":
        return {axis: (count, factors[axis]) for axis, count in fixed.items()}
    scale = min(factors.values()) if policy == "not_larger" else max(factors.values())
    return {axis: (int(scale * np.float32(x.shape[axis]) + 0.5), scale) for axis in fixed}


def _source_coordinates(mode: str, size: int, count: int, scale: np.float32) -> Array:
    steps, half = np.arange(count, dtype=np.float32), np.float32(0.5)
    centres: Array = (steps + half) / scale
    if mode == "half_pixel" or (mode == "pytorch_half_pixel" and count > 1):
        return centres - half
    if mode == "half_pixel_symmetric":
        offset = np.float32(size / 2) * (1 - np.float32(count) / (scale * np.float32(size)))
        return np.asarray(offset + (np.arange(count) + 0.5) / scale - 0.5, np.float32)
    if mode in ("align_corners", "pytorch_half_pixel"):
        return steps * np.float32(size - 1) / np.float32(max(count - 1, 1))
    require(mode in ("asymmetric", "tf_half_pixel_for_nn"), f"its coordinate mode {mode!r} is not translated")
    return steps / scale if mode == "asymmetric" else centres


def _weights(mode: str, a: float, places: Array, size: int, stretch: float, exclude_outside: bool) -> Array:
    """The `[size, len(places)]` matrix that interpolates. Beyond the ends, the edge is repeated or left out."""
    reach = math.ceil((1 if mode == "linear" else 2) * stretch)
    require_small_constant(max(size, 2 * reach) * len(places))
    taps = np.floor(places).astype(int) + np.arange(1 - reach, reach + 1)[:, None]
    d = abs(taps - places.astype(np.float64)) / stretch
    cubic = np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4) * (d < 2))
    weights = np.maximum(1 - d, 0) if mode == "linear" else cubic
    if exclude_outside and (mode == "cubic" or stretch > 1):
        weights = weights * ((taps >= 0) & (taps < size))
    matrix = np.zeros((size, len(places)))
    np.add.at(matrix, (taps.clip(0, size - 1), np.arange(len(places))), weights / weights.sum(0))
    return matrix


def _times_matrix(b: Translator, x: Operand, axis: int, matrix: Array) -> Operand:
    return move_axis(b, matmul(b, move_axis(b, x, axis, -1), known(matrix.astype(b.common_dtype(x).numpy))), -1, axis)


def _copy_entries(b: Translator, x: Operand, axis: int, indices: Array) -> Operand:
    size, count = x.shape[axis], len(indices)
    if count % size or not np.array_equal(indices, np.arange(count) // (count // size)):
        return picked(b, x, axis, indices)
    copies = expanded(b, x.unsqueezed(axis + 1), [count // size, *[1] * (x.rank - axis - 1)])
    return copies.regrouped(axis, axis + 2, [count])
