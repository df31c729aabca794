"""Reads user-defined functions as opaque nodes. The module that one names is never imported."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from convertor.cntk import USER_DOMAIN
from convertor.ir import Node, Value
from convertor_cntk_v2.records import Record
from convertor_cntk_v2.tensors import inline_tensor
from convertor_cntk_v2.wire import Axis, StoredArray


def user_node(function: Record, inputs: list[Value], outputs: list[Value]) -> Node:
    stored = Record(function.get("user_defined_state", dict), function.owner)
    if function.get("native", bool, False):
        op_key, class_key, state_key = "op", "deserialize_method", "user_defined_state"
    else:
        op_key, class_key, state_key = "op_name", "class", "state"
    op = stored.get(op_key, str, "") or "UserFunction"
    state = _attribute(stored.get(state_key, dict, {}), function.owner)
    node = Node(op, inputs, outputs, state, name=outputs[0].name, domain=USER_DOMAIN)
    node.metadata.update({"module": stored.get("module", str, ""), "class": stored.get(class_key, str, "")})
    return node


def _attribute(stored: Any, owner: str) -> Any:
    if isinstance(stored, dict):
        return {key: _attribute(item, owner) for key, item in stored.items()}
    if isinstance(stored, list):
        return tuple(_attribute(item, owner) for item in stored)
    if isinstance(stored, StoredArray):
        return inline_tensor(stored, owner)
    return asdict(stored) if isinstance(stored, Axis) else stored
