"""Turns a file's functions and variables into a graph, with its blocks inlined."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from convertor.cntk import LEARNING_RATE, USER_DOMAIN
from convertor.ir import DEFAULT_SEQUENCE_AXIS, Alias, DType, Graph, Node, TensorType, UniqueNames, Value, upstream
from convertor_cntk_v2.primitives import BLOCK, decode_primitive
from convertor_cntk_v2.records import (
    DEFAULT_AXIS_NAME,
    FREE_SIZE,
    UNKNOWN_AXES,
    UNKNOWN_SHAPE,
    Record,
    is_sequence_axis,
)
from convertor_cntk_v2.roots import find_roots
from convertor_cntk_v2.tensors import ELEMENT_TYPES, TensorSource, inline_tensor
from convertor_cntk_v2.wire import Axis, StoredArray
from convertor_cntk_v2.wiring import CONSTANT, PARAMETER, Function, Wiring

_UNKNOWN_TYPE = 0
_DEEPEST_SCOPE = 16


def _named_scopes(wiring: Wiring) -> dict[Function, str]:
    """For each function, the names of the named blocks around it as a JSON list, outermost first."""
    if not any(function.name and function.code == BLOCK for function in wiring.functions.values()):
        return {}
    inside: dict[Function | None, list[str]] = {None: []}
    for function, parent in wiring.parents.items():
        if function.code == BLOCK:
            inside[function] = [*inside[parent], *filter(None, [function.name])][-_DEEPEST_SCOPE:]
    texts = {block: json.dumps(names) for block, names in inside.items() if names}
    return {function: texts[parent] for function, parent in wiring.parents.items() if parent in texts}


class GraphReader:
    def __init__(self, wiring: Wiring, tensors: TensorSource) -> None:
        self.wiring = wiring
        self.tensors = tensors
        self.graph = Graph(name=wiring.name)
        self.roots = find_roots(wiring)
        self.values, self.copies = _named_values(wiring, [*wiring.outputs, *self.roots.outputs])
        # Equal names mean equal sizes, so the names of sequence axes and of free sizes must all differ.
        self.symbols = UniqueNames([DEFAULT_SEQUENCE_AXIS, "batch"])
        self.sequence_axes: dict[tuple[str | Value, ...], str] = {(DEFAULT_AXIS_NAME,): DEFAULT_SEQUENCE_AXIS}
        self.declared_shapes: dict[Value, tuple[int, ...]] = {}

    def build(self) -> Graph:
        for uid, variable in self.wiring.variables.items():
            self.add_variable(uid, variable)
        self.tensors.finish()
        output_counts: dict[Function, int] = {}
        for link in self.wiring.links.values():
            if link.function and link.function.computes:
                output_counts[link.function] = max(output_counts.get(link.function, 0), link.output + 1)
        scopes = _named_scopes(self.wiring)
        for function in self.wiring.functions.values():
            if function.computes:
                node = self.graph.add(self.node(function, output_counts[function]))
                if scope := scopes.get(function):
                    node.metadata["cntk.scope"] = scope
        for uid, copy in self.copies.items():
            self.graph.add(Node("Pass", [self.value(uid)], [copy], name=copy.name))
        self.add_groups()
        return self.graph

    def value(self, uid: str) -> Value:
        return self.values[self.wiring.links[uid].source]

    def add_variable(self, uid: str, variable: Record) -> None:
        link, value, shape = self.wiring.links[uid], self.value(uid), variable.get("shape", tuple)
        has_tensor = variable.get("kind", int) in (PARAMETER, CONSTANT)
        if link.function or link.target is not None:
            if has_tensor:
                raise variable.error("its uid also stands for another value")
            if link.function and min(shape, default=1) > 0:  # A forward reference.
                self.declared_shapes[value] = shape
        elif has_tensor:
            tensor = self.tensors.take(variable.get("value", StoredArray), variable.owner)
            if tensor.shape != shape:
                if min(shape, default=1) <= 0 or math.prod(shape) != tensor.size:
                    raise variable.error(f"its shape is {list(shape)}, but its tensor's is {list(tensor.shape)}")
                tensor = tensor.reshape(shape)
            value.tensor, value.type = tensor, tensor.type
            is_trained = variable.get("kind", int) == PARAMETER and variable.get("needs_gradient", bool, True)
            if not is_trained or tensor.size == 1 or uid.startswith("Constant"):
                value.metadata[LEARNING_RATE] = "1.0" if is_trained else "0"
            self.graph.parameters.append(value)
        else:
            value.type = self.input_type(variable, value.label, shape)
            self.graph.inputs.append(value)

    def input_type(self, variable: Record, label: str, shape: tuple[int, ...]) -> TensorType:
        code = variable.get("data_type", int)
        if code != _UNKNOWN_TYPE and code not in ELEMENT_TYPES:
            raise variable.error(f"its element type, {code}, is unknown")
        if min(shape, default=0) < FREE_SIZE:
            raise variable.error(f"it cannot have the shape {list(shape)}")
        axes = variable.each("dynamic_axis", Axis)
        sequences = [axis.name for axis in axes if is_sequence_axis(axis)]
        if len(sequences) > 1:
            raise variable.error("it has more than one sequence axis")
        if any(axis.index == UNKNOWN_AXES for axis in axes):
            sequences = [DEFAULT_AXIS_NAME]
        sizes = (size if size >= 0 else self.symbols.claim(f"{label}_dim{axis}") for axis, size in enumerate(shape))
        return TensorType(
            ELEMENT_TYPES.get(code, DType.FLOAT32),
            None if shape == UNKNOWN_SHAPE else tuple(sizes),
            batch=bool(axes),
            sequence=self.sequence_axis(sequences[0]) if sequences else None,
            sparse=variable.get("is_sparse", bool, False),
        )

    def sequence_axis(self, declared: str, *origin: str | Value) -> str:
        """The graph's name for an axis. CNTK may give one name to axes of different lengths, so `origin` counts too."""
        key = (declared, *origin)
        if key not in self.sequence_axes:
            self.sequence_axes[key] = self.symbols.claim(declared or "sequence")
        return self.sequence_axes[key]

    def node(self, function: Function, output_count: int) -> Node:
        uids = [function.output_uid(index) for index in range(output_count)]
        outputs = [self.values.get(uid) or Value(function.name, uid=uid) for uid in uids]
        if function.code is None:
            return _user_node(function.record, [self.value(uid) for uid in function.inputs], outputs)
        op, attributes, metadata, operands = decode_primitive(function.code, function.attributes, function.inputs)
        inputs = [self.value(uid) for uid in operands]
        if op in ("Where", "ToSequence") and attributes["axis"] is not None:
            attributes["axis"] = self.sequence_axis(attributes["axis"], op, *inputs)
        elif op in ("PastValue", "FutureValue"):
            for value in (*outputs, *inputs[:1]):
                if value in self.declared_shapes:
                    attributes["shape"] = self.declared_shapes[value]
        node = Node(op, inputs, outputs, attributes, name=outputs[0].name)
        node.metadata |= metadata
        return node

    def add_groups(self) -> None:
        graph = self.graph
        outputs, criteria, evaluation = ([self.copies.get(uid) or self.value(uid) for uid in g] for g in self.roots)
        needed = upstream(outputs, lambda node: node.operands)
        graph.outputs = outputs
        graph.groups = {
            "features": [value for value in graph.inputs if value in needed],
            "labels": [value for value in graph.inputs if value not in needed],
            "criteria": criteria,
            "evaluation": evaluation,
            "outputs": list(outputs),
        }


