"""CNTK's random initializers. Its random numbers are not reproduced, so such a weight must be assigned before use."""

from __future__ import annotations

from typing import Any

from convertor.compat.errors import UnsupportedError
from convertor.ir import Tensor


class RandomInitializer:
    def __init__(self, *settings: Any, **named: Any) -> None:
        """No setting matters, since nothing is drawn."""


class Undrawn(Tensor):
    """Gives a randomly initialized weight its shape and type."""


def require_drawn(tensor: Tensor | None, name: str) -> None:
    if isinstance(tensor, Undrawn):
        raise UnsupportedError(f"using the random initial value of {name!r} (assign its `value` first)")
