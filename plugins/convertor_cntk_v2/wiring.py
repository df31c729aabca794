"""Resolves each uid of a file to the variable or computed output behind it.

Uids are unique across blocks, so inlining needs no scopes.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

from convertor import ConvertorError
from convertor_cntk_v2.primitives import BLOCK, COMBINE, NO_OP, PRIMITIVES, TOP_K, UNPACK_SEQUENCE
from convertor_cntk_v2.records import Record

INPUT, PARAMETER, CONSTANT, PLACEHOLDER = 0, 2, 3, 4
_MOST_OUTPUTS = 64
"""CNTK's limit for one function."""
SECOND_OUTPUTS = {TOP_K: "_TopKIndexMask", UNPACK_SEQUENCE: "_UnpackSequenceMask"}


class Function:
    """A primitive, a block or, with the code None, a user-defined function."""

    __slots__ = ("arguments", "attributes", "code", "inputs", "label", "name", "record", "root", "uid")

    def __init__(self, entries: dict[str, Any], position: int) -> None:
        self.uid = Record(entries, f"function {position}").get("uid", str)
        self.record = record = Record(entries, f"function {self.uid!r}")
        self.name = record.get("name", str, "")
        self.inputs = record.each("inputs", str)
        user_defined = entries.get("type") == "UserDefinedFunction"
        self.code = None if user_defined else record.get("op", int)
        self.attributes = Record(record.get("attributes", dict, {} if user_defined else None), record.owner)
        self.label = self.root = ""
        self.arguments: list[tuple[str, str]] = []
        if self.code == BLOCK:
            self.label = record.get("block_function_op_name", str, "")
            self.root = Record(record.get("block_function_composite", dict), record.owner).get("root", str)
            keys = record.each("block_function_composite_arguments_map_keys", str)
            values = record.each("block_function_composite_arguments_map_values", str)
            if len(keys) != len(values):
                raise record.error(f"it binds {len(keys)} arguments to {len(values)} values")
            self.arguments = list(zip(keys, values, strict=True))

    @property
    def computes(self) -> bool:
        return self.code not in (BLOCK, COMBINE, NO_OP)

    @property
    def operands(self) -> list[str]:
        """Its inputs. For a block, what its arguments stand for, without the parameters inside it."""
        return [value for _, value in self.arguments] if self.code == BLOCK else self.inputs

    @property
    def output_count(self) -> int:
        """How many outputs it is known to have, if it is no block."""
        if self.code == COMBINE:
            return len(self.inputs)
        if self.code == UNPACK_SEQUENCE and self.attributes.get("sequenceUnpackSuppressMaskOutput", bool, False):
            return 1
        return 2 if self.code in SECOND_OUTPUTS else 1

    def output_uid(self, index: int) -> str:
        if self.code != COMBINE:
            return f"{self.uid}_Output_{index}"
        if index >= len(self.inputs):
            raise self.record.error(f"it has no output {index}")
        return self.inputs[index]

    def output_name(self, index: int) -> str:
        return self.name + SECOND_OUTPUTS.get(self.code or 0, "") if index and self.name else self.name


class Link(NamedTuple):
    """A uid, resolved through aliases and blocks to `source`, a variable or a computed output."""

    source: str
    target: str | None
    """The uid that this one is a direct alias of."""
    function: Function | None
    """Whose output the uid is. None for a variable or a block's argument."""
    output: int
    height: int
    """How many block levels further out than its source the uid is."""
    distance: int


