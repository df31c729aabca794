"""What happens when a program uses a part of CNTK that is not here."""

from __future__ import annotations

from typing import Any, NoReturn

from convertor import ConvertorError

POINTER = "convertor.compat serves inference only; for the rest, export to PyTorch: convertor MODEL model.py"


class UnsupportedError(ConvertorError):
    """No `ValueError` or `RuntimeError`, so that a handler written for CNTK's own errors does not hide it."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what} is not supported", POINTER)


class MismatchError(ValueError, RuntimeError, TypeError):
    """Shapes or axes that do not fit. CNTK raised any of the three, depending on where it noticed."""


def missing_attribute(owner: str, name: str) -> AttributeError:
    return AttributeError(f"{owner} has no attribute {name!r}\nhint: {POINTER}", name=name)


def require_defaults(function: str, **given: tuple[Any, Any]) -> None:
    """Refuse each argument whose value differs from the one that is supported: `name=(value, supported)`."""
    for name, (value, supported) in given.items():
        if value != supported:
            raise UnsupportedError(f"{function} with {name}={value!r}")


class Explained:
    """Gives a class's missing attributes the pointer."""

    def __getattr__(self, name: str) -> Any:
        raise missing_attribute(type(self).__name__, name)


class _Lacking(type):
    def __call__(cls, *arguments: Any, **keywords: Any) -> NoReturn:
        raise UnsupportedError(f"cntk's {lacking_name(cls)}")

    def __getattr__(cls, name: str) -> type:
        if name.startswith("_"):
            raise AttributeError(name)
        return lacking(f"{cls.__name__}.{name}")

    __getitem__ = __call__


def lacking_name(cls: type) -> str:
    """A program's subclass is reported under the name of its base."""
    return cls.__mro__[-2].__name__


def lacking(name: str) -> type:
    """A stand-in that can be imported, subclassed and named as a default argument, but not called."""
    return _Lacking(name, (), {})
