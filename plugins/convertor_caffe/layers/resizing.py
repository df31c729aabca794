"""The layers with which forks scale images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from convertor import ConvertorError, require
from convertor.ir import DType, Tensor
from convertor_caffe.builder import Blob, NetBuilder, layer_rule
from convertor_caffe.sizes import Size, examples_of, shape_text


@layer_rule("Interp", "interp", (1, 2))
def interpolate(b: NetBuilder, p: Any, x: Blob, like: Blob | None = None) -> Blob:
    """Bilinear, with the corners aligned. Its padding is negative, and crops."""
    require(p.pad_beg <= 0 and p.pad_end <= 0, "its pad_beg and pad_end cannot be positive")
    sizes = x.image_size()
    if p.pad_beg or p.pad_end:
        ends = [b.fixed(size) + p.pad_end for size in sizes]
        sizes = tuple(end + p.pad_beg for end in ends)
        b.input_sizes.require_positive(sizes, "its padding leaves nothing")
        x = Blob(b.Slice(x, [-p.pad_beg] * 2, ends, [2, 3]), (*x.shape[:2], *sizes))
    given = [name for name in ("height", "width", "shrink_factor", "zoom_factor") if p.HasField(name)]
    require(all(getattr(p, name) > 0 for name in given), "its sizes and factors must be positive")
    wanted: Sequence[Size]
    if like:
        require(not given, "it has both a second bottom and a size")
        wanted, parts = like.image_size(), [b.size_of(like, 2), b.size_of(like, 3)]
    else:
        wanted = _interpolated_size(b, p, given, sizes)
        parts = [[*map(b.fixed, wanted)]]
    target = b.sizes(b.size_of(x, 0), b.size_of(x, 1), *parts)
    y = b.Resize(x, None, None, target, mode="linear", coordinate_transformation_mode="align_corners")
    return Blob(y, (*x.shape[:2], *wanted))


def _interpolated_size(b: NetBuilder, p: Any, given: list[str], sizes: Sequence[Size]) -> list[int]:
    if given == ["height", "width"]:
        return [p.height, p.width]
    require(given and not {"height", "width"} & set(given), "it needs either a height and a width, or factors")
    shrunk = [(b.fixed(size) - 1) // (p.shrink_factor or 1) + 1 for size in sizes]
    between = [(size - 1) * (p.zoom_factor or 1) + 1 for size in shrunk]
    if given != ["zoom_factor"] or p.zoom_factor == 1:
        return between
    # DeepLab and PSPNet zoom the gaps between cells; Intel's fork and OpenCV zoom the cells.
    readings = [between, [size * p.zoom_factor for size in shrunk]]
    known = [[examples_of(size).tolist() for size in blob.shape[2:]] for blob in b.earlier if blob.rank == 4]
    if len(fitting := [each for each in readings if [[size] for size in each] in known]) == 1:
        return fitting[0]
    raise ConvertorError(
        f"its zoom_factor gives {shape_text(readings[0])} in some forks, and {shape_text(readings[1])} in others",
        "write the height and width into the prototxt, in place of zoom_factor",
    )


@layer_rule("Upsample", "upsample", (1, 2))
def upsample(b: NetBuilder, p: Any, x: Blob, mask: Blob | None = None) -> Blob:
    """The forks for YOLO repeat each cell. SegNet's has the mask of a pooling, and puts each cell where that says."""
    height, width = x.image_size()
    given = {field.name for field, _ in p.ListFields()}
    scale = p.scale if "scale" in given or mask is None else 2
    require(1 <= scale < 2**16 and scale == int(scale), "its scale must be a whole number from 1 up")
    if mask is None:
        require(given == {"scale"}, "without a mask, it can only have a scale")
        factors = b.floats([1, 1, scale, scale])
        y = b.Resize(
            x, None, factors, mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor"
        )
        return Blob(y, (*x.shape[:2], height * int(scale), width * int(scale)))
    b.require_equal(x.shape, mask.shape)
    height, width = b.fixed(height), b.fixed(width)
    rows = p.upsample_h or height * (p.scale_h or int(scale)) - p.pad_out_h
    columns = p.upsample_w or width * (p.scale_w or int(scale)) - p.pad_out_w
    require(rows * columns < 2**31, "its result is too large")
    flat = b.sizes(b.size_of(x, 0), b.size_of(x, 1), [rows * columns])
    zeros = b.ConstantOfShape(flat, value=Tensor(np.zeros(1, np.float32)))
    places = b.Cast(b.Reshape(mask, [0, 0, -1]), to=DType.INT64)
    y = b.ScatterElements(zeros, places, b.Reshape(x, [0, 0, -1]), axis=2)
    return Blob(b.Reshape(y, [0, 0, rows, columns]), (*x.shape[:2], rows, columns))
