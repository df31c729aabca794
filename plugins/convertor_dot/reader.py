"""Our DOT → Model. Parameters have no data, except small ones whose `value` is in the file."""

from __future__ import annotations

import io
import re
from dataclasses import replace
from typing import Any, NamedTuple

from convertor import ConvertorError, NotAModelError, Report, Source
from convertor.ir import GROUPS, Alias, Graph, Model, Node, Tensor, TensorType, Value, named_parameters
from convertor_dot import graphviz
from convertor_dot.edits import Edits
from convertor_dot.literals import make_tensor, parse_keywords, parse_literal, parse_type
from convertor_dot.schema import SAME_AS_OUTPUTS, VERSION, VERSION_FIELD, Seal, reference, unescape, value_field
from convertor_dot.statements import Statement, words

_ID_NUMBER = re.compile(r"n(\d{1,9})")


def read(source: Source) -> Model:
    try:
        text = io.TextIOWrapper(io.BytesIO(source.data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise ConvertorError(f"the file is not UTF-8 (byte {error.start})", "save it as UTF-8") from error
    if VERSION_FIELD not in text:
        raise _foreign()
    return _Reader(graphviz.parse(text), source.report).read()


def _foreign() -> ConvertorError:
    return NotAModelError(
        f"this DOT file has no graph attribute {VERSION_FIELD}, so it is a drawing that holds no model",
        "only DOT files that convertor wrote can be read",
    )


def _check_header(header: Statement, parsed: dict[str, Any]) -> None:
    version = header.number(VERSION_FIELD)
    if not version:
        raise _foreign()
    if version > VERSION:
        message = f"the file has {VERSION_FIELD}={version}, which is newer than the {VERSION} that this release reads"
        raise ConvertorError(message, "upgrade convertor")
    if lacks := header.text("drawing_only"):
        raise ConvertorError(f"the model had {lacks}, which DOT only draws", "convert the model's own file instead")
    if parsed["_strict"] or not parsed["_directed"]:
        raise ConvertorError("the file must be a plain `digraph`: other kinds merge edges or lose their direction")
    if header.raw("dialect") not in ("cntk", "onnx"):
        raise header.error(f"its dialect is {header.raw('dialect')!r}, not 'cntk' or 'onnx'")
    if (header.raw("dialect") == "onnx") != bool(header.raw("opsets")):
        raise header.error("an onnx model needs opsets, and a cntk model has none")


def _order(id: str) -> tuple[bool, int, str]:
    """Our ids by number, then the user's by name, so that the order of the statements does not matter."""
    match = _ID_NUMBER.fullmatch(id)
    return not match, int(match[1]) if match else 0, id


class _Operand(NamedTuple):
    """An edge into a node, the node that it comes from, and which result of that it carries."""

    edge: Statement
    id: str
    result: int


class _Reader:
    def __init__(self, parsed: dict[str, Any], report: Report) -> None:
        self._report = report
        self._header = header = Statement("the graph", parsed)
        _check_header(header, parsed)
        self._graph = Graph(name=header.text("graph_name"), doc=header.text("graph_doc"))
        self._graph.metadata = header.metadata("graph_metadata")
        self._model = Model(
            self._graph,
            header.raw("dialect"),
            opsets=header.parsed("opsets", _opsets) or {},
            format_version=str(header.number(VERSION_FIELD)),
            doc=header.text("model_doc"),
            metadata=header.metadata("model_metadata"),
        )
        objects = parsed.get("_objects", [])[parsed.get("_subgraph_cnt", 0) :]
        ids = {each["_gvid"]: each["_name"] for each in objects}
        self._statements = {each["_name"]: Statement(f"node {each['_name']}", each) for each in objects}
        self._edges: dict[str, list[tuple[str, Statement]]] = {id: [] for id in self._statements}
        for edge in parsed.get("_edges", []):
            tail, head = ids[edge["_tail"]], ids[edge["_head"]]
            self._edges[head].append((tail, Statement(f"edge {tail} -> {head}", edge)))
        self._results: dict[str, tuple[Value | None, ...]] = {}
        self._keys: dict[Value, str] = {}

    def read(self) -> Model:
        nodes: dict[str, Node] = {}
        edits = Edits(self._model, self._report)
        opsets = self._header.raw("opsets")
        for id in sorted(self._statements, key=_order):
            statement = self._statements[id]
            if statement.raw("op"):
                nodes[id] = self._graph.add(self._node(statement))
                self._results[id] = nodes[id].outputs
            else:
                self._results[id] = (leaf := self._leaf(statement, id),)
                seal = Seal.of(statement.fields, [], "")
                edits.add(leaf, statement, seal)
                if leaf.tensor is not None and statement.seal.meaning not in ("", seal.meaning):
                    self._protect_edited_value(leaf, statement)
        for id, node in nodes.items():
            sources = self._sources(id)
            node.inputs = [source and self._result(*source) for source in sources]
            references = [reference(each.id, each.result) if each else "" for each in sources]
            edits.add(node, self._statements[id], Seal.of(self._statements[id].fields, references, opsets))
        self._read_roots()
        self._keep_weight_keys()
        self._header.warn_of_unread(self._report)
        for id, statement in self._statements.items():
            advice = '; an operator\'s settings go in attributes="..."' if id in nodes else ""
            statement.warn_of_unread(self._report, advice)
        edits.apply()
        return self._model

    def _value(self, statement: Statement, result: int) -> Value:
        def field(name: str) -> str:
            return value_field(name, result)

        type = statement.parsed(field("type"), parse_type)
        if axes := statement.raw(field("axes")):
            batch, comma, sequence = axes.partition(",")
            if batch.strip() != "batch" or self._model.dialect != "cntk" or not isinstance(type, TensorType | None):
                raise statement.error('axes must be "batch" or "batch, NAME", on a tensor of a cntk model')
            type = type and replace(type, batch=True, sequence=unescape(sequence.strip(" ")) if comma else None)
        return Value(
            statement.text(field("name")),
            type,
            uid=statement.text(field("uid")),
            aliases=statement.parsed(field("aliases"), _aliases) or (),
            doc=statement.text(field("doc")),
            metadata=statement.metadata(field("metadata")),
        )

    def _leaf(self, statement: Statement, id: str) -> Value:
        kind = statement.raw("kind")
        if kind not in ("input", "parameter", "default"):
            raise statement.error(
                "it has no op, and its kind is not input, parameter or default",
                "if you deleted or mistyped the node, mend the edges that still name it; a label alone says nothing",
            )
        if self._edges[id]:
            raise self._edges[id][0][1].error(f"{id} is of the kind {kind}, so no edge can lead to it")
        value = self._value(statement, 0)
        type = value.known_type
        if kind != "parameter":
            self._graph.inputs.append(value)
        if kind != "input":
            if type is None or type.dtype is None or type.shape is None or type.batch:
                raise statement.error('a parameter needs a type like "float32[10, 3]", and no axes')
            value.tensor = statement.parsed("value", lambda text: _tensor(type, text))
            self._graph.parameters.append(value)
            self._keys[value] = statement.text("weights")
        elif value.type is None and statement.raw("seal") == "":
            raise statement.error('an input needs a type like "float32[3]"')
        return value

    def _node(self, statement: Statement) -> Node:
        count, omitted = statement.number("results"), statement.numbers("omitted_results")
        results = range(1 if count is None else count)
        if len(results) > len(omitted) + len(statement.fields):
            raise statement.error(f"it has {count} results, but describes fewer", "give each a name: name1, name2...")
        node = Node(
            statement.text("op").strip(" "),
            outputs=[None if result in omitted else self._value(statement, result) for result in results],
            attributes=statement.parsed("attributes", parse_keywords),
            name=statement.text("node_name"),
            domain=statement.text("domain"),
        )
        if self._model.dialect == "cntk" and node.results:
            node.name = node.name or node.output.name
        node.doc, node.metadata = statement.text("node_doc"), statement.metadata("node_metadata")
        return node

    def _sources(self, id: str) -> list[_Operand | None]:
        """The inputs of a node, in order. One that is left out is None."""
        statement = self._statements[id]
        omitted = statement.numbers("omitted_inputs")
        placed: dict[int, _Operand] = {}
        unplaced = []
        for tail, edge in self._edges[id]:
            if any(edge.fields.get(port, "").isdecimal() for port in ("tailport", "headport")):
                raise edge.error("a port is only for drawing", "write input=N or result=N on the edge")
            if edge.fields.get("dir") == "back":
                self._report.warn(f"{edge.subject}: dir=back only turns the arrow; the data still flows to {id}")
            source, position = _Operand(edge, tail, edge.number("result") or 0), edge.number("input")
            edge.warn_of_unread(self._report)
            if position is None:
                unplaced.append(source)
            elif placed.setdefault(position, source) is not source:
                raise statement.error(f"two edges have input={position}, from {placed[position].id} and from {tail}")
        count = max([*placed, *omitted], default=-1) + 1
        free = [position for position in range(count) if position not in placed and position not in omitted]
        if len(unplaced) > 1 or (unplaced and (omitted or len(free) > 1)):
            raise unplaced[0].edge.error(f"it does not say which input of {id} it is", "add input=N, counting from 0")
        if unplaced:
            placed[free.pop() if free else count] = unplaced[0]
        if free:
            raise statement.error(f"no edge has input={free[0]}", "add the edge, or number the others without a gap")
        return [placed.get(position) for position in range(max([*placed, count - 1]) + 1)]

    def _result(self, reader: Statement, id: str, result: int) -> Value:
        results = self._results[id]
        if result >= len(results) or (value := results[result]) is None:
            raise reader.error(f"{id} has no result {result}")
        return value

    def _read_roots(self) -> None:
        self._graph.outputs = self._roots("outputs")
        for group in GROUPS:
            field = f"group_{group}"
            follows = self._header.raw(field) == SAME_AS_OUTPUTS
            if members := list(self._graph.outputs) if follows else self._roots(field):
                self._graph.groups[group] = members

    def _roots(self, field: str) -> list[Value]:
        roots = []
        for word in words(self._header.raw(field)):
            id, _, result = word.partition(":")
            if id in self._results and re.fullmatch(r"\d{0,6}", result):
                roots.append(self._result(self._header, id, int(result or 0)))
            elif field == "outputs":
                raise self._header.error(f"outputs lists {word}, which is no node's id", "list ids, such as n7")
            else:
                self._report.warn(f"{field} lists {word}, which is no node's id; it was left out")
        return roots

    def _protect_edited_value(self, value: Value, statement: Statement) -> None:
        """Mark and rename an edited constant, since --weights would otherwise restore its old value."""
        value.private["edited"] = True
        if statement.raw("kind") == "default":  # It is an input too, and so keeps its name.
            return
        value.name, value.uid = f"{self._keys[value] or value.label}.edited", ""
        self._keys[value] = value.name
        self._report.note(f"{statement.subject} is now called {value.name!r}, so that --weights leaves its value alone")

    def _keep_weight_keys(self) -> None:
        """Parameters that share a name are told apart by their order, which an edit may have shifted."""
        wanted = {value: key or value.label for value, key in self._keys.items()}
        owners: dict[str, Value] = {}
        for value, key in wanted.items():
            if key and owners.setdefault(key, value) is not value:
                raise ConvertorError(f"two parameters take the weights called {key!r}", "give one another name")
        if any(wanted[value] not in ("", key, value.uid) for key, value in named_parameters(self._graph).items()):
            self._report.warn("parameters with a `weights` attribute now have that as their name, to find their data")
            for value, key in wanted.items():
                value.name = key


def _tensor(type: TensorType, text: str) -> Tensor:
    return make_tensor(str(type.dtype), type.shape, parse_literal(text))


def _opsets(text: str) -> dict[str, int]:
    opsets = parse_keywords(text)
    if not all(type(version) is int and 0 <= version < 2**63 for version in opsets.values()):
        raise ValueError("it must be like {'': 18}")
    return opsets


def _aliases(text: str) -> tuple[Alias, ...]:
    pairs = parse_literal(text)
    if not all(isinstance(pair, tuple) and list(map(type, pair)) == [str, str] for pair in pairs):
        raise ValueError("it must list pairs of a name and a uid")
    return tuple(Alias(*pair) for pair in pairs)