def _named_values(wiring: Wiring, roots: Iterable[str]) -> tuple[dict[str, Value], dict[str, Value]]:
    """An untyped value for each source uid. The second result has an extra value for each further uid of a root.

    Blocks and aliases give one value many names and uids. This chooses the main one.
    """
    links = wiring.links
    chosen = {uid: uid for uid, link in links.items() if link.target is None and link.function is None}
    copies: dict[str, None] = {}
    for uid in sorted(roots, key=lambda uid: links[uid].distance):
        if chosen.setdefault(links[uid].source, uid) != uid:
            copies[uid] = None

    identities: dict[str, list[str]] = {}
    for uid, link in links.items():
        if uid not in copies and (link.function or link.target is None):
            identities.setdefault(link.source, []).append(uid)

    values = {
        source: _value(wiring, chosen[source] if source in chosen else _outermost_named(wiring, uids), uids)
        for source, uids in identities.items()
    }
    return values, {uid: _value(wiring, uid, [uid]) for uid in copies}


def stored_name(wiring: Wiring, uid: str) -> str:
    link = wiring.links[uid]
    if link.function:
        return link.function.output_name(link.output)
    return wiring.variables[uid].get("name", str, "") if uid in wiring.variables else ""


def _outermost_named(wiring: Wiring, uids: list[str]) -> str:
    """The outermost uid that has a name. If there is none, the first, which is the source."""
    named = [uid for uid in uids if stored_name(wiring, uid)] if len(uids) > 1 else []
    return max(named, key=lambda uid: (wiring.links[uid].height, wiring.links[uid].distance), default=uids[0])


def _value(wiring: Wiring, own: str, uids: list[str]) -> Value:
    aliases = []
    for uid in reversed(uids):
        name, function = stored_name(wiring, uid), wiring.links[uid].function
        if uid != own:
            aliases.append(Alias(name, uid))
        if function:
            aliases.append(Alias(name, function.uid))
    return Value(stored_name(wiring, own), uid=own, aliases=tuple(aliases))


def _user_node(function: Record, inputs: list[Value], outputs: list[Value]) -> Node:
    """An opaque node. The module that the function names is never imported."""
    stored = Record(function.get("user_defined_state", dict), function.owner)
    if function.get("native", bool, False):
        op_key, class_key, state_key = "op", "deserialize_method", "user_defined_state"
    else:
        op_key, class_key, state_key = "op_name", "class", "state"
    op = stored.get(op_key, str, "") or "UserFunction"
    state = plain_attribute(stored.get(state_key, dict, {}), function.owner)
    node = Node(op, inputs, outputs, state, name=outputs[0].name, domain=USER_DOMAIN)
    node.metadata.update({"module": stored.get("module", str, ""), "class": stored.get(class_key, str, "")})
    return node


def plain_attribute(stored: Any, owner: str) -> Any:
    if isinstance(stored, dict):
        return {key: plain_attribute(item, owner) for key, item in stored.items()}
    if isinstance(stored, list):
        return tuple(plain_attribute(item, owner) for item in stored)
    if isinstance(stored, StoredArray):
        return inline_tensor(stored, owner)
    return asdict(stored) if isinstance(stored, Axis) else stored
