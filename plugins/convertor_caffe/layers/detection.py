"""SSD's prior boxes, and its DetectionOutput."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from convertor import require
from convertor.ir import Array, DType, Value
from convertor_caffe.builder import Blob, NetBuilder, layer_rule
from convertor_caffe.schema import enum_name
from convertor_caffe.sizes import Free, product

_MOST_PRIORS = 1 << 20
_MOST_SHAPES = 256


@layer_rule("PriorBox PriorBoxClustered", "prior_box", 2)
def prior_boxes(b: NetBuilder, p: Any, features: Blob, image: Blob) -> Blob:
    """A constant `[1, 2, 4 * boxes]`: the corners of each box as fractions of the image, and their variances."""
    rows, columns = map(b.fixed, features.image_size())
    height, width = p.img_h or p.img_size, p.img_w or p.img_size
    height, width = (height, width) if height and width else map(b.fixed, image.image_size())
    step_y, step_x = p.step_h or p.step, p.step_w or p.step
    step_y, step_x = (step_y, step_x) if step_y and step_x else (height / rows, width / columns)
    halves = _box_sizes(b, p) / 2
    require(rows * columns * len(halves) <= _MOST_PRIORS, f"it has more than {_MOST_PRIORS} boxes")
    require(len(p.variance) in (0, 1, 4), "it needs one variance, or four")
    across, down = np.meshgrid((np.arange(columns) + p.offset) * step_x, (np.arange(rows) + p.offset) * step_y)
    centres = np.stack([across, down], -1)[:, :, None]
    corners = np.concatenate([centres - halves, centres + halves], -1) / [width, height, width, height]
    require(
        p.HasField("clip") or b.is_snapshot or np.array_equal(corners, corners.clip(0, 1)),
        "it does not say whether to clip its boxes, which OpenCV and early SSD do, and later SSD does not",
        "add `clip: true` or `clip: false` to its prior_box_param",
    )
    variances = np.broadcast_to(list(p.variance) or [0.1], corners.shape)
    priors = np.stack([corners.clip(0, 1) if p.clip else corners, variances]).reshape(1, 2, -1)
    return Blob(b.floats(priors), priors.shape)


def _box_sizes(b: NetBuilder, p: Any) -> Array:
    """The width and height of each box at a cell."""
    given = [*p.min_size, *p.max_size, *p.aspect_ratio, *p.width, *p.height]
    require(0 < len(given) <= _MOST_SHAPES and all(0 < size < math.inf for size in given), "its sizes are impossible")
    if p.width or p.height:
        require(len(given) == 2 * len(p.width) == 2 * len(p.height), "it needs a height for each width, and no more")
        return np.array([p.width, p.height]).T
    require(p.min_size and len(p.max_size) in (0, len(p.min_size)), "it needs a min_size for each max_size")
    if any(size % 1 for size in (*p.min_size, *p.max_size)):
        b.notes.append("prior boxes keep the fractions of their sizes, as in OpenCV; SSD's own Caffe drops them")
    ratios = [1.0]
    for ratio in p.aspect_ratio:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if p.flip else [ratio]
    sizes = []
    for index, side in enumerate(p.min_size):
        sizes.append((side, side))
        sizes += [(math.sqrt(side * larger),) * 2 for larger in p.max_size[index : index + 1]]
        sizes += [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios[1:]]
    return np.array(sizes)


@layer_rule("DetectionOutput", "detection_output", (3, 4))
def detections(b: NetBuilder, p: Any, offsets: Blob, scores: Blob, priors: Blob, image: Blob | None = None) -> Blob:
    """`[1, 1, N, 7]`: image, label, score and corners, by image and then by falling score."""
    nms, classes = p.nms_param, p.num_classes
    require(nms.eta == 1, "its eta makes the suppression adaptive, which ONNX's is not")
    require(p.normalized_bbox, "its boxes are in pixels")
    require(0 <= nms.nms_threshold <= 1 and nms.top_k and p.keep_top_k, "its nms_threshold or its top_k is impossible")
    require(image is None or image.rank == 4, "its fourth bottom is not the image")
    require(priors.rank >= 3 and priors.shape[1] == 2 and 0 < classes < 2**16, "its priors or classes are impossible")
    count, per_prior = b.fixed(product(priors.shape[2:])) // 4, 1 if p.share_location else classes
    b.require_equal([product(offsets.shape[1:]), product(scores.shape[1:])], [count * per_prior * 4, count * classes])
    labels = np.array([label for label in range(classes) if label != p.background_label_id], np.int64)
    require(len(labels), "its only class is the background")
    best = min(nms.top_k, count) if nms.top_k > 0 else count
    candidates = len(labels) * best

    # Each class's best boxes: scores [batch, class, best], and boxes [batch, class * best, 4].
    by_class = b.Gather(b.Transpose(b.Reshape(scores, [0, count, classes]), perm=[0, 2, 1]), labels, axis=1)
    top, places = b.node("TopK", by_class, [best], axis=2, outputs=2)
    places = places if p.share_location else b.Add(b.Mul(places, classes), labels[:, None])
    boxes = _decoded(b, p, b.Reshape(offsets, [0, count, per_prior, 4]), b.Reshape(priors, [-1, count, 1, 4]))
    places = b.Expand(b.Reshape(places, [0, candidates, 1]), [1, 1, 4])
    boxes = b.GatherElements(b.Reshape(boxes, [0, -1, 4]), places, axis=1)

    # Each class of each image is suppressed as if it were an image of its own.
    least = [b.floats([p.confidence_threshold])] if p.HasField("confidence_threshold") else []
    (chosen,) = b.node(
        "NonMaxSuppression",
        _upright(b, p, b.Reshape(boxes, [-1, best, 4])),
        b.Reshape(top, [-1, 1, best]),
        [best],
        b.floats([nms.nms_threshold]),
        *least,
        outputs=[DType.INT64],
    )
    chosen = b.Add(b.Mul(b.Gather(chosen, 0, axis=1), best), b.Gather(chosen, 2, axis=1))
    top = b.Reshape(top, [-1])
    lowest = float(np.finfo(np.float32).min)
    survivors = b.ScatterElements(b.Expand(b.floats(lowest), b.Shape(top)), chosen, b.Gather(top, chosen))

    kept = min(p.keep_top_k, candidates) if p.keep_top_k > 0 else candidates
    ranked, order = b.node("TopK", b.Reshape(survivors, [-1, candidates]), [kept], axis=1, outputs=2)
    found = b.Reshape(b.NonZero(b.Greater(b.Reshape(ranked, [-1]), lowest)), [-1])
    images, within = b.Div(found, kept), b.Gather(b.Reshape(order, [-1]), found)
    flat = b.Add(b.Mul(images, candidates), within)
    columns = (b.Cast(images, to=DType.FLOAT32), b.Gather(b.floats(labels), b.Div(within, best)), b.Gather(top, flat))
    rows = b.Concat(*(b.Unsqueeze(each, [1]) for each in columns), b.Gather(b.Reshape(boxes, [-1, 4]), flat), axis=1)
    return Blob(b.Unsqueeze(rows, [0, 1]), (1, 1, Free(frozenset(), np.ones(1)), 7))


def _decoded(b: NetBuilder, p: Any, offsets: Value, priors: Value) -> Value:
    """The corners of each box, from its offsets to its prior."""
    corners, coding = b.Gather(priors, 0), enum_name(p, "code_type")
    offsets = offsets if p.variance_encoded_in_target else b.Mul(offsets, b.Gather(priors, 1))
    if coding == "CORNER":
        boxes = b.Add(corners, offsets)
    else:
        low, high = _halves(b, corners)
        sizes = b.Sub(high, low)
        if coding == "CORNER_SIZE":
            boxes = b.Add(corners, b.Mul(offsets, b.Concat(sizes, sizes, axis=-1)))
        else:
            shift, growth = _halves(b, offsets)
            centres = b.Add(b.Mul(shift, sizes), b.Mul(b.Add(low, high), 0.5))
            reach = b.Mul(b.Mul(b.Exp(growth), sizes), 0.5)
            boxes = b.Concat(b.Sub(centres, reach), b.Add(centres, reach), axis=-1)
    return b.Clip(boxes, 0, 1) if p.clip else boxes


def _upright(b: NetBuilder, p: Any, boxes: Value) -> Value:
    """A box whose corners have crossed overlaps nothing in Caffe, whereas ONNX would swap them."""
    if enum_name(p, "code_type") == "CENTER_SIZE":
        return boxes
    low, high = _halves(b, boxes)
    return b.Concat(low, b.Max(low, high), axis=-1)


def _halves(b: NetBuilder, boxes: Value) -> list[Value]:
    return b.node("Split", boxes, [2, 2], axis=-1, outputs=2)
