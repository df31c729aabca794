"""Model → DOT, and through Graphviz to a picture."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from convertor import ConvertorError, Target
from convertor.ir import Graph, Model, Node, Value, components, named_parameters
from convertor_dot import graphviz
from convertor_dot.fields import graph_fields, leaf_fields, node_fields
from convertor_dot.schema import VERSION, VERSION_FIELD, Seal, assignments, reference
from convertor_dot.styles import DEFAULTS, DELAY_COLORS, Styles, caption

_HEADING = """\
// A model drawn by convertor. To rebuild it: convertor THIS.dot OUT.onnx --weights WEIGHTS.safetensors
// Edit op, attributes, name and the edges. A label is only for show; leave a seal as it is."""
_LARGE = 1500
_QUICK_LAYOUT = "  graph [splines=line, nslimit=1, nslimit1=1, mclimit=0.1];"


def write_dot(model: Model, target: Target) -> None:
    drawing = _Drawing(model, with_data=True)
    if drawing.lacks:
        target.report.note(f"the model has {drawing.lacks}, so this DOT file is a drawing that cannot be read back")
    target.report.target_version = str(VERSION)
    target.file.write(drawing.text().encode())


def write_svg(model: Model, target: Target) -> None:
    _write_picture(model, target, "svg")


def write_png(model: Model, target: Target) -> None:
    _write_picture(model, target, "png")


def _write_picture(model: Model, target: Target, format: str) -> None:
    target.file.write(graphviz.render(_Drawing(model, with_data=False).text(), format, target.report))


def _infer_inner_types(model: Model) -> None:
    from convertor.onnx import infer_types

    stated = {value: value.type for value in (*model.graph.inputs, *model.graph.outputs) if value.type}
    with suppress(ConvertorError):  # A faulty model is drawn too, with the types that it has.
        infer_types(model)
    for value, type in stated.items():
        value.type = type


