"""Writes a model as a CNTK v2 file.

If only weights have changed since a v2 file was read, they are patched into a copy of it. Otherwise the file is
assembled from functions, of which as many as possible are the source's.
"""

from __future__ import annotations

from typing import Any

from convertor import ConvertorError, Report, Target
from convertor.cntk import has_descriptions, learning_rate
from convertor.ir import DType, Graph, Model, Node, Problem, Tensor, TensorType, Value, refusal, upstream
from convertor_cntk_v2 import encoder
from convertor_cntk_v2.assembly import Assembly, function_fields
from convertor_cntk_v2.blocks import Call, Ordering, enclosing
from convertor_cntk_v2.element_types import uses_float16, widen_float16
from convertor_cntk_v2.encoder import Size
from convertor_cntk_v2.native_forms import needs_gpu, prepare
from convertor_cntk_v2.reader import KEY, NEWEST_VERSION
from convertor_cntk_v2.records import FREE_SIZE, UNKNOWN_AXES, UNKNOWN_SHAPE, dynamic_axes
from convertor_cntk_v2.releases import (
    FIRST_STABLE,
    RELEASES,
    WITH_FREE_SIZES,
    Release,
    release_for_types,
    release_needed,
    release_that_wrote,
)
from convertor_cntk_v2.source_file import SourceFile
from convertor_cntk_v2.tensors import TYPE_CODES, stored_elements, stored_length
from convertor_cntk_v2.wire import DICTIONARY, FRAME, FRAME_MAGIC, VECTOR, Axis
from convertor_cntk_v2.wiring import CONSTANT, INPUT, PARAMETER, PLACEHOLDER

LARGEST_MESSAGE = 2**31 - 2
"""Protobuf's limit. The tensors of a larger model follow the message."""

_Variable = tuple[dict[str, Any], Tensor | None]


def write(model: Model, target: Target) -> None:
    graph, report = model.graph, target.report
    if has_descriptions(model, (node for node in graph.nodes if not node.domain)):
        report.warn("a CNTK v2 file has no place for descriptions and metadata; they were left out")
    origin = SourceFile(*graph.private[KEY]) if KEY in graph.private else None
    # A lossy conversion may be `--dtype float16`, which must not be undone.
    has_float16 = uses_float16(graph)
    if has_float16 and (target.options.cpu or not (origin or report.lossy)):
        widen_float16(graph, report)
    elif has_float16:
        report.note("CNTK runs most float16 models only on a GPU; -t cntk-v2:cpu=true writes float32")
    own = release_that_wrote(origin.wiring) if origin else None
    release = RELEASES[target.options.release] if target.options.release else own
    gpu_nodes = {node for node in graph.nodes if needs_gpu(node)}
    rewritten = gpu_nodes if target.options.cpu else set()
    is_for_older = bool(own and release and release < own)
    if origin and release and is_for_older:
        rewritten = rewritten | origin.nodes_newer_than(release, graph)
    may_patch = not (rewritten or (is_for_older and has_float16))
    if origin and may_patch and origin.has_same_graph(graph) and _write_patched(graph, origin, target):
        _note_gpu_nodes(gpu_nodes, report)
        report.target_version = model.format_version
        return
    unchanged = prepare(graph, origin, rewritten, release, report)
    _note_gpu_nodes(gpu_nodes & unchanged.keys(), report)
    assembly = Assembly(graph, origin, unchanged, report)
    root, ordering = assembly.run(_roots(graph, origin))
    needed = _release_needed(assembly, ordering, release, is_chosen=target.options.release is not None)
    if own is None or needed > own:
        report.requires = f"CNTK {needed.name} or later"
    _report_changes(assembly, ordering, report)
    version = origin.version if origin else needed.version
    top: dict[str, Any] = {"version": Size(NEWEST_VERSION), "type": "CompositeFunction", "uid": "CompositeFunction_0"}
    top |= origin.model_fields if origin else {}
    top |= {"root": root.uid, "primitive_functions": [function_fields(call, version) for call in ordering.calls]}
    if graph.name or "name" in top:
        top["name"] = graph.name
    top.pop("inputs", None)
    _write_file(encoder.dictionary(top), _variables(assembly, ordering), target)
    report.target_version = model.format_version if origin else str(NEWEST_VERSION)


