"""Turns a prepared graph into functions that refer to each other by uid, reusing those of its source file."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from convertor import ConvertorError, Report
from convertor.cntk import learning_rate
from convertor.ir import DType, Graph, Node, UniqueNames, Value
from convertor_cntk_v2.blocks import Call, Ordering, common_block, enclosing, resolve
from convertor_cntk_v2.encoder import Size
from convertor_cntk_v2.primitives import BLOCK, CODES, COMBINE, NO_OP, encode_attributes, in_file_order
from convertor_cntk_v2.source_file import SourceFile
from convertor_cntk_v2.wiring import SECOND_OUTPUTS, Function, Link


class Assembly:
    """Each value of the graph has a uid of its own, in `uids`. Blocks and aliases give it more; `values` has all."""

    def __init__(self, graph: Graph, origin: SourceFile | None, unchanged: dict[Node, Node], report: Report) -> None:
        self.graph, self.origin, self.unchanged, self.report = graph, origin, unchanged, report
        self.links: dict[str, Link] = origin.wiring.links if origin else {}
        self.stored: dict[str, Function] = origin.wiring.functions if origin else {}
        # CNTK names its internal nodes by these uids, and ignores the case of letters there.
        self.names = UniqueNames([*self.links, *self.stored], fold=str.lower)
        self.uids: dict[Value, str] = {}
        self.values: dict[str, Value] = {}
        self.calls: dict[Node, Call] = {}
        self.owners: dict[str, Call] = {}
        self.kept: dict[str, Call] = {}
        """The source file's functions that are written again, by uid."""
        self.visible: dict[tuple[Value, Call | None], str] = {}
        self.opened: dict[Call, None] = {}
        self.aliases: dict[Value, Value] = {}

    def run(self, roots: list[Value]) -> tuple[Call, Ordering]:
        """The root function, and all that it needs."""
        self._keep_blocks()
        for value in (*self.graph.inputs, *self.graph.parameters):
            self._add_variable(value)
        root_nodes = [value.producer for value in roots if value.producer]
        for node in dict.fromkeys([*root_nodes, *self.graph.nodes]):
            self._add_call(node)
        self._index_stored_uids()
        self._place_new_calls(root_nodes)
        for node, call in self.calls.items():
            self._connect(node, call)
        self._open_blocks_of_mixed_types()
        self._apply_names(set(roots))
        uids = [self._root_uid(value) for value in roots]
        shortcuts = self._open_blocks()
        named = {value: self._named(value, resolve(uid, shortcuts)) for value, uid in zip(roots, uids, strict=True)}
        root = self._root_call([named[value] for value in roots])
        ordering = Ordering(root, self.owners, shortcuts, {self.uids[value] for value in self.graph.parameters})
        if undefined := [uid for uid in ordering.variables if uid not in self.values]:
            raise ConvertorError(f"the source refers to {undefined[0]!r}, which is not defined there; it is damaged")
        return root, ordering

    def _new_uid(self, kind: str, wanted: str = "") -> str:
        """CNTK makes uids from a kind and a counter, so an underscore between the two keeps ours apart from those."""
        is_free = wanted and wanted not in self.names and "_Output_" not in wanted
        return self.names.claim(wanted if is_free else f"{kind}_{len(self.values)}")

    def _new_call(self, uid: str, code: int, name: str) -> Call:
        return Call(uid, code, name, {"type": "PrimitiveFunction", "op": Size(code), "attributes": {}})

    def _keep_blocks(self) -> None:
        """Take over the functions that have no node in the graph: blocks, aliases and combinations."""
        if self.origin is None:
            return
        for function, parent in self.origin.wiring.parents.items():
            if not function.computes:
                call = Call(function.uid, function.code, function.name, self.origin.function_fields(function.uid))
                call.inputs, call.arguments = function.inputs, dict(function.arguments)
                call.parent = self.kept[parent.uid] if parent else None
                self.kept[function.uid] = call

    def _add_variable(self, value: Value) -> None:
        link = self.links.get(value.uid)
        if link and link.function is None and link.target is None and value.uid not in self.values:
            uid = value.uid
        else:
            kind = "Input" if value.tensor is None else "Parameter" if learning_rate(value) else "Constant"
            uid = self._new_uid(kind, value.uid)
        self.uids[value], self.values[uid] = uid, value

    def _add_call(self, node: Node) -> None:
        link = self.links.get(node.output.uid)
        if link and node.op == "Pass" and link.source == getattr(self.links.get(node.operands[0].uid), "source", None):
            self.aliases[node.output] = node.operands[0]  # The reader made this node for a value's second uid.
            return
        source = self.links[link.source] if link else None
        function = source.function if source and source.output == node.outputs.index(node.output) else None
        if function and function.uid in self.kept:
            function = None
        if function and self.origin and node in self.unchanged:
            call = Call(function.uid, function.code, function.name, self.origin.function_fields(function.uid))
        else:
            call = self._encoded(node, function)
        if function and self.origin:
            parent = self.origin.wiring.parents.get(function)
            call.parent, self.kept[function.uid] = self.kept[parent.uid] if parent else None, call
        self.calls[node] = call
        for index, value in enumerate(node.outputs):
            self.owners[call.output(index)] = call
            if value is not None:
                self.uids[value], self.values[call.output(index)] = call.output(index), value

    def _encoded(self, node: Node, replaced: Function | None) -> Call:
        uid = replaced.uid if replaced else self._new_uid(node.op, node.output.uid.removesuffix("_Output_0"))
        try:
            if node.domain or node.op not in CODES or node.output.type is None:
                raise ConvertorError("only the function that was read can be written, and only once")
            call = self._new_call(uid, CODES[node.op], replaced.name if replaced else node.output.name or node.name)
            call.fields["attributes"] = encode_attributes(node, uid, self.origin.axis_names if self.origin else {})
        except ConvertorError as error:
            raise ConvertorError(f"{node.op} (node {node.label!r}): {error.message}", error.hint) from None
        return call

    def _index_stored_uids(self) -> None:
        """Find the stored uids that still stand for a value, and open the blocks that have lost an output."""
        blocks = {key: call for call in self.kept.values() for key in call.arguments}
        for uid, link in self.links.items():
            owner = self.kept.get(link.function.uid) if link.function else None
            if link.source not in self.values:
                if owner and owner.code == BLOCK:
                    self.opened[owner] = None
            elif owner or not link.function:
                self.values[uid] = self.values[link.source]
                self.visible.setdefault((self.values[uid], owner.parent if owner else blocks.get(uid)), uid)
                if owner:
                    self.owners[uid] = owner
        for call in self.kept.values():
            if call.code == BLOCK:
                call.root = self.kept.get(self.stored[call.uid].root)

    def _place_new_calls(self, root_nodes: list[Node]) -> None:
        """Put each new function into the innermost block that holds all of its readers.

        The cast of a block's argument stays outside, so that the block has one element type.
        """
        new = {node for node, call in self.calls.items() if call.uid not in self.kept}
        placed = {node: None for node in self.calls if node not in new} | dict.fromkeys(root_nodes)
        pending = [node for node in placed if node in self.calls]
        while pending:
            reader = pending.pop()
            for node in (value.producer for value in reader.operands if value.producer in new):
                assert node is not None
                call, block = self.calls[node], self.calls[reader].parent
                block = common_block(call.parent, block) if node in placed else block
                if node.op == "Cast" and (source := node.operands[0].producer) not in new:
                    block = common_block(self.calls[source].parent if source in self.calls else None, block)
                if node not in placed or block is not call.parent:
                    call.parent, placed[node] = block, None
                    pending.append(node)

    def _connect(self, node: Node, call: Call) -> None:
        stored = self.stored[call.uid].inputs if call.uid in self.kept else []
        for position, value in enumerate(in_file_order(call.code, node.operands)):
            value = self._unaliased(value)
            old = stored[position] if position < len(stored) else ""
            call.inputs.append(old if self.values.get(old) is value else self._reference(value, call.parent, old))

    def _open_blocks_of_mixed_types(self) -> None:
        """CNTK converts a block's constants to the type of its first other input, and can do that only from float32."""
        constants: dict[Call, set[DType | None]] = defaultdict(set)
        others: dict[Call, set[DType | None]] = defaultdict(set)
        if len({value.dtype for value in self.values.values()} - {None}) < 2:
            return
        for node, call in self.calls.items():
            for value in map(self._unaliased, node.operands):
                home = common_block(self.calls[value.producer].parent, call.parent) if value.producer else None
                for block in enclosing(call.parent):
                    if block is home:
                        break
                    is_constant = value.tensor is not None and not learning_rate(value)
                    (constants if is_constant else others)[block].add(value.dtype)
        for block, dtypes in constants.items():
            if any(others[block] - {dtype, DType.FLOAT16, None} for dtype in dtypes - {DType.FLOAT32}):
                self.opened[block] = None

    def _unaliased(self, value: Value) -> Value:
        while value in self.aliases:
            value = self.aliases[value]
        return value

    def _reference(self, value: Value, block: Call | None, replaced: str | None = None) -> str:
        """A uid under which functions in the block can read the value, in place of the stored uid `replaced`."""
        if value.tensor is not None:
            return self.uids[value]
        home = self.calls[value.producer].parent if value.producer else None
        meeting, entered = common_block(home, block), []
        while block and block is not meeting and (value, block) not in self.visible:
            entered.append(block)
            block = block.parent
        uid = self.visible.get((value, block))
        if uid is None:
            uid = self.uids[value]
            self._open(home, up_to=block)
        old_keys = set()
        while entered and replaced in self.links:
            old_keys.add(replaced)
            replaced = self.links[replaced].target
        for inner in reversed(entered):
            key = self.visible[value, inner] = self._new_uid("Placeholder")
            inner.add_argument(key, uid, before=old_keys)
            self.values[key], uid = value, key
        return uid

    def _open(self, innermost: Call | None, up_to: Call | None = None) -> None:
        for block in enclosing(innermost):
            if block is up_to:
                break
            self.opened[block] = None

    def _apply_names(self, roots: set[Value]) -> None:
        """Rename the stored functions whose values or nodes were renamed."""
        for value in self.graph.values() if self.origin else ():
            link, owner = self.links.get(value.uid), self.owners.get(value.uid)
            if not (link and link.function and owner and value.producer and self.origin):
                continue
            name, old = self.name_of(value), self.origin.counterpart(value.uid)
            if name == link.function.output_name(link.output):
                node, old_node = value.producer, old and old.producer
                if not old_node or value is not node.output or node.name in ("", name, old_node.name):
                    continue
                name = node.name
            if link.output == 0 and (owner.code != BLOCK or owner.output(1) not in self.links):
                owner.name = name
            elif value not in roots:
                self.report.warn(f"the name {name!r} was not written: a v2 function has one name for all its outputs")

    def name_of(self, value: Value) -> str:
        """A conversion names an unnamed input or output after its uid. v2 files need no such names."""
        link = self.links.get(value.uid)
        if not (link and self.origin and value.name == value.uid):
            return value.name
        if link.function:
            return link.function.output_name(link.output)
        return getattr(self.origin.counterpart(value.uid), "name", value.name)

    def _root_uid(self, value: Value) -> str:
        source = self._unaliased(value)
        if value.uid in self.owners and self.values.get(value.uid) is source:
            self._open(self.owners[value.uid].parent)
            return value.uid
        return self._reference(source, None)

    def _open_blocks(self) -> dict[str, str]:
        """Returns what the arguments and outputs of the opened blocks stand for."""
        shortcuts = {uid: target for block in self.opened for uid, target in block.arguments.items()}
        for uid, link in self.links.items():
            owner = self.owners.get(uid)
            if owner and link.target and (owner in self.opened or owner.code == COMBINE):
                shortcuts[uid] = link.target
        for block in self.opened:
            # An alias keeps the uid and name of the first output.
            block.code, block.fields = NO_OP, self._new_call(block.uid, NO_OP, "").fields
            block.inputs = [shortcuts.pop(block.output())] if block.output() in shortcuts else []
        return shortcuts

    def _named(self, value: Value, uid: str) -> str:
        """A uid for the root under which CNTK gives it the value's name."""
        owner, wanted = self.owners.get(uid), self.name_of(value)
        name = owner.name if owner else self.name_of(self.values[uid])
        if owner and name and uid != owner.output():
            name += SECOND_OUTPUTS.get(owner.code or 0, "")
        if value.uid in self.links and uid != value.uid:
            self.report.warn(f"the output {value.label!r} could not keep its uid {value.uid!r}")
        if name == wanted or not wanted:
            return uid
        alias = self._new_call(self._new_uid("NoOp"), NO_OP, wanted)
        alias.inputs, self.owners[alias.output()], self.values[alias.output()] = [uid], alias, self.values[uid]
        return alias.output()

    def _root_call(self, uids: list[str]) -> Call:
        stored = self.origin and self.kept.get(self.origin.wiring.root.uid)
        wanted = self.graph.metadata.get("cntk.root")
        if stored and stored.code == COMBINE and wanted in (None, "Combine"):
            stored.inputs = uids
            return stored
        owner = None if wanted == "Combine" else self.owners.get(uids[0])
        if owner and uids == [owner.output(index) for index in range(self._output_count(owner))]:
            return owner
        combine = self._new_call(self._new_uid("Combine"), COMBINE, "")
        combine.inputs = uids
        return combine

    def _output_count(self, call: Call) -> int:
        count = 1
        while call.code != NO_OP and call.output(count) in self.owners:
            count += 1
        return 2 if call.code == CODES["TopK"] else count


def function_fields(call: Call, version: int) -> dict[str, Any]:
    """The dictionary of a function that has been through `Ordering`. A new one gets the version."""
    fields: dict[str, Any] = {"version": Size(version)} | call.fields | {"uid": call.uid, "inputs": call.inputs}
    if call.name or "name" in fields:
        fields["name"] = call.name
    if call.code == BLOCK:
        fields["block_function_composite_arguments_map_keys"] = list(call.arguments)
        fields["block_function_composite_arguments_map_values"] = list(call.arguments.values())
    return fields
