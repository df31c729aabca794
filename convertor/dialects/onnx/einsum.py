"""The equation of an Einsum."""

from __future__ import annotations

import string
from collections.abc import Sequence

from convertor.core.errors import require


def einsum_labels(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """A label for each axis of each operand, and of the result. Digits stand for the axes of an ellipsis."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    require(len(terms) == len(ranks), "its equation does not fit its inputs")
    spans = [rank - len(term) + 3 if "..." in term else 0 for rank, term in zip(ranks, terms, strict=True)]
    digits = string.digits[: max(spans)]
    terms = [term.replace("...", digits[len(digits) - span :]) for term, span in zip(terms, spans, strict=True)]
    fits = all(len(set(term)) == len(term) == rank for rank, term in zip(ranks, terms, strict=True))
    require(fits, "it takes a diagonal, or its equation does not fit its inputs")
    once = sorted(label for label in inputs if label.isalpha() and inputs.count(label) == 1)
    return terms, output.replace("...", digits) if arrow else digits + "".join(once)
