"""What a set of runtimes cannot take, and where a model has it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from onnx import defs

from convertor.core.errors import ConvertorError, listing, suggestion
from convertor.core.runtimes import Runtime
from convertor.dialects.onnx.operators import traits_of
from convertor.ir import Model, Node, Problem, Rule, Rules, downstream, refusal
from convertor.passes.portable.conditions import is_zeros_like
from convertor.passes.portable.features import FEATURES, Feature


class Limits:
    """The features that some of the runtimes lack or miscompute."""

    def __init__(self, runtimes: Iterable[Runtime]) -> None:
        self.lacking, self.miscomputing = (defaultdict[Feature, list[Runtime]](list) for _ in range(2))
        for runtime in runtimes:
            lacked = list(runtime.lacks)
            if runtime.operators is not None:
                lacked += sorted({each.name for each in defs.get_all_schemas()} - set(runtime.operators))
            for names, table in ((lacked, self.lacking), (runtime.miscomputes, self.miscomputing)):
                for name in dict.fromkeys(names):
                    table[_feature(name, runtime)].append(runtime)

    @property
    def features(self) -> list[Feature]:
        """In the order in which their rewrites are tried."""
        places = {feature: place for place, feature in enumerate(FEATURES.values())}
        return sorted(self.lacking | self.miscomputing, key=lambda feature: places.get(feature, len(places)))

    def describe(self, feature: Feature) -> str:
        clauses = [
            f"{' and '.join(titles)} {verb}{'s' * (len(titles) == 1)}"
            for verb, table in (("lack", self.lacking), ("miscompute", self.miscomputing))
            if (titles := [each.title for each in table.get(feature, ())])
        ]
        return f"{' and '.join(clauses)} {feature.text or feature.name}"

    def notes(self, model: Model) -> Iterator[str]:
        """A sentence for each feature that the model has."""
        labels = defaultdict(list)
        for node, feature, hint in self._left(model):
            labels[feature, hint].append(repr(node.label.removesuffix(f"/{node.op}")))
        for (feature, hint), names in labels.items():
            yield f"{self.describe(feature)}, which stays in {listing(names, 3)}{f'; {hint}' if hint else ''}"

    def require_none(self, model: Model, title: str) -> None:
        left = list(self._left(model))
        left = [each for each in left if each[1].hint] or left  # Leaving out a flag may take the others along.
        problems = [Problem(node, ConvertorError(self.describe(feature), hint)) for node, feature, hint in left]
        if hopeless := [each for each in problems if not each.error.hint]:  # A flag for the others would not help.
            raise refusal(hopeless, f"cannot run in {title}", "--outputs exports the part of the model before them")
        if problems:
            raise refusal(problems, f"cannot run in {title}")

    def _left(self, model: Model) -> Iterator[tuple[Node, Feature, str | None]]:
        """Each node that has a feature, with the flag that would remove it."""
        inputs = model.graph.inputs
        free = {size: None for value in inputs for size in value.shape or () if isinstance(size, str)}
        flags = " ".join(f"--dim {name}={1 if name == 'batch' else 'N'}" for name in free)
        from_data = set(
            downstream(inputs, lambda node, _: not (traits_of(node).reads_only_type or is_zeros_like(node)))
        )
        for node, feature in occurrences(model, self.features):
            is_size = traits_of(node).reads_only_type or from_data.isdisjoint(node.operands)
            helps = free and not feature.hint and (feature.needs_sizes or is_size)
            yield node, feature, f"fix the sizes with {flags}" if helps else feature.hint or None


def rules_for(features: Iterable[Feature], opset: int, action: Callable[..., object]) -> Rules:
    """Rules that call `action(feature, ...)` on each node that has one of the features at this opset."""
    rules = Rules()
    for each in features:
        if opset <= each.last_opset:
            rules.add(Rule(partial(action, each), each.applies), *each.operators)
    return rules


def occurrences(model: Model, features: Iterable[Feature]) -> list[tuple[Node, Feature]]:
    rules = rules_for(features, model.opsets.get("", 0), lambda feature: feature)
    return [(node, rule()) for node in model.graph.all_nodes() for rule in rules.for_node(node)]


def _feature(name: str, runtime: Runtime) -> Feature:
    if name in FEATURES:
        return FEATURES[name]
    if not name[:1].isupper():
        message = f"the runtime {runtime.name} names the feature {name!r}, which convertor does not know"
        raise ConvertorError(message, suggestion(name, FEATURES) or "upgrade convertor")
    return Feature(name, rule="operators:by_definition")
