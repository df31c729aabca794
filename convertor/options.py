"""What a conversion can be asked to do: the keywords of `convert` and `save`, named as the command's flags."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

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
    dtype: str | None = None
    keep_io_types: bool = False
    svd: str | float | Sequence[str | float] | None = None
    svd_config: str | os.PathLike[str] | None = None
    svd_size: float | str | None = None
    svd_align: int | None = None
    calibrate: str | os.PathLike[str] | Mapping[str, Any] | None = None
    opset: int | None = None
    external_data: bool = False
    verify: bool = False
    data: str | os.PathLike[str] | Mapping[str, Any] | None = None
    rtol: float | None = None
    atol: float | None = None

    @property
    def compresses(self) -> bool:
        """Whether any option of the SVD is given."""
        others = (self.svd_config, self.svd_size, self.svd_align, self.calibrate)
        return self.svd not in (None, (), []) or any(each is not None for each in others)
