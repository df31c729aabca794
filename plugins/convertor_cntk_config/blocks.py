"""The settings of a block, with CNTK's rules for letter case, repeated names, variables and enclosing blocks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from convertor import ConvertorError
from convertor_cntk_config import syntax
from convertor_cntk_config.paths import Folders
from convertor_cntk_config.text import Budget, Span

DEEPEST_VARIABLES = 50

_BOOLEANS = {"t": True, "true": True, "1": True, "f": False, "false": False, "0": False, "": False}


@dataclass
class Context:
    """What all the blocks of one config share.

    `expanding` has the variables whose values are being worked out. `overrides` has the names of the values that --set
    gave, and `used` the values that were looked up.
    """

    folders: Folders
    warn: Callable[[str], None]
    budget: Budget = field(default_factory=Budget)
    expanding: list[Setting] = field(default_factory=list)
    overrides: dict[Span, str] = field(default_factory=dict)
    used: set[Span] = field(default_factory=set)


@dataclass(eq=False)
class Setting:
    """A name and its value as written. The value has several parts if later blocks in [ ] added to it."""

    name: str
    parts: list[Span]
    owner: Block
    _expanded: Span | None = None

    def error(self, message: str, hint: str | None = None) -> ConvertorError:
        return self.parts[-1].error(f"{self.name} {message}", hint)

    def refusal(self, reason: str, hint: str | None = None) -> ConvertorError:
        return self.error(f"= {self.text[:80]} is not supported: {reason}", hint)

    @property
    def place(self) -> str:
        return self.parts[-1].place

    @property
    def value(self) -> Span:
        """The last part with its variables expanded."""
        if self._expanded is None:
            stack = self.owner.context.expanding
            if self in stack:
                cycle = " -> ".join(each.name for each in [*stack[stack.index(self) :], self])
                raise self.error(f"depends on itself: {cycle}")
            if len(stack) > DEEPEST_VARIABLES:
                raise self.error(f"is reached through more than the limit of {DEEPEST_VARIABLES} variables")
            stack.append(self)
            try:
                self._expanded = self.owner.expand(self.parts[-1])
            finally:
                stack.pop()
        return self._expanded

    @property
    def text(self) -> str:
        return syntax.unquoted(self.value).text

    @property
    def is_block(self) -> bool:
        return self.parts[-1].first in ("[", "{") or (self.is_variable and self.value.first in ("[", "{"))

    @property
    def is_variable(self) -> bool:
        return syntax.VARIABLE.fullmatch(self.parts[-1].text) is not None

    def is_one_of(self, *choices: str) -> bool:
        return self.text.casefold() in (choice.casefold() for choice in choices)

    def boolean(self) -> bool:
        if self.text.casefold() not in _BOOLEANS:
            raise self.error(f"must be true or false, not {self.text[:80]!r}")
        return _BOOLEANS[self.text.casefold()]

    def integer(self, least: int = 0) -> int:
        number = self._number(self.text)
        if not number.is_integer() or number < least:
            raise self.error(f"must be a whole number from {least} up, not {self.text[:80]!r}")
        return int(number)

    def items(self) -> Iterator[tuple[Span, int]]:
        """A list's items with their repeats. Those that are blocks keep their variables, and so their lines."""
        written = self.parts[-1]
        for item, repeats in syntax.items(written if syntax.is_group(written) else self.value):
            if syntax.is_group(item) or (expanded := self.owner.expand(item)) is item:
                yield item, repeats
            else:
                yield from ((each, count * repeats) for each, count in syntax.items(expanded))

    def schedule(self) -> list[tuple[float, int]]:
        """The numbers of `0.5*3:0.1`, each with its repeats."""
        found = [(self._number(item.text), repeats) for item, repeats in self.items() if repeats]
        if not found:
            raise self.error("has no value")
        return found

    def numbers(self) -> list[float]:
        """A short list of numbers, such as `5:3` or `5*2`."""
        if sum(repeats for _, repeats in self.schedule()) > 2:
            raise self.error(f"takes one or two numbers, not {self.text[:80]!r}")
        return [number for number, repeats in self.schedule() for _ in range(repeats)]

    def blocks(self) -> list[Block]:
        """The blocks of a list. CNTK gives them no enclosing block, so they inherit no optional setting."""
        found = []
        for item, _ in self.items():
            if not syntax.is_group(item):
                raise item.error(f"{self.name} must be a list of blocks, as in ({{...}} : {{...}})")
            found.append(Block(self.name, [item], self.owner, inherits=False))
        return found

    def path(self) -> Path:
        if not self.text:
            raise self.error("names no file")
        return self.owner.context.folders.locate(self.text)

    def _number(self, text: str) -> float:
        try:
            if math.isfinite(number := float(text)):
                return number
        except ValueError:
            pass
        raise self.error(f"must be a number, not {text[:80]!r}")


