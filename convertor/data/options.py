"""The options that say how a data file is read."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from convertor.core.data_formats import DataSource
from convertor.core.data_jobs import Data, DataJob, files_of
from convertor.core.errors import ConvertorError
from convertor.core.files import StrPath
from convertor.core.options import Options
from convertor.core.settings import has_key, reader_options, reader_settings
from convertor.data.files import reading
from convertor.data.image_options import ImageOptions
from convertor.data.images import ImagePreprocessing

__all__ = ["Data", "DataOptions", "read_label_names"]


@dataclass(frozen=True)
class DataOptions:
    """`streams` maps inputs to streams. `old_names` maps a renamed input to its name in the source.

    `are_shared` says that the options serve several uses, such as --data and --calibrate, and need not suit each.
    """

    streams: Mapping[str, str] | None = None
    labels: StrPath | None = None
    label_names: StrPath | Sequence[str] | None = None
    mean: Any = None
    crop: float | None = None
    reader: Mapping[str, Any] | str | None = None
    old_names: Mapping[str, str] = field(default_factory=dict)
    are_shared: bool = False

    @classmethod
    def of(cls, options: Options) -> DataOptions:
        given = {
            name: getattr(options, name) for name in ("streams", "labels", "label_names", "mean", "crop", "reader")
        }
        old_names = {new: old for old, new in options.rename.items()}
        return cls(**given, old_names=old_names, are_shared=len(options.uses_of_data) > 1)

    def over(self, data: Data | None) -> DataOptions:
        """These options, and a job's own where they say nothing."""
        if not isinstance(data, DataJob):
            return self
        names = ("labels", "label_names", "mean", "crop")
        defaults = {name: getattr(data, name) for name in names if getattr(self, name) is None}
        return replace(self, streams={**data.streams, **(self.streams or {})}, **defaults)

    @property
    def reader_settings(self) -> dict[str, Any]:
        return reader_settings(self.reader)

    def preprocessing(self, data: Data | None, *, has_readers: bool = True) -> ImagePreprocessing:
        """For images that come without a reader's options: arrays, random ones, and those of --image-input.

        They get the image settings of the job's first file that has any. Other keys of --reader are left to the
        files' readers, or else refused.
        """
        own, files = self.over(data), (_image_settings(reader_settings(each.options)) for each in files_of(data))
        flags = _image_settings(self.reader_settings) if has_readers else self.reader_settings
        options = reader_options(ImageOptions, "images", next(filter(None, files), {}), flags)
        return ImagePreprocessing.of(own.mean, own.crop, options)


def _image_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if has_key(ImageOptions, key)}


def read_label_names(given: StrPath | Sequence[str] | None) -> list[str]:
    if not isinstance(given, str | os.PathLike):
        return [str(name) for name in (() if given is None else given)]
    with reading(given):
        names = [name for _, name in DataSource(path=Path(given)).lines()]
        if not names:
            raise ConvertorError("it lists no names", "--label-names takes a text file with one class on each line")
    return names
