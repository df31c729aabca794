"""Indices built on `Range(batch size)`, as PyTorch exports `x[arange(batch), last]` and assignments to slices.

CNTK does not know a sample's number, but such an index never leaves its sample. So an operand holds the index for
sample 0, and `sample_strides` says how much it grows from one sample to the next: one stride, or for the coordinates
of GatherND and ScatterND one for each entry of the last axis. The operator that finally uses the index checks that
the stride is exactly one sample, and then indexes within each sample.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from convertor.core.errors import require
from convertor.dialects.onnx.operators import traits_of
from convertor.dialects.onnx.types import code_of
from convertor.ir import Node, Rule, Tensor, Value
from convertor.translate.to_cntk import sizes
from convertor.translate.to_cntk.broadcast import on_fixed_batch
from convertor.translate.to_cntk.known_values import folded
from convertor.translate.to_cntk.limits import mixes_samples, require_separate_samples
from convertor.translate.to_cntk.operand import Dynamic, Operand, known, sizes_in
from convertor.translate.to_cntk.rules.indexing import gather_nd, scatter_nd
from convertor.translate.to_cntk.rules.rearranging import move_axis, sliced
from convertor.translate.to_cntk.rules.shapes import expanded, reshaped
from convertor.translate.to_cntk.sizes import BATCH, Size
from convertor.translate.to_cntk.translator import Translator

_ON_BATCH = (Dynamic(0, BATCH),)


def counts_samples(node: Node, inputs: Sequence[Operand | None]) -> bool:
    given = [x for x in inputs if x]
    if node.op == "Range":
        return any(BATCH in sizes.lengths_of(each) for x in given if x.sizes is not None for each in sizes_in(x))
    return node.op not in ("Shape", "Size") and any(x.sample_strides for x in given)


def with_sample_indices(b: Translator, inputs: Sequence[Operand | None]) -> list[Operand | None]:
    """The node's inputs. In a model for a fixed batch, the exporter has stored `Range` as a constant."""
    if (b.batch_size or 1) == 1 or not any(x and x.batch_axis is not None for x in inputs):
        return list(inputs)
    positions = {"Add": (0, 1), "GatherND": (1,), "ScatterND": (1,), "Concat": range(len(inputs))}.get(b.node.op, ())
    return [_with_strides(b, x) if x and position in positions else x for position, x in enumerate(inputs)]


def _with_strides(b: Translator, x: Operand) -> Operand:
    if not x.is_known or x.sizes is not None or "int" not in x.dtype or x.shape[:1] != (b.batch_size,):
        return x
    steps = np.diff(x.array, axis=0).reshape(-1, x.shape[-1] if x.rank > 1 and b.node.op.endswith("ND") else 1)
    if not steps.any() or np.any(steps != steps[0]):
        return x
    return replace(known(x.array[:1]), dynamic=_ON_BATCH, sample_strides=tuple(steps[0].tolist()))


def translate_sample_indices(b: Translator, rule: Rule, given: Sequence[Operand | None]) -> Operand:
    op, inputs = b.node.op, [x for x in given if x]
    strides = [x.sample_strides for x in inputs]
    if op == "Range":
        require_separate_samples([sizes_in(x) for x in inputs] == [[0], [sizes.size(1, BATCH)], [1]])
        return replace(known(np.zeros(1, inputs[0].dtype.numpy)), dynamic=_ON_BATCH, sample_strides=(1,))
    if (
        op in ("Gather", "GatherND", "ScatterND")
        and not any(strides[::2])
        and not any(b.node.attributes.get(key) for key in ("axis", "batch_dims"))
    ):
        return _index_within_samples(b, *inputs)
    require_separate_samples(all(len(each) <= 1 for each in strides))
    own = [each[0] if each else 0 for each in strides]
    if traits_of(b.node).keeps_order or (op == "Cast" and b.node.attributes["to"] == code_of(inputs[0].dtype)):
        result: Operand = rule(b, *inputs, **b.node.attributes)
        require_separate_samples(result.dynamic == _ON_BATCH and result.shape[0] == 1)
        return result
    if op == "Expand":
        first, *rest = sizes_in(inputs[1])
        require_separate_samples(len(rest) + 1 == inputs[0].rank and first in (1, sizes.size(1, BATCH)))
        result, grown = expanded(b, _for_one_sample(inputs[0]), [1, *rest]), own[:1]
    else:
        local = [_for_one_sample(x) for x in inputs]
        grown = _strides_of_result(b, inputs, own)
        result = folded(b.node, local) or rule(b, *local, **b.node.attributes)
    require_separate_samples(all(x.rank == result.rank for x in inputs if x.sample_strides))
    require_separate_samples(result.shape[0] == 1 and result.dynamic in ((), _ON_BATCH))
    return replace(result, dynamic=_ON_BATCH, sample_strides=tuple(grown))


def _for_one_sample(x: Operand) -> Operand:
    """A constant that was only repeated for each sample becomes a constant again."""
    node = x.source.producer if isinstance(x.source, Value) else None
    tensor = node.operands[0].tensor if node and node.op == "ReconcileDynamicAxis" and not x.times else x.source
    if isinstance(tensor, Tensor):
        return replace(x, source=tensor.astype(x.dtype), dynamic=(), sample_strides=())
    return replace(x, sample_strides=())


def _strides_of_result(b: Translator, inputs: list[Operand], strides: list[Size]) -> list[Size]:
    op, first = b.node.op, inputs[0]
    if op == "Concat" and first.axis(b.node.attributes["axis"]) == first.rank - 1:
        return [stride for x, stride in zip(inputs, strides, strict=True) for _ in range(x.shape[-1])]
    if op == "Add" and (total := sizes.total(*strides)) is not None:
        return [total]
    if op == "Mul" and 0 in strides and (factor := inputs[strides.index(0)]).is_known and factor.size == 1:
        return [sizes.product(*filter(None, strides), *sizes_in(factor))]
    raise mixes_samples()


def _index_within_samples(b: Translator, table: Operand, indices: Operand, updates: Operand | None = None) -> Operand:
    """Gather, GatherND or ScatterND."""
    table = on_fixed_batch(b, table)
    batch, (rows, *rest) = b.batch_size or sizes.size(1, BATCH), b.full_shape(table)
    strides, local = indices.sample_strides, _for_one_sample(indices)
    if b.node.op == "Gather":
        require_separate_samples(strides == (sizes.quotient(rows, batch),))
        table, local = reshaped(b, table, [batch, strides[0], *rest]), local.unsqueezed(local.rank)
    else:
        depth = indices.shape[-1]
        require_separate_samples(rows == batch and depth > 1 and strides == (1, *[0] * (depth - 1)))
        require_separate_samples(not local.is_known or not local.array[..., 0].any())
        local = sliced(b, local, {local.rank - 1: range(1, depth)})
    if not local.is_known or local.sizes is not None:
        require(updates is None, "its indices are computed from the inputs")
        return gather_nd(b, table, b.computed(local), batch_dims=1)
    require_separate_samples(b.node.op != "Gather" or local.array.min() >= 0)
    # With the batch as the last axis, the constant indices apply to all samples alike.
    table, local = move_axis(b, table, 0, -1), local.squeezed(0)
    if updates is None:
        return move_axis(b, gather_nd(b, table, local), -1, 0)
    return move_axis(b, scatter_nd(b, table, local, move_axis(b, updates, 0, -1), **b.node.attributes), -1, 0)
