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
    """On x86 without VNNI, products of uint8 and int8 saturate. So weights are uint8, or else have only 7 bits.

    An LSTM takes only int8, and OpenCV miscomputes static layers with uint8.
    """
    from onnxruntime.quantization import QuantType, quantize_dynamic, quantize_static

    common = {"use_external_data_format": path.with_name(f"{path.name}.data").exists(), "per_channel": True}
    signed, unsigned = {"weight_type": QuantType.QInt8, "reduce_range": True}, {"weight_type": QuantType.QUInt8}
    if samples:
        reader = SimpleNamespace(get_next=partial(next, _batches(samples), None))
        # Scores that were rounded to 256 levels would tie.
        extra = {"OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"]}
        settings = {"activation_type": QuantType.QUInt8, "per_channel": per_channel, "extra_options": extra}
        quantize_static(path, path, reader, **common | signed | settings, **_choice(static))
    for is_lstm in (False, True):
        if nodes := {name: op for name, op in dynamic.items() if (op == "LSTM") == is_lstm}:
            # The quantizer first splits a Gemm into a MatMul and an Add.
            nodes |= {f"{name}_MatMul": "MatMul" for name, op in nodes.items() if op == "Gemm"}
            settings = {"extra_options": {"EnableSubgraph": True}, **(signed if is_lstm else unsigned)}
            quantize_dynamic(path, path, **common | settings, **_choice(nodes))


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