def _release_needed(assembly: Assembly, ordering: Ordering, wanted: Release | None, *, is_chosen: bool) -> Release:
    """The first release that runs the new functions and all types. Refuses what the `wanted` one lacks."""
    nodes, graph = {call: node for node, call in assembly.calls.items()}, assembly.graph
    input_types = {value.dtype for value in graph.inputs}
    needs: list[tuple[Node, Release]] = []
    for call in ordering.calls:
        node = nodes.get(call) or Node("Pass", name=call.name or call.uid)
        releases = [release_for_types(node, input_types)]
        if call.code is not None and isinstance(attributes := call.fields["attributes"], dict):  # It is new.
            releases.append(release_needed(call.code, attributes))
        if assembly.origin is None:
            has_free_sizes = any(value.fixed_shape is None for value in node.operands)
            releases.append(WITH_FREE_SIZES if has_free_sizes else FIRST_STABLE)
        needs.append((node, max(releases)))
    needed = max(release for _, release in needs)
    if wanted and needed > wanted:
        problems = [
            Problem(node, ConvertorError(f"it needs CNTK {each.name}")) for node, each in needs if each > wanted
        ]
        failing = f"cannot be written for CNTK {wanted.name}{'' if is_chosen else ', the release of the source'}"
        raise refusal(problems, failing, f"-t cntk-v2:release={max(needed, FIRST_STABLE).name} allows that")
    return needed


def _write_patched(graph: Graph, origin: SourceFile, target: Target) -> bool:
    """Copy the source, with the graph's tensors in place of its own. False if they would not fit."""
    tensors = {value.uid: value.tensor.to_dense() for value in graph.parameters if value.tensor}
    for old in origin.graph.parameters:
        # These two types can be stored in several ways, so equal tensors keep the stored bytes.
        if tensors[old.uid].dtype in (DType.FLOAT16, DType.INT16):
            if old.dense and old.dense.buffer() == tensors[old.uid].buffer():
                del tensors[old.uid]
            elif tensors[old.uid].dtype is DType.INT16:
                return False
    position = 0
    for uid, (start, end) in origin.element_ranges().items():
        if uid in tensors:
            target.file.write(origin.data[position:start])
            target.file.writelines(stored_elements(tensors[uid], origin.is_framed))
            position = end
            target.report.progress("writing", position, len(origin.data))
    target.file.write(origin.data[position:])
    return True


def _roots(graph: Graph, origin: SourceFile | None) -> list[Value]:
    """The file's outputs: the prediction, and the losses and metrics that a v2 source had beside it."""
    if origin is None:
        return graph.outputs
    outputs, group = graph.outputs, graph.groups.get("outputs", [])
    training = [*graph.groups.get("criteria", []), *graph.groups.get("evaluation", [])]
    if origin.has_same_roots(graph):
        by_uid = {value.uid: value for value in (*outputs, *training)}
        if by_uid.keys() >= set(origin.wiring.outputs):
            roots = [by_uid[uid] for uid in origin.wiring.outputs]
            # A checkpoint may hold only the losses. Its prediction joins them if they no longer read it.
            computed = upstream(roots)
            return roots + [value for value in outputs if value not in computed]
    stored = [value.uid for value in origin.graph.outputs]
    if group and [value.uid for value in outputs] == stored:  # Only the group was edited, if anything.
        outputs = group
    return [*outputs, *(value for value in dict.fromkeys(training) if value not in outputs)]


def _variables(assembly: Assembly, ordering: Ordering) -> list[_Variable]:
    """Inputs and parameters come in the graph's order, on which the keys of unnamed weights depend."""
    graph, origin = assembly.graph, assembly.origin
    own = {assembly.uids[value]: value for value in (*graph.inputs, *graph.parameters)}
    variables = [
        (
            _variable_fields(uid, assembly.name_of(value), value, origin),
            value.tensor.to_dense() if value.tensor else None,
        )
        for uid, value in own.items()
        if uid in ordering.variables
    ]
    placeholders = (uid for uid in ordering.variables if uid not in own)
    return variables + [(_variable_fields(uid, None, assembly.values[uid], origin), None) for uid in placeholders]


def _write_file(other_entries: bytes, variables: list[_Variable], target: Target) -> None:
    """The variables are the dictionary's last entry, and a tensor's elements are the last bytes of its variable."""
    sizes = [stored_length(tensor) if tensor else 0 for _, tensor in variables]
    head, starts = _message_parts(other_entries, variables, sizes)
    is_framed = len(head) + sum(map(len, starts)) + sum(sizes) > LARGEST_MESSAGE
    if is_framed:
        head, starts = _message_parts(other_entries, variables, [0] * len(sizes))
        head, starts = b"".join([head, *starts]), [b""] * len(starts)
        target.file.write(FRAME.pack(FRAME_MAGIC, len(head)))
    target.file.write(head)
    for done, (start, (_, tensor)) in enumerate(zip(starts, variables, strict=True)):
        target.file.write(start)
        if tensor:
            target.file.writelines(stored_elements(tensor, is_framed))
            target.report.progress("writing", done, len(variables))


