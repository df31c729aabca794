"""Chooses the layers that --quantize hands to ONNX Runtime's quantizer, and reports what became of them."""

from __future__ import annotations

import numpy as np

from convertor.core.errors import ConvertorError, listing
from convertor.core.report import Report
from convertor.dialects.onnx.functions import inline_functions
from convertor.dialects.onnx.inference import constant_of
from convertor.dialects.onnx.plain_forms import restore_plain_forms
from convertor.dialects.onnx.simplifying import drop_unused, weights_as_constants
from convertor.dialects.onnx.trained import looks_trained
from convertor.ir import DType, Graph, Model, Node, UniqueNames, Value

# The positions at which the quantizer takes each operator's weights.
_WEIGHTS = {"Conv": (1,), "ConvTranspose": (1,), "Gather": (0,), "Gemm": (1,), "LSTM": (1, 2), "MatMul": (1,)}
_STATIC = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_FEWEST_WEIGHTS = 16  # Fewer take less room than their scales and the added nodes.
_NOTABLE_SHARE = 0.03


class Quantizing:
    """`static` and `dynamic` give the operator of each chosen node, by its name. The model is made ready for them.

    Left to itself, the quantizer would also round masks, tables of indices and the like.
    """

    def __init__(self, model: Model, report: Report, *, static: bool, with_lstm: bool) -> None:
        self._report, self._graph = report, model.graph
        inline_functions(model)
        weights_as_constants(model.graph, report)
        if with_lstm and any(node.op == "LSTM" for node in self._layers()):
            restore_plain_forms(model.graph)  # An If around an LSTM would keep its weights in float32 too.
        self._bytes = _parameter_bytes(model)
        names = UniqueNames()
        for node in model.graph.all_nodes():
            node.name = node.name and names.claim(node.name)
        self.static: dict[str, str] = {}
        self.dynamic: dict[str, str] = {}
        for node in self._layers():
            node.name = node.name or names.claim(node.op)
            if static and node.op in _STATIC and node in model.graph.nodes:  # Calibration cannot see into a loop.
                self.static[node.name] = node.op
                for reader in node.output.readers if node.op == "Conv" else ():
                    if reader.op == "Relu":  # It then costs nothing, and no levels are spent on negative numbers.
                        reader.name = reader.name or names.claim(reader.op)
                        self.static[reader.name] = reader.op
            elif node.op != "ConvTranspose" and (with_lstm or node.op != "LSTM"):
                self.dynamic[node.name] = node.op
            else:
                continue
            for weights in (node.operands[position] for position in _WEIGHTS[node.op]):
                self._store(weights)
        if not (self.static or self.dynamic):
            raise self._nothing_to_quantize()
        if static and not self.static:
            report.warn("--calibrate has no effect on --quantize: this model's layers are only quantized dynamically")

    def _layers(self) -> list[Node]:
        return [
            node
            for node in self._graph.all_nodes()
            if node.op in _WEIGHTS and not node.domain
            if all(self._is_weight(node.input(position)) for position in _WEIGHTS[node.op])
        ]

    def _is_weight(self, value: Value | None) -> bool:
        if value is None or (tensor := constant_of(value, self._graph)) is None:
            return False
        is_matrix = len(tensor.shape) > 1 and tensor.size >= _FEWEST_WEIGHTS
        return is_matrix and tensor.dtype is DType.FLOAT32 and looks_trained(value, tensor)

    def _store(self, weights: Value) -> None:
        """The quantizer takes only dense initializers."""
        tensor = constant_of(weights, self._graph)
        assert tensor is not None
        if not np.isfinite(tensor.numpy()).all():
            raise ConvertorError(f"--quantize cannot round {weights.label!r}, which holds NaN or infinity")
        if weights.producer:
            weights.redirect(self._graph.add_parameter(f"{weights.label}.stored", tensor))
            drop_unused(self._graph)
        else:
            weights.tensor = tensor

    def _nothing_to_quantize(self) -> ConvertorError:
        others = {value.tensor.dtype for value in _parameters(self._graph) if value.tensor} & {
            DType.FLOAT64,
            DType.FLOAT16,
        }
        return ConvertorError(
            "--quantize finds no layer with float32 weights that ONNX Runtime's quantizer takes",
            "add --dtype float32" if others else "--dtype float16 and --svd also make a model smaller",
        )

    def finish(self, result: Model) -> None:
        report = self._report
        drop_unused(result.graph)
        report.lossy = True
        kinds = [kind for kind, nodes in (("statically", self.static), ("dynamically", self.dynamic)) if nodes]
        share = _parameter_bytes(result) / self._bytes
        report.note(f"quantized {' and '.join(kinds)} to 8 bits: the parameters take {share:.0%} of their bytes")
        if left := [
            f"{value.label!r} of {value.readers[0].op}"
            for value in _parameters(result.graph)
            if value.tensor and value.tensor.dtype.is_float and value.readers
            if value.tensor.nbytes > max(self._bytes * _NOTABLE_SHARE, 1 << 12)
        ]:
            report.note(f"not quantized: {listing(left)}")
        if "LSTM" in self.dynamic.values():
            report.note("the quantized LSTM is an operator of ONNX Runtime's own; for another runtime, add --runtime")


def _parameters(graph: Graph) -> list[Value]:
    return [value for each in graph.all_graphs() for value in each.parameters]


def _parameter_bytes(model: Model) -> int:
    constants = [node.output for node in model.graph.all_nodes() if node.op == "Constant"]
    tensors = (value.tensor or constant_of(value, model.graph) for value in (*_parameters(model.graph), *constants))
    return sum(tensor.nbytes for tensor in tensors if tensor)
