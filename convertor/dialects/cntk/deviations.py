"""The nodes for which convertor deliberately differs from CNTK 2.7's CPU code, mostly because that code has a bug."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from convertor.dialects.cntk.binding import declaration_of, operator_of
from convertor.dialects.cntk.operators.convolution import Convolution
from convertor.dialects.cntk.operators.pooling import MaxUnpooling, Pooling
from convertor.dialects.cntk.operators.products import QuantizedTimes, Times
from convertor.dialects.cntk.operators.windows import Slide
from convertor.ir import Graph


def deviations(graph: Graph) -> Iterator[str]:
    """A warning for each such node of a typed graph."""
    for node in graph.nodes:
        reason_for = _REASONS.get(declaration_of(node))
        if reason_for and node.output.type and (reason := reason_for(operator_of(node))):
            yield f"{node.op} (node {node.label!r}): results may differ from CNTK's. {reason}"


def _of_product(op: Times) -> str | None:
    weights, x = op.input_types
    is_dense_column = weights.batch and weights.dims[1:] == (1,) and not (weights.sparse or x.sparse)
    if is_dense_column and len(x.dims) == op.output_rank == 1 and x.dims != (1,):
        return (
            "For a vector times a column that varies by sample, CNTK multiplies their sums unless the batch has only "
            "one sample; convertor always takes their dot product"
        )
    return None


def _of_convolution(op: Convolution) -> str | None:
    kernel, x = (each.dims for each in op.input_types)
    geometry = op.geometry(kernel, x)
    if len(x) == len(op.auto_pad) == 2 and op.auto_pad[0] and min(geometry.kernel_shape[:2]) > 1:
        return _misreads("a 1-D convolution auto-pads its channels")
    if geometry.groups > 1 and any(slide.auto_pad and slide.window % 2 == 0 for slide in geometry.slides):
        return _misreads("a grouped convolution auto-pads a kernel of even size")
    return None


def _of_pooling(op: Pooling | MaxUnpooling) -> str | None:
    x = op.input_types[-1]
    slides = op.slides(x.dims)
    if not x.batch:
        return _misreads("the pooled value has no batch axis")
    if len(slides) > 1 and any(map(_last_centre_may_be_outside, slides)):
        return _misreads("rounding the size up puts the centre of the last window outside the input")
    return None


def _last_centre_may_be_outside(slide: Slide) -> bool:
    if not slide.ceil:
        return False
    size = slide.size
    if not isinstance(size, int):  # The worst size leaves a single cell for the last window.
        size = slide.extent + slide.stride * (slide.total_padding + 1) - slide.total_padding
    slide = slide._replace(size=size)
    positions = slide.positions
    assert isinstance(positions, int)
    return (positions - 1) * slide.stride - slide.fixed_pads[0] + (slide.window - 1) // 2 >= size


def _misreads(when: str) -> str:
    return f"CNTK's CPU code can read the wrong cells when {when}; convertor reads the cells of the window"


_REASONS: dict[type | None, Callable[[Any], str | None]] = {
    Convolution: _of_convolution,
    Pooling: _of_pooling,
    MaxUnpooling: _of_pooling,
    Times: _of_product,
    QuantizedTimes: lambda op: "CNTK rounds the operands to 16-bit integers, and convertor does not",
}