def _message_parts(other_entries: bytes, variables: list[_Variable], sizes: list[int]) -> tuple[bytes, list[bytes]]:
    """The message up to its first variable, and each variable up to its `size` bytes of elements."""
    starts = []
    for (fields, tensor), size in zip(variables, sizes, strict=True):
        encoded = encoder.dictionary(fields)
        if tensor:
            encoded += encoder.entry("value", encoder.array_start(TYPE_CODES[tensor.dtype], tensor.shape, size), size)
        starts.append(encoder.field(1, encoder.typed(DICTIONARY, encoded, size), size))
    total = sum(map(len, starts)) + sum(sizes)
    return other_entries + encoder.entry("inputs", encoder.typed(VECTOR, b"", total), total), starts


def _note_gpu_nodes(nodes: set[Node], report: Report) -> None:
    if nodes:
        kinds = " and ".join(sorted({"dilated Convolution" if node.op == "Convolution" else node.op for node in nodes}))
        report.note(f"as in the source, CNTK runs its {kinds} only on a GPU; -t cntk-v2:cpu=true rewrites it for a CPU")


def _report_changes(assembly: Assembly, ordering: Ordering, report: Report) -> None:
    written = set(ordering.calls)
    opened = {block: None for call in ordering.calls for block in enclosing(call.parent) if block in assembly.opened}
    if opened:
        report.note(f"opened {_listed(list(opened), 'block')}, whose outputs no longer fit; the other blocks are kept")
    if loose := [call for call in assembly.calls.values() if call not in written]:
        report.note(f"left out {_listed(loose, 'node')}, which no output needs")
    if assembly.origin:
        inputs = {value.uid for value in assembly.graph.inputs} & ordering.variables.keys()
        old = [uid for uid in assembly.origin.wiring.variables_in_order() if uid in inputs]
        if old != (new := [uid for uid in ordering.variables if uid in inputs and uid in old]):
            labels = ", ".join(repr(assembly.values[uid].label) for uid in new)
            report.warn(f"CNTK lists a model's inputs in the order in which its nodes read them, which is now {labels}")
    parameters = assembly.graph.parameters
    if any(learning_rate(value) not in (0, 1) for value in parameters):
        report.warn("a CNTK v2 file has no learning rate multipliers; give those parameters a learner of their own")


def _listed(calls: list[Call], noun: str) -> str:
    names = ", ".join(repr(call.name or call.uid) for call in calls[:4]) + ", ..." * (len(calls) > 4)
    return f"the {noun} {names}" if len(calls) == 1 else f"{len(calls)} {noun}s ({names})"


def _variable_fields(uid: str, name: str | None, value: Value, origin: SourceFile | None) -> dict[str, Any]:
    """The stored entries that still hold, and new ones for the rest. A placeholder for `value` has the name None.

    The entry "value" of a parameter is left to the caller.
    """
    is_stored = origin is not None and uid in origin.wiring.variables
    old = origin.counterpart(uid) if origin and is_stored else None
    fields: dict[str, Any] = {"version": Size(1), "type": "Variable", "uid": uid, "needs_gradient": False}
    if origin and is_stored:
        fields |= origin.variable_fields(uid)
        fields.pop("value", None)
    if name is None:
        fields["kind"] = Size(PLACEHOLDER)
    elif value.tensor is not None:
        if not (old and old.tensor and bool(learning_rate(old)) == bool(learning_rate(value))):
            is_trained = bool(learning_rate(value))
            fields |= {"kind": Size(PARAMETER if is_trained else CONSTANT), "needs_gradient": is_trained}
    elif not old or old.tensor:
        fields |= {"kind": Size(INPUT), "needs_gradient": False}
    if name is not None and (name or "name" in fields):
        fields["name"] = name
    if not old or old.type != value.type or value.tensor is not None:
        fields |= _type_fields(value, origin)
    return fields


def _type_fields(value: Value, origin: SourceFile | None) -> dict[str, Any]:
    type = TensorType(value.tensor.dtype, value.tensor.shape) if value.tensor else value.known_type
    if type is None:
        unknown = [Axis(UNKNOWN_AXES, "UnknownAxes", True)]
        return {"data_type": Size(0), "shape": UNKNOWN_SHAPE, "dynamic_axis": unknown, "is_sparse": False}
    if type.dtype not in TYPE_CODES:
        raise ConvertorError(f"{value.label!r} is {type.dtype}, which a CNTK v2 file cannot hold")
    sizes = UNKNOWN_SHAPE if type.shape is None else type.shape
    return {
        "data_type": Size(TYPE_CODES[type.dtype]),
        "shape": tuple(size if isinstance(size, int) else FREE_SIZE for size in sizes),
        "dynamic_axis": dynamic_axes(type.batch, type.sequence, origin.axis_names if origin else {}),
        "is_sparse": type.sparse,
    }
