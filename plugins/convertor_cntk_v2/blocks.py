"""The functions of a file that is being written, and the blocks around them.

Inside a block, a function sees only parameters, the block's arguments and the outputs of the block's other functions.
Blocks are kept from the source file. One gains an argument when a function in it needs another value, and is opened
(its functions move one level out) when something outside needs a value that is none of its outputs.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any

from convertor_cntk_v2.primitives import BLOCK, NO_OP


@dataclass(eq=False, slots=True)
class Call:
    """A function to write. `fields` are the entries of its dictionary, apart from those that are attributes here."""

    uid: str
    code: int | None
    name: str
    fields: dict[str, Any]
    inputs: list[str] = field(default_factory=list)
    parent: Call | None = None
    """The block around it."""
    root: Call | None = None
    arguments: dict[str, str] = field(default_factory=dict)
    """These two are a block's: its last function, and what each of its placeholders stands for."""

    def output(self, index: int = 0) -> str:
        return f"{self.uid}_Output_{index}"

    def add_argument(self, key: str, uid: str, before: Container[str]) -> None:
        """The order of the arguments decides that of the model's inputs, so one takes the place of what it replaces."""
        items = list(self.arguments.items())
        items.insert(next((index for index, (old, _) in enumerate(items) if old in before), len(items)), (key, uid))
        self.arguments = dict(items)


def enclosing(block: Call | None) -> Iterator[Call]:
    """The block itself and those around it, innermost first."""
    while block is not None:
        yield block
        block = block.parent


def common_block(first: Call | None, second: Call | None) -> Call | None:
    if first is second:
        return first
    around_first = set(enclosing(first))
    return next((block for block in enclosing(second) if block in around_first), None)


class Ordering:
    """The functions that `root` needs, in an order in which CNTK can load them: each after those that it reads."""

    def __init__(self, root: Call, owners: dict[str, Call], shortcuts: dict[str, str], parameters: set[str]) -> None:
        """`owners` has the function of each output. `shortcuts` replaces the uids that opened blocks no longer have."""
        self.calls: list[Call] = []
        self.variables: dict[str, None] = {}
        """The inputs, parameters and placeholders that they read. A placeholder with an output's uid closes a loop."""
        self._owners, self._shortcuts, self._parameters = owners, shortcuts, parameters
        self._inner_parameters: dict[Call, dict[str, None]] = {}
        is_finished, path = {root: False}, [(root, self._dependencies(root))]
        while path:
            call, remaining = path[-1]
            for uid, owner in remaining:
                if owner not in is_finished:
                    is_finished[owner] = False
                    path.append((owner, self._dependencies(owner)))
                    break
                if not is_finished[owner]:
                    self.variables[uid] = None
            else:
                is_finished[path.pop()[0]] = True
                self.calls.append(call)

    def _dependencies(self, call: Call) -> Iterator[tuple[str, Call]]:
        """Each output that the function reads, with its owner. Also brings the function's inputs up to date."""
        if call.code == BLOCK and call.root:
            yield "", call.root
            # The block's functions are finished now, so it is known which of its placeholders they read.
            call.arguments = {
                key: resolve(uid, self._shortcuts) for key, uid in call.arguments.items() if key in self.variables
            }
            call.inputs = [*self._inner_parameters.get(call, ()), *call.arguments.values()]
        else:
            call.inputs = [resolve(uid, self._shortcuts) for uid in call.inputs]
        for uid in call.inputs:
            if uid in self._owners:
                yield uid, self._owners[uid]
                continue
            self.variables[uid] = None
            if uid in self._parameters and (block := next(filter(_is_closed, enclosing(call.parent)), None)):
                self._inner_parameters.setdefault(block, {})[uid] = None


def resolve(uid: str, shortcuts: dict[str, str]) -> str:
    while uid in shortcuts:
        uid = shortcuts[uid]
    return uid


def _is_closed(block: Call) -> bool:
    return block.code != NO_OP
