"""Reads a CNTK v2 file as a model in the `cntk` dialect."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from convertor import ConvertorError, NotAModelError, Source
from convertor.cntk import offer_outline
from convertor.ir import Model
from convertor_cntk_v2.outline import outline
from convertor_cntk_v2.records import Record
from convertor_cntk_v2.tensors import TensorSource
from convertor_cntk_v2.to_graph import GraphReader
from convertor_cntk_v2.wire import decode, message_range, split_dictionary
from convertor_cntk_v2.wiring import Wiring

NEWEST_VERSION = 3
KEY = "cntk-v2"
"""`graph.private[KEY]` holds the file's bytes and its `Wiring`, for the writer."""
_GRAPH_KEYS = {"type", "version", "root", "inputs", "primitive_functions"}
_MODEL_KEYS = _GRAPH_KEYS | {"uid", "name", "state"}
_SAVE_THE_MODEL = "convert the file that `save` or `save_checkpoint` wrote for the model"


def read(source: Source) -> Model:
    start, end = message_range(source.data)
    keys = list(split_dictionary(source.data, start, end))
    if "Learners" in keys:
        raise _trainer_state(source.path)
    # A truncated model has no foreign keys, and one with a damaged key still has one of these two.
    if not _MODEL_KEYS.issuperset(keys) and {"root", "primitive_functions"}.isdisjoint(keys):
        raise _other_dictionary(keys)
    entries = decode(source.data, start, end, source.report)
    stored = Record(entries, "the model")
    if (kind := stored.get("type", str, "CompositeFunction")) != "CompositeFunction":
        raise NotAModelError(f"this is a CNTK dictionary of the type {kind!r}, not a model", _SAVE_THE_MODEL)
    if missing := _GRAPH_KEYS - entries.keys():
        raise ConvertorError(
            f"byte {len(source.data)}: the model ends without {min(missing)!r}; is the file truncated?"
        )
    if (version := stored.get("version", int)) > NEWEST_VERSION:
        raise ConvertorError(f"its version, {version}, is newer than CNTK 2.7's, which is {NEWEST_VERSION}")
    wiring = Wiring(stored)
    tensors = source.data[end:] if start else None
    graph = GraphReader(wiring, TensorSource(tensors)).build()
    offer_outline(graph, partial(outline, wiring, tensors))
    graph.private[KEY] = source.data, wiring
    return Model(graph, "cntk", format_version=str(version))


def _other_dictionary(keys: list[str]) -> NotAModelError:
    if "sample_count" in keys:
        return NotAModelError("this is the saved state of a CNTK learner, not a model", _SAVE_THE_MODEL)
    shown = ", ".join(repr(key[:40]) for key in keys[:4]) + ", ..." * (len(keys) > 4)
    return NotAModelError(f"this is a CNTK dictionary with the keys {shown}, not a model", _SAVE_THE_MODEL)


def _trainer_state(path: Path) -> ConvertorError:
    message = "this is trainer state; the model is the file beside it"
    if path.suffix.lower() != ".ckp":
        return NotAModelError(message, "CNTK saves trainer state as MODEL.ckp, and the model as MODEL")
    model = path.with_suffix("")
    return NotAModelError(message, f"use {model}" if model.exists() else f"that would be {model}, which is missing")
