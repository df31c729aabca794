"""Turns the loops that are plain cells into ONNX's LSTM, GRU and RNN."""

from __future__ import annotations

from convertor.ir import Graph
from convertor.options import Options
from convertor.report import Report


def fuse_cells(graph: Graph, options: Options, report: Report) -> None:
    """Replace the loop of each plain cell in a typed, folded graph by one node."""
