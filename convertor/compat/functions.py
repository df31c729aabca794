"""`Function`: a primitive, a block, or a composite, which stands for a root and all that it reads."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

from convertor.compat import printing, search
from convertor.compat.arithmetic import Arithmetic
from convertor.compat.cloning import CloneMethod, cloned
from convertor.compat.errors import UnsupportedError, missing_attribute
from convertor.compat.evaluation import Evaluation
from convertor.compat.later import later
from convertor.compat.primitives import in_api_order
from convertor.compat.to_graph import Lowered, Operation
from convertor.compat.variables import Constant, Parameter, Variable, new_uid, new_variable

_TRAINING = {"backward", "grad", "declare_args", "set_attribute", "print_node_timing", "train"}
_DIFFER_IN_TRAINING = ("BatchNormalization", "Dropout")


class Function(Arithmetic):
    _op_name: str
    _name: str
    _uid: str
    _outputs: tuple[Variable, ...] = ()
    _operands: Sequence[Variable] = ()
    """In the order of its node. A block's are its weights, and then what its placeholders stand for."""
    _operation: Operation | None = None
    _attributes: Mapping[str, Any] | None = None
    _root: Function | None = None
    """A composite's last function."""
    _body: Function | None = None
    _placeholders: Sequence[Variable] = ()
    """These two are a block's: its last function, and its arguments."""
    _evaluation: Evaluation | None = None

    def __init__(self, definition: Callable[..., Any]) -> None:
        """As a decorator: the function that a Python function builds from its arguments."""
        vars(self).update(vars(as_composite(later("signatures").defined_by(definition))))

    @property
    def name(self) -> str:
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self.set_name(name)

    def set_name(self, name: str) -> None:
        if self._name:
            raise ValueError(f"the function is named {self._name!r} already")
        self._name = name

    @property
    def uid(self) -> str:
        return self._uid

    @property
    def op_name(self) -> str:
        return self._op_name

    @property
    def is_composite(self) -> bool:
        return self._root is not None

    @property
    def is_primitive(self) -> bool:
        return self._root is None

    @property
    def is_block(self) -> bool:
        return self._body is not None

    @property
    def root_function(self) -> Function:
        return self._root or self

    @property
    def block_root(self) -> Function:
        if self._body is None:
            raise ValueError(f"{self} is not a block")
        return self._body

    @property
    def block_arguments_mapping(self) -> list[tuple[Variable, Variable]]:
        """Each placeholder inside a block, with the variable that it stands for."""
        if self._body is None:
            raise ValueError(f"{self} is not a block")
        bound = self._operands[len(self._operands) - len(self._placeholders) :]
        return list(zip(self._placeholders, bound, strict=True))

    @property
    def attributes(self) -> dict[str, Any]:
        if self._attributes is None and self._operation and (self._operation.attributes or self._operation.formula):
            raise UnsupportedError(f"reading the attributes of a {self._op_name} that is not from a CNTK v2 file")
        return dict(self._attributes or {})

    @property
    def outputs(self) -> tuple[Variable, ...]:
        root = self._root or self
        return tuple(root._operands) if root._combines else root._outputs

    @property
    def output(self) -> Variable:
        if len(outputs := self.outputs) != 1:
            raise RuntimeError(f"the function has {len(outputs)} outputs; choose one from its `outputs`")
        return outputs[0]

    @property
    def inputs(self) -> tuple[Variable, ...]:
        return tuple(self._inputs(as_written=True))

    @property
    def arguments(self) -> tuple[Variable, ...]:
        if self._evaluation:  # Programs ask at every call.
            return self._evaluation.arguments
        return tuple(each for each in self.inputs if each._tensor is None)

    signature = arguments

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(each.as_parameter() for each in dict.fromkeys(self._inputs()) if each.is_parameter)

    @property
    def constants(self) -> tuple[Constant, ...]:
        return tuple(each.as_constant() for each in dict.fromkeys(self._inputs()) if each.is_constant)

    @property
    def placeholders(self) -> tuple[Variable, ...]:
        return tuple(each for each in dict.fromkeys(self._inputs()) if each.is_placeholder)

    @property
    def _combines(self) -> bool:
        return self._op_name == "Combine" and self._body is None

    def _inputs(self, *, as_written: bool = False) -> list[Variable]:
        """A primitive's own, or a composite's leaves. `as_written` gives a product's as in `times(x, W)`."""
        if self._root is None:
            return in_api_order(self._operation, self._operands, as_written)
        leaves: dict[Variable, None] = {}
        seen, pending = {self._root}, self._root._inputs(as_written=as_written)[::-1]
        while pending:
            if (owner := (variable := pending.pop())._owner) is None:
                leaves[variable] = None
            elif owner not in seen:
                seen.add(owner)
                pending += owner._inputs(as_written=as_written)[::-1]
        return list(leaves)

    def _walk(self, stop: Container[Variable] = ()) -> Iterator[Function]:
        """The root and each function that it reads, those inside blocks too, but none behind a variable in `stop`."""
        seen, pending = set(), [self.root_function]
        while pending:
            if (function := pending.pop()) not in seen:
                seen.add(function)
                yield function
                pending += [each._owner for each in function._operands if each._owner and each not in stop]
                pending += [function._body] if function._body else []

    def _connect(self) -> None:
        """Say what its placeholders and outputs stand for, if it only passes values on."""
        if self._body:
            for placeholder, bound in self.block_arguments_mapping:
                placeholder._stands_for = bound
        if self._operation is None and not self._combines:
            for output, passed in zip(self._outputs, self._body.outputs if self._body else self._operands, strict=True):
                output._stands_for = passed

    def eval(self, arguments: Any = None, outputs: Any = None, device: Any = None, as_numpy: bool = True) -> Any:
        """The one output, or a dictionary by variable if there are several."""
        results = (self._evaluation or self._evaluated()).run(arguments, _chosen(outputs), as_numpy)
        return results if len(results) > 1 else results.popitem()[1]

    def forward(
        self,
        arguments: Any,
        outputs: Any = None,
        keep_for_backward: Any = None,
        device: Any = None,
        as_numpy: bool = True,
    ) -> tuple[None, dict[Variable, Any]]:
        for function in self._walk() if keep_for_backward else ():
            if function._operation and function._operation.op in _DIFFER_IN_TRAINING:
                raise UnsupportedError(f"forward with keep_for_backward, which runs {function.op_name} as in training,")
        return None, (self._evaluation or self._evaluated()).run(arguments, _chosen(outputs), as_numpy)

    def _evaluated(self) -> Evaluation:
        composite = as_composite(self)
        if unbound := composite.placeholders:
            raise ValueError(f"{unbound[0]} is not bound; call the function with an input variable first")
        evaluation = Evaluation(composite.arguments, self.outputs)
        if self.is_composite:
            self._evaluation = evaluation
        return evaluation

    def argument_map(self, *values: Any, **named: Any) -> dict[Variable, Any]:
        arguments = self.arguments
        if len(values) + len(named) != len(arguments):
            raise TypeError(f"CNTK Function expected {len(arguments)} arguments, got {len(values) + len(named)}")
        rest = {each.name: each for each in arguments[len(values) :]}
        if unknown := named.keys() - rest.keys():
            raise TypeError(f"the function has no further argument named {min(unknown)!r}")
        return dict(zip(arguments, values, strict=False)) | {rest[name]: value for name, value in named.items()}

    def __call__(self, *values: Any, **named: Any) -> Any:
        """With variables or functions, a new function of those. With data, the results."""
        bound = self.argument_map(*values, **named)
        if any(isinstance(each, Variable | Function) for each in bound.values()):
            return self.clone(CloneMethod.share, bound)
        results = self.forward(bound)[1]
        return tuple(results[each] for each in self.outputs) if len(results) > 1 else results.popitem()[1]

    def __rshift__(self, other: Any) -> Any:
        outputs = self.outputs
        if isinstance(other, tuple):
            return combine([each(outputs[index if outputs[1:] else 0]) for index, each in enumerate(other)])
        return other(*outputs) if outputs[1:] else other(self)

    def __lshift__(self, other: Any) -> Any:
        return self(other)

    def __getitem__(self, key: Any) -> Any:
        return self.outputs[key] if len(self.outputs) > 1 else super().__getitem__(key)

    def clone(self, method: CloneMethod | str, substitutions: Mapping[Any, Any] | None = None) -> Function:
        if self._root is None:
            return combine([self]).clone(method, substitutions)
        replacements = {variable_of(old): variable_of(new) for old, new in (substitutions or {}).items()}
        if all(each in replacements for each in self.outputs):
            return combine([replacements[each] for each in self.outputs])
        return checked(as_composite(cloned(self._root, CloneMethod(method), replacements), self._name))

    def replace_placeholders(self, substitutions: Mapping[Any, Any]) -> Function:
        """Changes the function itself."""
        replacements = {variable_of(old): variable_of(new) for old, new in substitutions.items()}
        if not all(each.is_placeholder for each in replacements):
            raise ValueError("only placeholders can be replaced; `clone` replaces other variables")
        for function in list(self._walk()):
            function._operands = [replacements.get(each, each) for each in function._operands]
            function._connect()
            for output in function._outputs:
                output._type = None
        return checked(self)

    def replace_placeholder(self, substitution: Any) -> Function:
        if len(unbound := self.placeholders) != 1:
            raise ValueError(f"the function has {len(unbound)} placeholders, not one")
        return self.replace_placeholders({unbound[0]: substitution})

    def update_signature(self, *types: Any, **named: Any) -> None:
        """Turns its placeholders into inputs of these types or shapes."""
        given = self.argument_map(*types, **named)
        typed_input = later("signatures").typed_input
        self.replace_placeholders({old: typed_input(old.name, type) for old, type in given.items() if type is not None})

    def test(self, *arguments: Any, **keywords: Any) -> Any:
        return later("evaluator").average_over(self, *arguments, **keywords)

    def find_by_name(self, name: str, depth: int = 0) -> Any:
        return search.find_by_name(self, name, depth)

    def find_all_with_name(self, name: str, depth: int = 0) -> list[Any]:
        return search.find_all_with_name(self, name, depth)

    def __getattr__(self, name: str) -> Any:
        """A layer or weight of that name, or else an attribute of the one output."""
        if not name.startswith("_"):
            is_of_output = hasattr(Variable, name)
            if not is_of_output and (found := search.find_by_name(self._body or self, name, depth=1)) is not None:
                return found
            if is_of_output and len(self.outputs) == 1:
                return getattr(self.output, name)
            if name in _TRAINING:
                raise UnsupportedError(f"Function.{name}")
        raise missing_attribute("the function", name)

    def save(self, filename: Any, format: Any = None, use_external_files_to_store_parameters: bool = False) -> None:
        later("files").save_model(self, filename, format, use_external_files_to_store_parameters)

    def restore(self, filename: Any) -> None:
        later("files").restore_weights(self, filename)

    @staticmethod
    def load(model: Any, device: Any = None, format: Any = None) -> Function:
        loaded: Function = later("files").load_model(model, device, format)
        return loaded

    def __str__(self) -> str:
        return printing.signature(self)

    def __repr__(self) -> str:
        return printing.outline(self)


