"""The fused transformer operators of opset 23."""

from __future__ import annotations

import math

from convertor.core.errors import require
from convertor.ir import DType
from convertor.translate.to_cntk.broadcast import aligned
from convertor.translate.to_cntk.operand import Operand
from convertor.translate.to_cntk.rules.activations import scaled
from convertor.translate.to_cntk.rules.indexing import counting, gather
from convertor.translate.to_cntk.rules.products import matmul
from convertor.translate.to_cntk.rules.rearranging import joined, move_axis, sliced
from convertor.translate.to_cntk.rules.reductions import reduced, softmax_over
from convertor.translate.to_cntk.rules.shapes import expanded
from convertor.translate.to_cntk.translator import RULES, Translator


def _split_heads(b: Translator, x: Operand, heads: int) -> Operand:
    """`[batch, heads, time, size]`, which it may be already."""
    if x.rank == 4:
        return x
    require(x.rank == 3 and heads > 0 and x.shape[2] % heads == 0, "its heads do not fit its input")
    return move_axis(b, x.regrouped(2, 3, [heads, x.shape[2] // heads]), 2, 1)


def _merge_heads(b: Translator, x: Operand, rank: int) -> Operand:
    return x if rank == 4 else move_axis(b, x, 1, 2).regrouped(2, 4, [x.shape[1] * x.shape[3]])


def _shared_by(b: Translator, x: Operand, heads: int) -> Operand:
    """Keys or values of which each serves a group of query heads."""
    require(heads % x.shape[1] == 0, "its heads do not fit each other")
    return expanded(b, x.unsqueezed(2), [heads // x.shape[1], 1, 1]).regrouped(1, 3, [heads])


@RULES.on("Attention", doc="no cache of past keys and values; only the first output")
def attention(
    b: Translator,
    query: Operand,
    key: Operand,
    value: Operand,
    mask: Operand | None = None,
    *cache: Operand | None,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
) -> Operand:
    require(not any(cache), "its cache of past keys and values is not translated")
    queries = _split_heads(b, query, q_num_heads)
    keys, values = (_shared_by(b, _split_heads(b, x, kv_num_heads), queries.shape[1]) for x in (key, value))
    queries = scaled(b, queries, queries.shape[3] ** -0.5 if scale is None else scale)
    scores = matmul(b, queries, move_axis(b, keys, 2, 3))
    if softcap:
        scores = scaled(b, b.apply("Tanh", scaled(b, scores, 1 / softcap)), softcap)
    if is_causal:
        _, rows, columns = aligned(b, [scores, counting(b, scores, 2), counting(b, scores, 3)])[0]
        scores = b.where(b.apply("GreaterEqual", rows, columns), scores, -math.inf)
    if mask:
        fits = mask.dynamic_on(mask.rank - 1) or mask.shape[-1] == scores.shape[-1]
        require(fits, "its mask is shorter than its keys")
        scores = b.where(mask, scores, -math.inf) if mask.dtype is DType.BOOL else scores + mask
    weights = softmax_over(b, "Softmax", scores, 3)
    if mask:  # A query that may see no key gives zeros.
        weights = b.where(b.apply("Equal", reduced(b, "Max", scores, [3]), -math.inf), 0.0, weights)
    return _merge_heads(b, matmul(b, weights, values), query.rank)


@RULES.on("RotaryEmbedding")
def rotary_embedding(
    b: Translator,
    x: Operand,
    cosines: Operand,
    sines: Operand,
    positions: Operand | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Operand:
    heads = _split_heads(b, x, num_heads)
    size = heads.shape[heads.fixed_axis(3)]
    half = (rotary_embedding_dim or size) // 2
    cos, sin = ((gather(b, each, positions) if positions else each).unsqueezed(1) for each in (cosines, sines))
    parts = (range(0, 2 * half, 2), range(1, 2 * half, 2)) if interleaved else (range(half), range(half, 2 * half))
    first, second = (sliced(b, heads, {3: part}) for part in parts)
    real = first * cos - second * sin
    imaginary = first * sin + second * cos
    axis = 4 if interleaved else 3
    rotated = joined(b, [real.unsqueezed(axis), imaginary.unsqueezed(axis)], axis).regrouped(3, 5, [2 * half])
    rest = [sliced(b, heads, {3: range(2 * half, size)})] if 2 * half < size else []
    return _merge_heads(b, joined(b, [rotated, *rest], 3), x.rank)
