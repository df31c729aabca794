"""Inputs, placeholders, parameters, constants and the outputs of functions."""

from __future__ import annotations

from itertools import count
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from convertor.compat.arithmetic import Arithmetic
from convertor.compat.axes import UNKNOWN_SHAPE, Axis, FreeDimension, dynamic_axes_of, dynamic_fields, shape_tuple
from convertor.compat.errors import Explained, MismatchError, UnsupportedError, missing_attribute
from convertor.compat.initializers import RandomInitializer, Undrawn, require_drawn
from convertor.compat.to_graph import type_of
from convertor.ir import DEFAULT_SEQUENCE_AXIS, Array, DType, Model, Tensor, TensorType

if TYPE_CHECKING:
    from convertor.compat.functions import Function

_numbers = count(1_000_000)  # Above the uids in files.
_BATCH_ONLY = (Axis.default_batch_axis(),)
_View = TypeVar("_View", bound="Variable")


def new_uid(kind: str) -> str:
    return f"{kind}{next(_numbers)}"


class Record(dict[str, Any]):
    """A dictionary whose entries are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise missing_attribute("the record", name)
        return self[name]


class Variable(Arithmetic, Explained):
    """A parameter or constant is a plain `Variable` among a function's inputs, and of its own class elsewhere.

    Both objects share their attributes, and are equal.
    """

    assignments: ClassVar[int] = 0
    """How often any weight has been assigned. While this stays the same, no prepared function is out of date."""

    _kind: str
    _name: str
    _uid: str
    _hash: int
    _type: TensorType | None = None
    _tensor: Tensor | None = None
    _owner: Function | None = None
    _stands_for: Variable | None = None
    """What a block's placeholder, or the output of a block or an alias, passes on."""
    _origin: tuple[Model, str] | None = None
    """The file that it or its original came from, and its uid there. `save` keeps that file's blocks."""
    _sparse = False

    def __init__(
        self,
        shape: Any = None,
        dtype: Any = None,
        needs_gradient: bool = False,
        is_sparse: bool = False,
        dynamic_axes: Any = None,
        name: str = "",
    ) -> None:
        self._identify("Input", name)
        axes = Axis.default_input_variable_dynamic_axes() if dynamic_axes is None else dynamic_axes
        self._type = TensorType(element_type(dtype), self._sizes(shape), sparse=is_sparse, **dynamic_fields(axes))

    def _identify(self, kind: str, name: str, uid: str = "") -> None:
        self._kind, self._name, self._uid, self._hash = kind, name, uid or new_uid(kind), next(_numbers)

    def _sizes(self, shape: Any) -> tuple[int | str, ...]:
        return tuple(size if size >= 0 else f"{self._uid}_dim{axis}" for axis, size in enumerate(shape_tuple(shape)))

    @property
    def name(self) -> str:
        return self._name

    @property
    def uid(self) -> str:
        return self._uid

    @property
    def shape(self) -> tuple[int, ...]:
        if (type := type_of(self)) is None or type.shape is None:
            return UNKNOWN_SHAPE
        return tuple(size if isinstance(size, int) else FreeDimension for size in type.shape)

    @property
    def dtype(self) -> Any:
        return None if (type := type_of(self)) is None or type.dtype is None else type.dtype.numpy.type

    @property
    def dynamic_axes(self) -> tuple[Axis, ...]:
        if (type := type_of(self)) is None:
            return Axis.unknown_dynamic_axes()
        is_from_exe = self._origin and not any(each.uid for each in self._origin[0].graph.inputs)
        if is_from_exe and type.sequence == DEFAULT_SEQUENCE_AXIS:
            return Axis.default_batch_axis(), Axis("")  # cntk.exe gave its axis no name.
        return dynamic_axes_of(type)

    @property
    def is_sparse(self) -> bool:
        return self._sparse or (not self.is_output and (type := type_of(self)) is not None and type.sparse)

    @property
    def is_input(self) -> bool:
        return self._kind == "Input"

    @property
    def is_output(self) -> bool:
        return self._kind == "Output"

    @property
    def is_parameter(self) -> bool:
        return self._kind == "Parameter"

    @property
    def is_constant(self) -> bool:
        return self._kind == "Constant"

    @property
    def is_placeholder(self) -> bool:
        return self._kind == "Placeholder"

    @property
    def needs_gradient(self) -> bool:
        if self.is_output:
            raise UnsupportedError("needs_gradient of an output")
        return self.is_parameter

    @property
    def owner(self) -> Function:
        if self._owner is None:
            raise RuntimeError(f"{self} is no function's output, so it has no owner")
        return self._owner

    def has_batch_axis(self) -> bool:
        return any(axis.is_batch_axis for axis in self.dynamic_axes)

    def has_sequence_axis(self) -> bool:
        return any(axis.is_sequence_axis for axis in self.dynamic_axes)

    def as_parameter(self) -> Parameter:
        return self._as(Parameter)

    def as_constant(self) -> Constant:
        return self._as(Constant)

    def _as(self, cls: type[_View]) -> _View:
        if cls is not Variable and self._kind != cls.__name__:
            raise TypeError(f"{self} is not a {cls.__name__}")
        view = cls.__new__(cls)
        view.__dict__ = self.__dict__
        return view

    def _specific(self) -> Variable:
        return self.as_parameter() if self.is_parameter else self.as_constant() if self.is_constant else self

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Variable) and len(outputs := list(getattr(other, "outputs", []))) == 1:
            other = outputs[0]  # A function stands for its output.
        return isinstance(other, Variable) and self.__dict__ is other.__dict__

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        marks = {"defaultBatchAxis": "#", "defaultDynamicAxis": "*", "UnknownAxes": "???"}
        axes = ", ".join(marks.get(axis.name, axis.name) for axis in self.dynamic_axes)
        sizes = " x ".join({FreeDimension: "*", UNKNOWN_SHAPE[0]: "???"}.get(size, str(size)) for size in self.shape)
        return f"{self._kind}('{self._name or self._uid}', [{axes}], [{sizes}])"


