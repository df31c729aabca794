"""Normalization by stored statistics."""

from __future__ import annotations

from convertor.dialects.cntk.operator import Operator, built_in


@built_in
class BatchNormalization(Operator):
    """Inputs (x, scale, bias, mean, variance, optionally count)."""

    spatial: bool
    epsilon: float


@built_in
class PerDimMeanVarNormalization(Operator):
    """Inputs (x, mean, inverse deviation)."""


@built_in
class PerDimMeanVarDeNormalization(Operator):
    """Inputs (x, mean, inverse deviation)."""