def _chosen(outputs: Any) -> tuple[Variable, ...] | None:
    if outputs is None:
        return None
    return tuple(map(variable_of, [outputs] if isinstance(outputs, Variable | Function) else outputs))


def variable_of(operand: Any) -> Variable:
    """The variable that a function holds for an operand: a function's one output, or a constant for an array."""
    if isinstance(operand, Function):
        operand = operand.output
    if not isinstance(operand, Variable):
        if operand is None or isinstance(operand, str):
            raise TypeError(f"expected a variable, a function or an array, but got {operand!r}")
        operand = Constant(operand)
    return operand if type(operand) is Variable else operand._as(Variable)


def new_function(op_name: str, name: str, uid: str = "", **fields: Any) -> Function:
    function = Function.__new__(Function)
    function._op_name, function._name, function._uid = op_name, name, uid or new_uid(op_name)
    function.__dict__.update({f"_{key}": value for key, value in fields.items()})
    return function


def with_outputs(function: Function, names: Iterable[str]) -> Function:
    """Give a new primitive or block its outputs, and return it as a composite."""
    function._outputs = tuple(
        new_variable("Output", name, f"{function.uid}_Output_{index}", owner=function)
        for index, name in enumerate(names)
    )
    function._connect()
    return checked(as_composite(function, function.name))


