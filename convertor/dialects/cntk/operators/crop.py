"""Crop."""

from __future__ import annotations

from convertor.dialects.cntk.operator import Operator, built_in


@built_in
class Crop(Operator):
    """Inputs (x, reference, optionally two ancestors). `offsets` is (y, x); None derives them from the graph."""

    offsets: tuple[int, int] | None = None
