"""Handles hand edits of a DOT file: recomputes outdated types, and warns of edits that have no effect."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from convertor import ConvertorError, Report
from convertor.ir import Model, Node, TensorType, Value, downstream, upstream
from convertor_dot.schema import Seal
from convertor_dot.statements import Statement


class Edits:
    def __init__(self, model: Model, report: Report) -> None:
        self._model = model
        self._report = report
        self._changed: dict[Statement, list[Value]] = {}
        self._retyped: dict[Node, Statement] = {}

    def add(self, part: Node | Value, statement: Statement, now: Seal) -> None:
        """Compare a node, an input or a parameter with the checksums in its `seal` attribute."""
        written = statement.seal
        values = part.results if isinstance(part, Node) else [part]
        if (now.meaning, now.types) != (written.meaning, written.types):
            self._changed[statement] = values
        if isinstance(part, Node) and now.types != written.types and any(value.type for value in values):
            self._retyped[part] = statement
        if now.label != written.label and now._replace(label=written.label) == written:
            self._report.warn(
                f"{statement.subject}: only its label was changed, which has no effect; edit op, name or attributes"
            )

    def apply(self) -> None:
        if not self._changed:
            return
        graph = self._model.graph
        needed = upstream(graph.roots())
        for statement, values in self._changed.items():
            if graph.outputs and needed.isdisjoint(values):
                self._report.warn(f"{statement.subject}: no output depends on it; add an edge, or list it in outputs")
        declared = {value for node in self._retyped for value in node.results if self._is_declared(value)}
        for node, statement in self._retyped.items():
            if declared.isdisjoint(node.results):
                self._report.warn(f"{statement.subject}: its type follows from its inputs; setting it has no effect")
        affected = downstream(value for values in self._changed.values() for value in values)
        stale = {value: value.known_type for value in affected if value.producer and value not in declared}
        for value in stale:
            value.type = None
        if self._model.dialect == "onnx":
            self._infer(stale)

    def _is_declared(self, value: Value) -> bool:
        """Whether ONNX takes the value's type from the file."""
        is_custom = value.producer is not None and bool(value.producer.domain)
        return self._model.dialect == "onnx" and (is_custom or value in self._model.graph.outputs)

    def _infer(self, stale: dict[Value, TensorType | None]) -> None:
        from convertor.onnx import infer_types

        graph = self._model.graph
        inputs, parameters = graph.inputs, graph.parameters
        # Shape inference must see a parameter without data as an input.
        graph.inputs = list(dict.fromkeys([*inputs, *(value for value in parameters if value.tensor is None)]))
        graph.parameters = [value for value in parameters if value.tensor is not None]
        with suppress(ConvertorError):  # The writer will report the same error.
            infer_types(self._model)
        graph.inputs, graph.parameters = inputs, parameters
        for value in graph.outputs:
            old, new = stale.get(value), value.known_type
            if old and old.shape and value.shape is None:
                dtype = new.dtype if new else old.dtype
                value.type = replace(old, dtype=dtype, shape=(None,) * len(old.shape))
                self._report.warn(
                    f"the shape of output {value.label!r} cannot be worked out after the edits; it is declared as "
                    f"{value.type}, unless you set its type"
                )