def checked(function: Function) -> Function:
    """Refuses operands that do not fit, at once as CNTK does."""
    Lowered(function.outputs, only_untyped=True).require_types()
    return function


def as_composite(root_function: Function, name: str = "") -> Function:
    if not isinstance(root_function, Function):
        raise TypeError(f"expected a function, but got {root_function!r}")
    if root_function.is_composite:
        return root_function
    return new_function("CompositeFunctionOpName", name, new_uid("CompositeFunction"), root=root_function)


def combine(*operands: Any, name: str = "") -> Function:
    """A function with the outputs of all operands."""
    listed = operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands
    outputs = [out for each in listed for out in (each.outputs if isinstance(each, Function) else [variable_of(each)])]
    return as_composite(new_function("Combine", name, operands=outputs), name)


def alias(x: Any, name: str = "") -> Function:
    return with_outputs(new_function("NoOp", name, operands=[variable_of(x)]), [name])


def as_block(
    composite: Function, block_arguments_map: Any, block_op_name: str, block_instance_name: str = ""
) -> Function:
    bound = {variable_of(inner): variable_of(outer) for inner, outer in block_arguments_map}
    if set(composite.arguments) != bound.keys() or not all(each.is_placeholder for each in bound):
        raise ValueError("the arguments of a block must be placeholders, and each must be mapped")
    for output in (output for function in composite._walk() for output in function._outputs):
        output._type = None
    operands = [*(each for each in composite._inputs() if each._tensor is not None), *bound.values()]
    fields = {"operands": operands, "placeholders": list(bound), "body": composite.root_function}
    block = new_function(block_op_name, block_instance_name, new_uid("Block"), **fields)
    return with_outputs(block, [block_instance_name] * len(composite.outputs))
