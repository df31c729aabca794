"""The nodes whose results in CNTK 2.7 cannot be reproduced, mostly because of a bug in its CPU code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.binding import declaration_of, operator_of
from convertor.dialects.cntk.operators.convolution import Convolution
from convertor.dialects.cntk.operators.pooling import MaxUnpooling, Pooling
from convertor.dialects.cntk.operators.products import QuantizedTimes, Times
from convertor.dialects.cntk.operators.windows import Slide
from convertor.ir import Graph, Problem, upstream

# With one bit to spare, 16-bit products err by about 3e-5 of the largest result, as a long float32 sum does.
_HARMLESS_BIT_SHIFT = 1


def deviations(graph: Graph) -> list[Problem]:
    """Those that the outputs of a typed graph need. An export or a run refuses them; a CNTK file may hold them."""
    problems, needed = [], upstream(graph.outputs)
    for node in graph.nodes:
        error_for = _ERRORS.get(declaration_of(node))
        if error_for and node.output.type and node.output in needed and (error := error_for(operator_of(node))):
            problems.append(Problem(node, error))
    return problems


def _of_product(op: Times) -> ConvertorError | None:
    weights, x = op.input_types
    is_dense_column = weights.batch and weights.dims[1:] == (1,) and not (weights.sparse or x.sparse)
    if is_dense_column and len(x.dims) == op.output_rank == 1 and x.dims != (1,):
        return ConvertorError(
            "for a vector times a column that varies by sample, CNTK gives the product of their sums in a batch, "
            "but their dot product for a single sample",
            _by_editing("the dot product", "multiply the elements and sum them"),
        )
    return None


def quantization_error(op: QuantizedTimes) -> ConvertorError | None:
    if max(op.bit_shifts) <= _HARMLESS_BIT_SHIFT:
        return None
    return ConvertorError(
        f"CNTK rounds its operands to {16 - max(op.bit_shifts)} bits, on a scale that depends on the whole batch",
        _by_editing("the exact product", "set its bit_shifts to (0, 0)"),
    )


def _of_convolution(op: Convolution) -> ConvertorError | None:
    kernel, x = (each.dims for each in op.input_types)
    geometry = op.geometry(kernel, x)
    pads_channels = op.auto_pad[0] and len(x) == max(len(op.auto_pad), len(op.window or x)) == 2
    pads_unevenly = any(slide.auto_pad and slide.window % 2 == 0 for slide in geometry.slides)
    # CNTK leaves uneven padding to its own code, and even padding to MKL, which shifts the channels.
    is_own_code = pads_unevenly and geometry.slides[0].stride == 1
    if pads_channels and not is_own_code and min(geometry.kernel_shape[:2]) > 1:
        return _misreads("a 1-D convolution auto-pads its channels", "turn off auto_pad for the first axis")
    if geometry.groups > 1 and pads_unevenly:
        return _misreads("a grouped convolution auto-pads a kernel of even size", "state lower_pad and upper_pad")
    return None


def _of_pooling(op: Pooling | MaxUnpooling) -> ConvertorError | None:
    x = op.input_types[-1]
    slides = op.slides(x.dims)
    if not x.batch:
        return _misreads("the pooled value has no batch axis", "store the pooled value")
    if len(slides) > 1 and (outside := list(filter(_last_centre_may_be_outside, slides))):
        when = "rounding the size up puts the centre of the last window outside the input"
        error = _misreads(when, "state upper_pad in place of ceil")
        if not any(isinstance(slide.size, int) for slide in outside):
            error.hint = "that happens at some sizes only; fix the size with --dim"
        return error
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


def _misreads(when: str, edit: str) -> ConvertorError:
    message = f"CNTK's CPU code reads cells outside the window when {when}"
    return ConvertorError(message, _by_editing("the cells of the window", edit))


def _by_editing(result: str, edit: str) -> str:
    return f"for {result}, write the model as a DOT file and {edit}"


_ERRORS: dict[type | None, Callable[[Any], ConvertorError | None]] = {
    Convolution: _of_convolution,
    Pooling: _of_pooling,
    MaxUnpooling: _of_pooling,
    Times: _of_product,
    QuantizedTimes: quantization_error,
}