class _Drawing:
    def __init__(self, model: Model, *, with_data: bool) -> None:
        if model.dialect == "onnx":
            _infer_inner_types(model)
        self._model = model
        self._graphs = list(model.graph.all_graphs())
        self.lacks = "subgraphs" if len(self._graphs) > 1 else "functions" if model.functions else ""
        self._with_data = with_data and not self.lacks
        self._styles = Styles(model.graph)
        self._keys = {value: key for key, value in named_parameters(model.graph).items()}
        self._ids: dict[Value | Node, str] = {}
        self._sources: dict[Value, tuple[str, int]] = {}
        for graph in self._graphs:
            for value in dict.fromkeys([*graph.inputs, *graph.parameters]):
                self._sources[value] = (self._ids.setdefault(value, f"n{len(self._ids) + 1}"), 0)
            for node in graph.nodes:
                id = self._ids[node] = f"n{len(self._ids) + 1}"
                self._sources |= {value: (id, result) for result, value in enumerate(node.outputs) if value}
        self._references = {value: reference(*source) for value, source in self._sources.items()}
        self._fields = graph_fields(model, self._references) if self._with_data else {"drawing_only": self.lacks}

    def text(self) -> str:
        lines = [_HEADING] if self._with_data else []
        lines += ["digraph model {", f"  {VERSION_FIELD}={VERSION};"]
        lines += [f"  {assignments({name: text})};" for name, text in self._fields.items() if text]
        lines += ["", DEFAULTS, *[_QUICK_LAYOUT] * (len(self._ids) > _LARGE)]
        lines += ["  newrank=true;  // Ranks hold across clusters."] * (len(self._graphs) > 1) + [""]
        pending: list[str | tuple[Graph, str]] = [(self._model.graph, "")]
        while pending:
            if isinstance(item := pending.pop(), str):
                lines.append(item)
            else:
                pending += reversed(list(self._statements(*item)))
        lines.append("")
        for graph in self._graphs:
            lines += self._edges(graph)
        return "\n".join([*lines, "}", ""])

    def _statements(self, graph: Graph, title: str) -> Iterator[str | tuple[Graph, str]]:
        """The statements for the graph's nodes. A subgraph is yielded as it is, for the caller to expand."""
        is_main = graph is self._model.graph
        inputs = dict.fromkeys(graph.inputs)
        roots = graph.roots() if is_main else set()
        ends = dict.fromkeys(
            node
            for node in graph.nodes
            if not roots.isdisjoint(node.results) and not any(value.uses for value in node.results)
        )
        if not is_main:
            yield f'  graph [label=<{caption(title)}>, labeljust=l, style="rounded,dashed", color="#8c959f"];'
        yield from _ranked("source" if is_main else "", [self._leaf(value, True) for value in inputs])
        yield from (self._leaf(value, False) for value in graph.parameters if value not in inputs)
        yield from (self._node(node) for node in graph.nodes if node not in ends)
        yield from _ranked("sink", [self._node(node) for node in ends])
        for node in graph.nodes if self.lacks else ():
            names = {id(attribute): name for name, attribute in node.attributes.items()}
            for number, body in enumerate(node.subgraphs()):
                yield f"  subgraph cluster_{self._ids[node]}_{number} {{"
                yield body, f"{node.op}: {names.get(id(body), body.name)}"
                yield "  }"

    def _leaf(self, value: Value, is_input: bool) -> str:
        fields = leaf_fields(value, self._keys.get(value), is_input) if self._with_data else {}
        return self._statement(self._ids[value], fields, [], *self._styles.leaf(value, is_input))

    def _node(self, node: Node) -> str:
        fields = node_fields(node, self._model.dialect) if self._with_data else {}
        sources = [self._references[value] if value else "" for value in node.inputs]
        return self._statement(self._ids[node], fields, sources, *self._styles.node(node))

    def _statement(self, id: str, fields: dict[str, str], sources: list[str], label: str, style: str) -> str:
        appearance = f"label=<{label}>" if label else 'label=""'
        appearance += f", {style}" if style else ""
        if not self._with_data:
            return f"  {id} [{appearance}];"
        seal = Seal.of(fields | {"label": label}, sources, self._fields["opsets"] if "op" in fields else "")
        return f'  {id} [{assignments(fields)},\n      {appearance}, seal="{seal}"];'

    def _edges(self, graph: Graph) -> Iterator[str]:
        has_delays = any(node.op in DELAY_COLORS for node in graph.nodes)
        loops = components(graph.nodes) if has_delays else []
        loop_of: dict[Node | None, int] = {node: number for number, loop in enumerate(loops) for node in loop}
        for node in graph.nodes:
            for position, value in enumerate(node.inputs):
                if value is None:
                    continue
                tail, result = self._sources[value]
                head, parts = self._ids[node], [f"input={position}"]
                if result:
                    parts.append(f"result={result}, taillabel={result}")
                if node.op in DELAY_COLORS and position == 0 and loop_of.get(value.producer) == loop_of[node]:
                    parts.append(f'style=dashed, penwidth=1.4, color="{DELAY_COLORS[node.op]}"')
                    if self._with_data or result:
                        parts.append("constraint=false")
                    else:  # Graphviz spends no effort on the crossings of an edge without constraint.
                        tail, head = head, tail
                        parts.append("dir=back")
                elif value.tensor is not None:
                    parts.append('color="#afb8c1"')
                elif value.producer or len(value.uses) == 1:
                    parts.append("weight=8")
                yield f"  {tail} -> {head} [{', '.join(parts)}];"
            for body in node.subgraphs():
                yield from (f"  {self._sources[each][0]} -> {self._ids[node]} [style=dotted];" for each in body.outputs)


def _ranked(rank: str, statements: list[str]) -> list[str]:
    return [f"  {{ rank={rank};", *statements, "  }"] if rank and statements else statements
