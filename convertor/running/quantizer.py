"""Calls ONNX Runtime's quantizer. The child process imports this."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from convertor.core.errors import ConvertorError

Nodes = dict[str, str]
"""The operator of each node, by the node's name."""


def load(path: Path) -> Callable[..., None]:
    return partial(_quantize_in_place, path)


def _quantize_in_place(path: Path, static: Nodes, dynamic: Nodes, samples: Path | None, per_channel: bool) -> None:
    """On x86 without VNNI, products of uint8 and int8 saturate. So weights are uint8, or for an LSTM have 7 bits."""
    from onnxruntime.quantization import QuantType, quantize_dynamic, quantize_static

    is_huge = path.with_name(f"{path.name}.data").exists()
    common = {"use_external_data_format": is_huge, "weight_type": QuantType.QUInt8}
    if samples:
        reader = SimpleNamespace(get_next=partial(next, _batches(samples), None))
        # Scores that were rounded to 256 levels would tie.
        extra = {"WeightSymmetric": True, "OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"]}
        settings = {"activation_type": QuantType.QUInt8, "per_channel": per_channel, "extra_options": extra}
        quantize_static(path, path, reader, **common, **_choice(static), **settings)
    for is_lstm in (False, True):
        if nodes := {name: op for name, op in dynamic.items() if (op == "LSTM") == is_lstm}:
            # The quantizer first splits a Gemm into a MatMul and an Add.
            nodes |= {f"{name}_MatMul": "MatMul" for name, op in nodes.items() if op == "Gemm"}
            settings = {"per_channel": True, "reduce_range": is_lstm, "extra_options": {"EnableSubgraph": True}}
            quantize_dynamic(path, path, **common, **_choice(nodes), **settings)


def _choice(nodes: Nodes) -> dict[str, Any]:
    return {"nodes_to_quantize": list(nodes), "op_types_to_quantize": sorted(set(nodes.values()))}


def _batches(path: Path) -> Iterator[dict[str, Any]]:
    with path.open("rb") as file:
        while file.peek(1):
            batch = pickle.load(file)
            for name, array in batch.items():
                if array.dtype.kind == "f" and not np.isfinite(array).all():
                    raise ConvertorError(f"the data of --calibrate has NaN or infinity for the input {name!r}")
            yield batch
