"""What a conversion can be asked to do: the keywords of `convert` and `save`, named as the command's flags."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from convertor.core.errors import ConvertorError, suggestion

if TYPE_CHECKING:
    from convertor.core.hooks import Pass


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

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Options:
        """The options that a caller gave, checked against each other. None or an empty list means the default."""
        names = [each.name for each in fields(cls)]
        if unknown := [name for name in keywords if name not in names]:
            near = suggestion(unknown[0], [*names, "source_format", "target_format", "format"])
            raise TypeError(f"there is no option {unknown[0]!r} here" + (f"; {near}" if near else ""))
        given = {name: value for name, value in keywords.items() if value is not None and not _is_empty_list(value)}
        options = cls(**given)
        options._check_combination()
        return options

    def _check_combination(self) -> None:
        modes = [_flag(name) for name in ("svd", "svd_config", "svd_size") if getattr(self, name) is not None]
        if len(modes) > 1:
            raise ConvertorError(f"{' and '.join(modes)} each choose the ranks", "give only one of them")
        for names, present, needed in [
            (("data", "rtol", "atol"), self.verify, "--verify"),
            (("svd_align", "calibrate"), modes, "--svd, --svd-config or --svd-size"),
        ]:
            if not present and (idle := [name for name in names if getattr(self, name) is not None]):
                raise ConvertorError(f"{_flag(idle[0])} applies only with {needed}")
        if self.keep_io_types and not self.dtype:
            raise ConvertorError("--keep-io-types applies only with --dtype")

    @property
    def compresses(self) -> bool:
        return any(each is not None for each in (self.svd, self.svd_config, self.svd_size))


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _is_empty_list(value: object) -> bool:
    return isinstance(value, list | tuple) and not value