class Block:
    """A block's settings. `outer` is the block from which it was reached, which need not be where it is written."""

    def __init__(self, name: str, parts: Iterable[Span], outer: Block | Context, *, inherits: bool = True) -> None:
        self.name, self._inherits = name, inherits
        self._outer = outer if isinstance(outer, Block) else None
        self.context: Context = outer.context if isinstance(outer, Block) else outer
        self._settings: dict[str, Setting] = {}
        self._included: set[Path] = set()
        parts = list(parts)
        self._start = parts[0] if parts else None
        for part in parts:
            self.add(part)

    def add(self, span: Span) -> None:
        for key, value in syntax.records(span):
            name = key.text
            if "$" in name and self._outer:
                name = self._outer.expand(key).text
                if value is None and "=" in name:
                    self.add(key.replaced_by(name))
                    continue
            if name.casefold() == "include" and value:
                self.include(value)
            elif name:
                self.put(name, value or key.replaced_by("true"))

    def put(self, name: str, value: Span) -> None:
        # CNTK merges a block in [ ] into the one before. One in { } replaces it, like any other value.
        earlier = self._settings.get(name.casefold())
        parts = earlier.parts if earlier and value.first == "[" and syntax.is_group(earlier.parts[-1]) else []
        parts.append(value)
        if self._outer and not (value.source.files or syntax.is_group(value)):
            self.context.overrides[value] = name
        self._settings[name.casefold()] = Setting(name, parts, self)

    def include(self, listed: Span) -> None:
        """Adds the files in `a.cntk+b.cntk`. As in CNTK, a file that is already there is not added again."""
        including = listed.source.files[-1] if listed.source.files else None
        for path in self.context.folders.locate_all(self.expand(listed).text, including):
            text = self.context.budget.read(path, listed)
            if path.resolve() not in self._included:
                self._included.add(path.resolve())
                self.add(text)

    def detach(self) -> None:
        self._outer = None

    @property
    def settings(self) -> list[Setting]:
        return list(self._settings.values())

    def error(self, message: str, hint: str | None = None) -> ConvertorError:
        return self._start.error(f"{self.name} {message}", hint) if self._start else ConvertorError(message, hint)

    def own(self, name: str) -> Setting | None:
        setting = self._settings.get(name.casefold())
        if setting is None:
            return None
        self.context.used.add(value := setting.parts[-1])
        return None if value.first == "d" and value.text == "default" else setting

    def get(self, name: str) -> Setting | None:
        """The setting here, or in the nearest enclosing block."""
        if name.casefold() in self._settings or not (self._outer and self._inherits):
            return self.own(name)
        return self._outer.get(name)

    def require(self, name: str) -> Setting:
        if found := next(self._definitions(name), None):
            return found
        raise self.error(f"has no setting {name}")

    def block(self, setting: Setting) -> Block:
        if not setting.is_block:
            raise setting.error(f"must be a block in [ ] or {{ }}, not {setting.text[:80]!r}")
        parts = [setting.value] if setting.is_variable else setting.parts
        return Block(setting.name, parts, self)

    def children(self) -> list[Block]:
        return [self.block(setting) for setting in self._settings.values() if setting.is_block]

    def sorted_children(self) -> list[Block]:
        """CNTK's readers go through the blocks in alphabetical order, so that decides which stream is the first."""
        return sorted(self.children(), key=lambda each: each.name.casefold())

    def expand(self, span: Span) -> Span:
        """The text with each $name$ replaced by its value."""
        if whole := syntax.VARIABLE.fullmatch(text := span.text):
            # A block that is used whole keeps its lines, and its variables are expanded when they are needed.
            variable = self._variable(whole[1], span)
            if syntax.is_group(variable.parts[-1]):
                return variable.parts[-1]
            if syntax.is_group(variable.value):
                return variable.value

        def value(name: str) -> str:
            found = self._variable(name, span).text
            self.context.budget.spend(len(found), span)
            return found

        expanded, count = syntax.VARIABLE.subn(lambda match: value(match[1]), text)
        return span.replaced_by(expanded) if count else span

    def _variable(self, name: str, used: Span) -> Setting:
        """CNTK expands a command's whole text before it parses it, so the outermost definition counts."""
        # `deviceId = $DeviceId$` is the usual way to ask for a value on the command line.
        definitions = [each for each in self._definitions(name) if each.parts[-1] != used]
        if not definitions:
            raise used.error(f"the variable ${name}$ is not defined", f"give it with --set {name}=VALUE")
        inner, outer = definitions[0], definitions[-1]
        if inner is not outer and "$" not in inner.parts[-1].text and inner.parts[-1].text != outer.parts[-1].text:
            self.context.warn(f"{used.place}: as in CNTK, ${name}$ comes from {outer.place}, not from {inner.place}")
        return outer

    def _definitions(self, name: str) -> Iterator[Setting]:
        if setting := self.own(name):
            yield setting
        if self._outer:
            yield from self._outer._definitions(name)
