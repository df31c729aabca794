"""The options that say how a data file is read."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from convertor.core.data_formats import DataSource
from convertor.core.errors import ConvertorError
from convertor.core.files import StrPath
from convertor.core.options import Options
from convertor.data.files import reading

Data = StrPath | Mapping[str, Any]


@dataclass(frozen=True)
class DataOptions:
    """`streams` maps inputs to streams. `old_names` maps a renamed input to its name in the source."""

    streams: Mapping[str, str] | None = None
    labels: StrPath | None = None
    label_names: StrPath | Sequence[str] | None = None
    mean: Any = None
    crop: float | None = None
    old_names: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, options: Options) -> DataOptions:
        old_names = {new: old for old, new in options.rename.items()}
        return cls(options.streams, options.labels, options.label_names, options.mean, options.crop, old_names)

    def read_label_names(self) -> list[str]:
        if not isinstance(self.label_names, str | os.PathLike):
            return [str(name) for name in (() if self.label_names is None else self.label_names)]
        with reading(self.label_names):
            names = [name for _, name in DataSource(path=Path(self.label_names)).lines()]
            if not names:
                raise ConvertorError("it lists no names", "--label-names takes a text file with one class on each line")
        return names
