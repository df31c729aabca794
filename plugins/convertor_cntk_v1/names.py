"""Names for new records. Where possible they carry no uid, so that `cntk.exe` can refer to them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

from convertor import ConvertorError, Report
from convertor.ir import Graph, Node, UniqueNames, Value, upstream
from convertor_cntk_v1.codecs import stored_axis
from convertor_cntk_v1.stored import OUTSIDE_BMP, folded, split_name, stored_record, values_by_position

# A stored name is UTF-16 and ends at a NUL. CNTK splits one that contains the uid mark.
_UNWRITABLE = re.compile("[\0\ud800-\udfff]")
_UID_MARK = "__v2libuid__"


def name_interface(graph: Graph, report: Report) -> None:
    """Name inputs and outputs as the ONNX export does. Each output gets its own node, as CNTK returns only nodes."""
    seen: set[Value] = set()
    for position, value in enumerate(graph.outputs):
        if value in seen or value.producer is None:
            is_first = value.tensor is not None and value not in seen
            copy = Value(value.label if is_first else f"{value.label}_output", value.type)
            graph.outputs[position] = graph.add(Node("Pass", [value], [copy])).output
        seen.add(value)
    interface = _interface(graph)
    counts = Counter(value.name for value in interface)
    names = UniqueNames(name for name, count in counts.items() if count == 1)
    for value in interface:
        if not value.name or counts[value.name] > 1:
            value.name = names.claim(value.uid or value.name or ("output" if value.producer else "input"))
    if unwritable := [repr(value.name) for value in interface if _UNWRITABLE.search(value.name)]:
        raise ConvertorError(f"a v1 file cannot hold the name {', '.join(unwritable)}", "choose another with --rename")
    for value in interface:
        if OUTSIDE_BMP.search(value.name):
            old, value.name = value.name, names.claim(OUTSIDE_BMP.sub("_", value.name))
            report.note(f"renamed {old!r} to {value.name!r}: CNTK cannot load a v1 name with characters above U+FFFF")
            for ports in (report.inputs, report.outputs):
                ports[:] = [replace(port, name=value.name) if port.name == old else port for port in ports]


def rename_sequence_axes(graph: Graph) -> None:
    """Replace the characters that CNTK cannot load in the names of sequence axes. Call it before inferring types."""
    inputs = {value: type for value in graph.inputs if (type := value.known_type)}
    creators = [node for node in graph.nodes if node.op == "Where" and isinstance(node.attributes.get("axis"), str)]
    axes = [*(type.sequence or "" for type in inputs.values()), *(node.attributes["axis"] for node in creators)]
    names = UniqueNames(axes, fold=folded)
    new = {axis: names.claim(OUTSIDE_BMP.sub("_", axis)) for axis in dict.fromkeys(axes) if OUTSIDE_BMP.search(axis)}
    for value, type in inputs.items():
        value.type = replace(type, sequence=new.get(type.sequence, type.sequence))
    for node in creators:
        node.attributes["axis"] = new.get(node.attributes["axis"], node.attributes["axis"])


def name_values(graph: Graph, helpers: Mapping[Value, str], with_uid: Collection[Value]) -> None:
    """Give every value a name that is unique, ignoring case. `helpers` are named after the nodes that they replace.

    An input or output keeps its name. It also gets a uid if the name is ambiguous, or if it is in `with_uid`.
    """
    taken, uids = UniqueNames(["*"], fold=folded), UniqueNames(fold=folded)
    for axis in dict.fromkeys(stored_axis(value.tensor_type.sequence) for value in graph.inputs):
        if _UNWRITABLE.search(axis) or axis.startswith("*") or taken.claim(axis) != axis:
            raise ConvertorError(f"CNTK could not tell the sequence axis {axis!r} from another in a v1 file")
    interface = dict.fromkeys(_interface(graph))
    for value in interface:
        is_plain = value not in with_uid and _UID_MARK not in value.name and taken.claim(value.name) == value.name
        value.uid = "" if is_plain else uids.claim("Result" if value.producer else "Argument")
    roots = [value for group in graph.groups.values() for value in group]
    others = [value for value in dict.fromkeys([*roots, *graph.values()]) if value not in interface]
    counts = Counter(folded(value.name) for value in (*interface, *others))
    for value in sorted(others, key=lambda value: (value in helpers, not value.name)):
        kind = value.producer.op if value.producer else "Constant" if value.tensor else "Input"
        is_shared = counts[folded(value.name)] > 1 and value.name in taken
        wanted = f"{helpers[value]}.{kind}" if value in helpers else value.uid * is_shared or value.label or kind
        value.name, value.uid = taken.claim(_writable(wanted)), ""
    for node in graph.nodes:
        node.name = node.output.name


def name_new_values(graph: Graph, helpers: Mapping[Value, str]) -> None:
    """Name the values that an edit added to a file. Those that it had, and its inputs and outputs, keep their names."""
    named = {*graph.inputs, *graph.outputs, *values_by_position(graph).values()}
    taken = UniqueNames((value.name for value in named), fold=folded)
    for value in graph.values():
        kind = value.producer.op if value.producer else "Constant"
        if value not in named and not value.uid:
            value.name = taken.claim(_writable(f"{helpers[value]}.{kind}" if value in helpers else value.name or kind))
        if value.producer and not ((record := stored_record(value)) and split_name(record.name)[0] == value.name):
            value.producer.name = value.name


def _interface(graph: Graph) -> list[Value]:
    """The outputs, after the inputs that they need."""
    needed = upstream(graph.outputs)
    return [*(value for value in graph.inputs if value in needed), *graph.outputs]


def _writable(name: str) -> str:
    return OUTSIDE_BMP.sub("_", _UNWRITABLE.sub("_", name)).replace(_UID_MARK, "_")
