"""Training settings: fields of a record in the file, and metadata in the model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from convertor.cntk import training_setting
from convertor.ir import Node, Value

LEARNING_RATE = "cntk.learning_rate"
_NODE_SETTINGS = {"time constant": "cntk.time_constant", "blend constant": "cntk.blend_constant"}


def settings_metadata(value: Value, extras: Mapping[str, Any], version: int) -> dict[str, str]:
    """The metadata for the node or parameter of a record that has these fields."""
    if value.tensor is None:
        # Before version 6, the field held an averaging factor and not a time constant.
        has_settings = "blend constant" in extras
        settings = {key: repr(extras[field]) for field, key in _NODE_SETTINGS.items()} if has_settings else {}
        if "time constant" in extras and version < 19:
            # Before version 13 it counted minibatches, each of which CNTK takes for 16 samples.
            settings["cntk.sample_count"] = str(extras.get("count", 1) * (16 if version < 13 else 1))
        return settings
    rate = float(extras.get("learning rate", extras.get("trainable", True)))
    is_default = rate == 1 and value.tensor.shape.count(1) < len(value.tensor.shape)
    return {} if is_default and not value.uid.startswith("Constant") else {LEARNING_RATE: repr(rate) if rate else "0"}


def with_settings(owner: Node | Value, extras: Mapping[str, Any]) -> Mapping[str, Any]:
    """The record's fields, updated from the metadata of its node or parameter."""
    if isinstance(owner, Node):
        given = {field: key for field, key in _NODE_SETTINGS.items() if key in owner.metadata}
        return {**extras, **{field: training_setting(owner, key, 0) for field, key in given.items()}}
    if LEARNING_RATE not in owner.metadata:
        return extras
    rate = training_setting(owner, LEARNING_RATE, 1)
    return extras if rate == extras.get("learning rate") else {**extras, "learning rate": rate, "trainable": rate != 0}
