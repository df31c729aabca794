"""The colour, shape and label of each node in the picture."""

from __future__ import annotations

import html
from collections.abc import Iterable

from convertor.ir import Graph, Node, Value
from convertor_dot.schema import printable

PRECOMPUTED = "cntk.precomputed"
DELAY_COLORS = {"PastValue": "#d9730d", "FutureValue": "#b8359c"}

_FONT = 'fontname="Arial,Helvetica,sans-serif"'
DEFAULTS = f"""\
  graph [{_FONT}, fontsize=10, fontcolor="#57606a", nodesep=0.16, ranksep=0.26, pad=0.15];
  node [{_FONT}, fontsize=11, fontcolor="#1f2328", shape=box, style="rounded,filled",
        color="#8c959f", fillcolor="#ffffff", margin="0.1,0.05", width=0.4, height=0.2];
  edge [{_FONT}, fontsize=8, fontcolor="#57606a", color="#57606a", arrowsize=0.6];"""

_STYLES = {
    "operator": "",
    "layer": 'color="#3b6fb6", fillcolor="#dbe9fb"',
    "parameter": 'style=filled, color="#d0d7de", fillcolor="#f3f5f7", fontsize=8, margin="0.05,0.03"',
    "precomputed": 'shape=note, style=filled, color="#7a5bc0", fillcolor="#ece4fb", fontsize=8',
    "features": 'style=filled, color="#1a7f37", fillcolor="#d2f4d9", penwidth=1.6',
    "labels": 'shape=tab, style=filled, color="#9a7700", fillcolor="#fff3b8", penwidth=1.6',
    "criteria": 'style=filled, color="#cf222e", fillcolor="#ffdcdc", penwidth=1.6',
    "evaluation": 'style="filled,dashed", color="#cf222e", fillcolor="#fff1f0", penwidth=1.6',
    "outputs": 'color="#0f7b85", fillcolor="#c9f1f2", peripheries=2',
    "PastValue": f'color="{DELAY_COLORS["PastValue"]}", fillcolor="#ffe3c2", penwidth=1.6',
    "FutureValue": f'color="{DELAY_COLORS["FutureValue"]}", fillcolor="#fbdcf3", penwidth=1.6',
    "opaque": 'style="rounded,filled,dashed"',
}
_LAYERS = frozenset(
    "Times TransposeTimes Convolution OptimizedRNNStack Gemm MatMul Conv ConvTranspose LSTM GRU RNN".split()  # noqa: SIM905
)
_LONGEST_LINE = 28
_MOST_RESULTS = 4


class Styles:
    def __init__(self, graph: Graph) -> None:
        self._roles = dict.fromkeys(graph.outputs, "outputs")
        for group in ("labels", "evaluation", "criteria"):
            self._roles |= dict.fromkeys(graph.groups.get(group, ()), group)

    def leaf(self, value: Value, is_input: bool) -> tuple[str, str]:
        """The label and the style."""
        if is_input:
            role = "labels" if self._roles.get(value) == "labels" else "features"
            return _label(_name(value) or "input", [], [_shape(value, with_dtype=True)]), _STYLES[role]
        if statistic := value.metadata.get(PRECOMPUTED):
            return _label(statistic, [_name(value)], [_shape(value)]), _STYLES["precomputed"]
        if (tensor := value.dense) and tensor.size == 1 and tensor.dtype.numpy.kind in "fiu":
            lines = [value.name, f"= {tensor.numpy().item():.4g}"]
        else:
            lines = [_name(value), _shape(value)]
        return _lines(lines), _STYLES["parameter"]

    def node(self, node: Node) -> tuple[str, str]:
        """The label and the style."""
        shown = node.results[:_MOST_RESULTS]
        roots = [value for value in node.results if value in self._roles]
        shapes, kind = [_shape(value) for value in shown], _kind(node)
        if roots and kind not in DELAY_COLORS:
            return _label(_name(roots[0]), [node.op], shapes), _STYLES[self._roles[roots[0]]]
        # Otherwise Graphviz scatters a row of parameters on both sides of the main path.
        ordering = "ordering=in" * (sum(value.tensor is not None for value in node.operands) > 2)
        style = ", ".join(filter(None, [_STYLES[kind], ordering]))
        return _label(node.op, [node.name or (_name(shown[0]) if shown else "")], shapes), style


def caption(text: str) -> str:
    return _lines([text])


def _kind(node: Node) -> str:
    if node.domain or node.op == "Retired":
        return "opaque"
    if node.op in ("Mean", "InvStdDev"):
        return "precomputed"
    return node.op if node.op in DELAY_COLORS else "layer" if node.op in _LAYERS else "operator"


def _name(value: Value) -> str:
    return value.name or value.uid.removesuffix("_Output_0")


def _shape(value: Value, with_dtype: bool = False) -> str:
    """The sample's shape; for an input, the whole type."""
    if with_dtype or value.shape is None:
        return str(value.type or value.known_type or "?")
    return " × ".join("?" if size is None else str(size) for size in value.shape) or "scalar"


def _label(title: str, names: list[str], shapes: list[str]) -> str:
    parts = [f"<b>{_markup(title)}</b>"] if title.strip() else []
    if text := _lines(names):
        parts.append(f'<font point-size="8" color="#57606a">{text}</font>')
    if text := _lines(shapes, 3 * _LONGEST_LINE):
        parts.append(f'<font point-size="9">{text}</font>')
    return "<br/>".join(parts)


def _lines(texts: Iterable[str], longest: int = _LONGEST_LINE) -> str:
    return "<br/>".join(_markup(text, longest) for text in texts if text.strip())


def _markup(text: str, longest: int = _LONGEST_LINE) -> str:
    """Text for an HTML-like label, in which Graphviz still expands escapes such as \\N."""
    if len(text) > longest:
        text = f"{text[: longest // 3]}…{text[-(longest - longest // 3 - 1) :]}"
    return html.escape(printable(text)).replace("\\", "\\\\").replace("]", "&#93;")
