"""A table of rules, each for the nodes of some operators. `rewrite` and `translate` apply one to a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pkgutil import resolve_name
from typing import Any, NamedTuple, TypeAlias, TypeVar

from convertor.ir.graph import Node

RuleFunction: TypeAlias = Callable[..., Any]
"""Gives what stands for the node's output, or a sequence of those. It declines with None, and refuses by raising a
`ConvertorError`. The builder decides the arguments: by default the builder, the node and the node's inputs."""
_Function = TypeVar("_Function", bound=RuleFunction)


class Rule(NamedTuple):
    function: RuleFunction | str
    """The function, or "module:name" to import it on first use."""
    when: Callable[[Node], object] | None = None
    doc: str = ""
    """What a table of operators or a message says about the rule, such as its limits."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        function = resolve_name(self.function) if isinstance(self.function, str) else self.function
        return function(*arguments, **keywords)


class Rules:
    """Rules by operator. Several for one operator are tried in the order in which they were added."""

    def __init__(self, *others: Rules) -> None:
        """Start with the rules that `others` have now."""
        self._rules: dict[tuple[str, str], list[Rule]] = {}
        for other in others:
            for key, rules in other._rules.items():
                self._rules.setdefault(key, []).extend(rules)

    def on(
        self, *ops: str, when: Callable[[Node], object] | None = None, domain: str = "", doc: str = ""
    ) -> Callable[[_Function], _Function]:
        """A decorator that adds a rule for the nodes of these operators for which `when(node)` holds."""

        def register(function: _Function) -> _Function:
            self.add(Rule(function, when, doc), *ops, domain=domain)
            return function

        return register

    def add(self, rule: Rule, *ops: str, domain: str = "") -> None:
        for op in ops:
            self._rules.setdefault((domain, op), []).append(rule)

    def for_node(self, node: Node) -> Iterator[Rule]:
        """The rules that apply. Each `when` sees the node as the rules before it left it."""
        op = node.op
        for rule in self._rules.get((node.domain, op), ()):
            if node.op == op and (rule.when is None or rule.when(node)):
                yield rule

    def for_op(self, op: str, domain: str = "") -> list[Rule]:
        return list(self._rules.get((domain, op), ()))

    def __contains__(self, op: object) -> bool:
        return ("", op) in self._rules

    def __iter__(self) -> Iterator[str]:
        """The dialect's own operators that have a rule."""
        return (op for domain, op in self._rules if not domain)
