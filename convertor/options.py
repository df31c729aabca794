"""What a conversion can be asked to do: the keywords of `convert` and `save`, named as the command's flags."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from convertor.hooks import Pass


@dataclass(frozen=True, kw_only=True)
class Options:
    outputs: str | Sequence[str] = ()
    rename: Mapping[str, str] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    softmax: bool = False
    ragged: bool = False
    stateful: bool = False
    sparse_as_ids: bool | Sequence[str] = False
    weights: str | os.PathLike[str] | None = None
    passes: Sequence[Pass | str] = ()
    opset: int | None = None
    external_data: bool = False
