"""Matches the patterns of --svd and --svd-config against the matrices."""

from __future__ import annotations

from collections.abc import Sequence

from convertor.core.errors import ConvertorError, listing
from convertor.core.report import Report
from convertor.passes.svd.settings import Rule
from convertor.passes.svd.weights import Weight


def ratios_by_rule(weights: Sequence[Weight], rules: Sequence[Rule], report: Report) -> dict[Weight, float]:
    """The first rule that matches a matrix's name or uid gives its ratio."""
    ratios: dict[Weight, float] = {}
    for rule in rules:
        matched = [weight for weight in weights if _matches(rule, weight)]
        if rule.pattern and not matched:
            names = listing((repr(weight.name) for weight in weights if not weight.is_vector), 12) or "none"
            hint = f"a pattern must match the whole name; the model's matrices are: {names}"
            raise ConvertorError(f"{rule.origin}: no parameter matches {rule.pattern.pattern!r}", hint)
        matrices = [weight for weight in matched if not weight.is_vector]
        fresh = [weight for weight in matrices if weight not in ratios]
        if rule.pattern and not fresh:
            why = "earlier patterns have taken all that it matches" if matrices else "it matches only vectors"
            report.warn(f"{rule.origin} has no effect: {why}")
        ratios |= dict.fromkeys(fresh, rule.ratio)
    return {weight: ratios[weight] for weight in weights if weight in ratios}


def _matches(rule: Rule, weight: Weight) -> bool:
    names = filter(None, (weight.name, weight.value.name, weight.value.uid))
    return rule.pattern is None or any(map(rule.pattern.fullmatch, names))
