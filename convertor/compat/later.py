"""CNTK's variables and functions have methods for what is built on them: operators, files, tests."""

from importlib import import_module
from typing import Any


def later(module: str) -> Any:
    """A module of this package that imports the caller's, and so can be imported only when a method runs."""
    return import_module(f"convertor.compat.{module}")