class _Stored(Variable):
    def _store(self, kind: str, name: str, elements: Any, shape: Any, dtype: Any) -> None:
        is_random = isinstance(elements, RandomInitializer)
        array = np.array(0 if is_random else elements, element_type(dtype or _own_dtype(elements)).numpy)
        if shape is not None and array.ndim == 0:
            if min(shape_tuple(shape), default=0) < 0:
                raise UnsupportedError(f"a {kind} whose shape is to be inferred")
            array = np.full(shape_tuple(shape), array)
        elif shape is not None and shape_tuple(shape) != array.shape:
            raise ValueError(f"the shape {shape} is not that of the value, {array.shape}")
        self._identify(kind, name)
        self._tensor = Undrawn(array) if is_random else Tensor(array)
        self._type = self._tensor.type

    @property
    def value(self) -> Array:
        assert self._tensor is not None
        require_drawn(self._tensor, self._name)
        return np.array(self._tensor.numpy(), order="C")

    @value.setter
    def value(self, elements: Any) -> None:
        array = np.array(elements, self.dtype)
        if array.shape != self.shape:
            raise MismatchError(f"{self} cannot take a value of the shape {array.shape}")
        self._tensor = Tensor(array)
        Variable.assignments += 1

    def set_value(self, value: Any) -> None:
        self.value = value

    def asarray(self) -> Array:
        return self.value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.value, dtype)


class Parameter(_Stored):
    def __init__(
        self, shape: Any = None, init: Any = None, dtype: Any = None, device: Any = None, name: str = ""
    ) -> None:
        self._store("Parameter", name, 0 if init is None else init, shape, dtype)


class Constant(_Stored):
    def __init__(
        self, value: Any = None, shape: Any = None, dtype: Any = None, device: Any = None, name: str = ""
    ) -> None:
        self._store("Constant", name, 0 if value is None else value, shape, dtype)


def _own_dtype(elements: Any) -> Any:
    return elements.dtype if isinstance(elements, np.ndarray) and elements.dtype.kind == "f" else None


def element_type(dtype: Any) -> DType:
    found = np.dtype(np.float32 if dtype is None or str(dtype) == "float" else dtype)
    return DType.of(found) if found.kind == "f" else DType.FLOAT32


def new_variable(kind: str, name: str, uid: str = "", **fields: Any) -> Variable:
    variable = Variable.__new__(Variable)
    variable._identify(kind, name, uid)
    variable.__dict__.update({f"_{key}": value for key, value in fields.items()})
    return variable


def input_variable(
    shape: Any,
    dtype: Any = None,
    needs_gradient: bool = False,
    is_sparse: bool = False,
    dynamic_axes: Any = _BATCH_ONLY,
    name: str = "",
) -> Variable:
    return Variable(shape, dtype, needs_gradient, is_sparse, dynamic_axes, name)


def placeholder(shape: Any = None, dynamic_axes: Any = None, name: str = "") -> Variable:
    variable = new_variable("Placeholder", name)
    if shape is not None:
        axes = {"batch": True, "sequence": DEFAULT_SEQUENCE_AXIS}
        if dynamic_axes is not None and tuple(dynamic_axes) != Axis.unknown_dynamic_axes():
            axes = dynamic_fields(dynamic_axes)
        variable._type = TensorType(DType.FLOAT32, variable._sizes(shape), **axes)  # type: ignore[arg-type]
    return variable
