"""How a user says which data files to read, and how."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from convertor.core.errors import ConvertorError
from convertor.core.files import StrPath


@dataclass(frozen=True)
class DataFile:
    """One data file. Without a `format`, its content decides. `options` are the format's, as for --reader.

    `streams` maps the names by which the job knows streams to their names in the file; the file's other streams are
    then hidden. `sizes` has the sizes of sparse streams, by the job's names. `labels` and `label_names` go to this
    file's reader in place of the job's: a table's column, or an MLF, which becomes a stream named `str(labels)`.
    """

    path: StrPath
    format: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    streams: Mapping[str, str] | None = None
    sizes: Mapping[str, int] = field(default_factory=dict)
    labels: StrPath | None = None
    label_names: StrPath | Sequence[str] | None = None


@dataclass(frozen=True)
class DataJob:
    """Data files that are joined sample by sample, with defaults for the keywords of the same names."""

    files: Sequence[DataFile | StrPath]
    _: KW_ONLY
    streams: Mapping[str, str] = field(default_factory=dict)
    labels: StrPath | None = None
    label_names: StrPath | Sequence[str] | None = None
    mean: Any = None
    crop: float | None = None


Data = StrPath | DataFile | DataJob | Sequence[StrPath | DataFile] | Mapping[str, Any]
"""One file, several, or a mapping of arrays."""


def files_of(data: Data | None) -> list[DataFile]:
    if data is None or isinstance(data, Mapping):
        return []
    given = data.files if isinstance(data, DataJob) else data
    files: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    if not files or not all(isinstance(each, str | os.PathLike | DataFile) for each in files):
        raise ConvertorError("data must be a path, a DataFile, a list of those, a DataJob, or a mapping of arrays")
    return [each if isinstance(each, DataFile) else DataFile(each) for each in files]


def paths_in(*given: Any) -> list[StrPath]:
    """All that may be a file's path in these values of options, so that no such file is overwritten."""
    paths: list[StrPath] = []
    for each in given:
        if isinstance(each, str | os.PathLike):
            paths.append(each)
        elif isinstance(each, DataFile):
            paths += paths_in(each.path, each.labels, each.label_names, *each.options.values())
        elif isinstance(each, DataJob):
            paths += paths_in(each.files, each.labels, each.label_names, each.mean)
        elif isinstance(each, list | tuple):
            paths += paths_in(*each)
    return paths