class Wiring:
    """The functions and variables of a file by uid, and in `links` every uid that has been resolved."""

    def __init__(self, model: Record) -> None:
        self.name = model.get("name", str, "")
        self.functions: dict[str, Function] = {}
        self.variables: dict[str, Record] = {}
        self.links: dict[str, Link] = {}
        self._arguments: dict[str, str] = {}
        self._output_counts: dict[Function, int] = {}
        for position, entries in enumerate(model.each("primitive_functions", dict)):
            self._add_function(Function(entries, position))
        for position, entries in enumerate(model.each("inputs", dict)):
            self._add_variable(entries, position)
        self.root = root = self._function(model.get("root", str), model)
        self.outputs = [root.output_uid(index) for index in range(self.output_count(root))]
        self._resolve_all(model)

    @cached_property
    def parents(self) -> dict[Function, Function | None]:
        """The innermost block around each function, or None at the top level. A block precedes its functions."""
        parents: dict[Function, Function | None] = {}
        pending: list[tuple[Function | None, Function | None]] = [(self.root, None)]
        while pending:
            function, parent = pending.pop()
            if function is not None and function not in parents:
                parents[function] = parent
                if function.code == BLOCK:
                    pending.append((self.functions[function.root], function))
                pending += [(self.links[uid].function, parent) for uid in function.operands]
        return parents

    def variables_in_order(self) -> list[str]:
        """The variables that top-level functions read, depth first from the root. CNTK lists a model's inputs so."""
        found: dict[str, None] = {}
        visited, pending = {self.root}, self.root.operands[::-1]
        while pending:
            function = self.links[uid := pending.pop()].function
            if function is None:
                found[uid] = None
            elif function not in visited:
                visited.add(function)
                pending += function.operands[::-1]
        return list(found)

    def _add_function(self, function: Function) -> None:
        if self.functions.setdefault(function.uid, function) is not function:
            raise function.record.error("another function has the same uid")
        for key, value in function.arguments:
            if self._arguments.setdefault(key, value) != value:
                raise function.record.error(f"its argument {key!r} is bound twice")

    def _add_variable(self, entries: dict[str, Any], position: int) -> None:
        uid = Record(entries, f"variable {position}").get("uid", str)
        variable = Record(entries, f"variable {uid!r}")
        kind = variable.get("kind", int)
        if kind not in (INPUT, PARAMETER, CONSTANT, PLACEHOLDER):
            raise variable.error(f"its kind, {kind}, is unknown")
        if self.variables.setdefault(uid, variable) is not variable and kind != PLACEHOLDER:
            raise variable.error("another variable has the same uid")

    def _resolve_all(self, model: Record) -> None:
        for uid, variable in self.variables.items():
            self._resolve(uid, variable)
        for function in self.functions.values():
            for uid in function.inputs:
                self._resolve(uid, function.record)
            for key, _ in function.arguments:
                self._resolve(key, function.record)
            for index in range(min(self.output_count(function), _MOST_OUTPUTS)):
                self._resolve(function.output_uid(index), function.record)
        for uid in self.outputs:
            self._resolve(uid, model)

    def _function(self, uid: str, user: Record) -> Function:
        if uid not in self.functions:
            raise user.error(f"its root, {uid!r}, is not in the file")
        return self.functions[uid]

    def output_count(self, function: Function) -> int:
        blocks: dict[Function, None] = {}
        while function.code == BLOCK and function not in self._output_counts:
            if function in blocks:
                raise function.record.error("the block contains itself")
            blocks[function] = None
            function = self._function(function.root, function.record)
        count = self._output_counts.get(function, function.output_count)
        for block in blocks:
            self._output_counts[block] = count
        return count

    def _resolve(self, uid: str, user: Record) -> None:
        way: dict[str, tuple[Function | None, int]] = {}
        while uid not in self.links:
            if uid in way:
                raise ConvertorError(f"{uid!r} stands for itself; the file is damaged")
            function, index, target = self._step(uid, user)
            if target is None:
                self.links[uid] = Link(uid, None, function, index, 0, 0)
            else:
                way[uid] = function, index
                uid = target
        for alias, (function, index) in reversed(way.items()):
            link = self.links[uid]
            rise = -1 if function is None else int(function.code == BLOCK)
            self.links[alias] = Link(link.source, uid, function, index, link.height + rise, link.distance + 1)
            uid = alias

    def _step(self, uid: str, user: Record) -> tuple[Function | None, int, str | None]:
        """The function and output that the uid names, if any, and the uid that it stands for, if any."""
        if uid in self._arguments:
            return None, 0, self._arguments[uid]
        owner, separator, digits = uid.rpartition("_Output_")
        function = self.functions.get(owner) if separator and digits.isdecimal() and len(digits) < 10 else None
        if function is None:
            # A placeholder with an output's uid is a forward reference, and must not turn into an input.
            if uid not in self.variables or (separator and self.variables[uid].get("kind", int) == PLACEHOLDER):
                raise user.error(f"it refers to {uid!r}, which is not in the file")
            return None, 0, None
        index = int(digits)
        if function.code == BLOCK:
            return function, index, self._function(function.root, function.record).output_uid(index)
        if function.code == COMBINE:
            return function, index, function.output_uid(index)
        is_known = function.code in PRIMITIVES or function.code == NO_OP
        if index >= (function.output_count if is_known else _MOST_OUTPUTS) or uid != function.output_uid(index):
            raise user.error(f"it refers to {uid!r}, but that function has no such output")
        if function.code != NO_OP:
            return function, index, None
        if len(function.inputs) != 1:
            raise function.record.error(f"it passes on {len(function.inputs)} inputs instead of one")
        return function, index, function.inputs[0]
