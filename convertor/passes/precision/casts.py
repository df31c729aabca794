"""Carries out a plan: retypes inputs, constants and results, and adds a Cast wherever a reader needs another type."""

from __future__ import annotations

from dataclasses import replace

from convertor.dialects.precision import PrecisionRules, Read, float_of, is_cast, with_dtype
from convertor.ir import DType, Node, Value
from convertor.passes.precision.plan import Plan
from convertor.passes.precision.type_graph import TypeGraph
from convertor.passes.precision.weight_statistics import can_represent, converted


def apply_plan(types: TypeGraph, plan: Plan, rules: PrecisionRules) -> None:
    casts = [
        group.node
        for group in types.groups
        if group.node and group.takes_any_type and group.results and is_cast(group.node)
    ]
    were_used = {node: bool(node.output.uses) for node in casts}
    _change_sources(types, plan, rules)
    caster = _Caster(types, rules)
    for group in types.groups:
        if not group.takes_any_type:
            for read in group.reads:
                caster.provide(read, plan.dtypes[group])
    _drop_needless_casts(types, rules, were_used)
    rules.finish()


def _change_sources(types: TypeGraph, plan: Plan, rules: PrecisionRules) -> None:
    changed: dict[Node, None] = {}
    for value, group in types.source.items():
        dtype = plan.dtypes[group]
        if float_of(value.type) is not dtype:
            value.type = with_dtype(value.type, dtype)
            if value.tensor is not None:
                value.tensor = converted(value.tensor, dtype)
            if value.producer:
                changed[value.producer] = None
    for node in changed:
        rules.retype(node)


class _Caster:
    """Casts a value only once to each type, in the graph that defines it, so never inside a loop that reads it."""

    def __init__(self, types: TypeGraph, rules: PrecisionRules) -> None:
        self._types, self._rules = types, rules
        self._made: dict[tuple[Value, DType], Value] = {}

    def provide(self, read: Read, dtype: DType) -> None:
        value = read.value
        if float_of(value.type) is dtype:
            return
        if isinstance(read.owner, Node):
            read.owner.set_input(read.position, self._uncast(value, dtype) or self._cast(value, dtype))
        else:
            read.owner.outputs[read.position] = self._cast(value, dtype, is_output=read.owner is self._types.root)

    def _uncast(self, value: Value, dtype: DType) -> Value | None:
        """The input of the widening Cast that produces the value, if that input has the type."""
        if value.producer and is_cast(value.producer) and can_represent(float_of(value.type) or dtype, dtype):
            source = value.producer.operands[0]
            return source if float_of(source.type) is dtype else None
        return None

    def _cast(self, value: Value, dtype: DType, *, is_output: bool = False) -> Value:
        """The model's outputs are handled first, so a Cast for an output is never one that was made before."""
        if (value, dtype) not in self._made:
            type = with_dtype(value.type, dtype)
            result = self._take_output_names(value) if is_output else Value(f"{value.label}_{dtype}".lstrip("_"))
            result.type = type
            self._types.graph_of[value].add(self._rules.cast(value, result))
            self._made[value, dtype] = result
        return self._made[value, dtype]

    def _take_output_names(self, output: Value) -> Value:
        """A new value with the output's names. The old value is renamed."""
        result = replace(output, tensor=None, private={})
        output.name, output.uid, output.aliases = f"{output.label}_{float_of(output.type)}", "", ()
        output.doc, output.metadata = "", {}
        for members in self._types.root.groups.values():
            members[:] = [result if each is output else each for each in members]
        return result


def _drop_needless_casts(types: TypeGraph, rules: PrecisionRules, were_used: dict[Node, bool]) -> None:
    roots = types.root.roots()
    for node, was_used in were_used.items():
        source, result = node.operands[0], node.output
        changes_nothing = float_of(source.type) is float_of(result.type)
        if result in roots:
            if changes_nothing:
                rules.make_identity(node)
        elif changes_nothing or (was_used and not result.uses):
            result.redirect(source)
            types.graph_of[result].remove(node)
