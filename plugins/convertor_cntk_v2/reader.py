"""A CNTK v2 file → a model in the `cntk` dialect."""

from __future__ import annotations

from pathlib import Path

from convertor import ConvertorError, NotAModelError, Source
from convertor.ir import Model
from convertor_cntk_v2.building import GraphBuilder
from convertor_cntk_v2.records import Record
from convertor_cntk_v2.tensors import TensorSource
from convertor_cntk_v2.wire import decode
from convertor_cntk_v2.wiring import Wiring

NEWEST_VERSION = 3
_GRAPH_KEYS = {"type", "version", "root", "inputs", "primitive_functions"}


def read(source: Source) -> Model:
    entries, trailer = decode(source.data, source.report)
    if "Learners" in entries:
        raise _trainer_state(source.path)
    if _GRAPH_KEYS.isdisjoint(entries):
        raise ConvertorError("it holds a CNTK dictionary, but no model")
    if missing := _GRAPH_KEYS - entries.keys():
        raise ConvertorError(
            f"byte {len(source.data)}: the model ends without {min(missing)!r}; is the file truncated?"
        )
    stored = Record(entries, "the model")
    if (kind := stored.get("type", str)) != "CompositeFunction":
        raise ConvertorError(f"it holds a CNTK {kind!r}, not a model")
    if (version := stored.get("version", int)) > NEWEST_VERSION:
        raise ConvertorError(f"its version, {version}, is newer than CNTK 2.7's, which is {NEWEST_VERSION}")
    graph = GraphBuilder(Wiring(stored), TensorSource(trailer)).build()
    graph.name = stored.get("name", str, "")
    return Model(graph, "cntk", format_version=str(version))


def _trainer_state(path: Path) -> ConvertorError:
    message = "this is trainer state; the model is the file beside it"
    if path.suffix.lower() != ".ckp":
        return NotAModelError(message, "CNTK saves trainer state as MODEL.ckp, and the model as MODEL")
    model = path.with_suffix("")
    return NotAModelError(message, f"use {model}" if model.exists() else f"that would be {model}, which is missing")
