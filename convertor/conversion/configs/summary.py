"""What a config would supply, as plain data for `inspect`."""

from __future__ import annotations

import os
from typing import Any

from convertor.conversion.configs.reading import Settings, read_config
from convertor.core.configs import ConfigData
from convertor.core.data_jobs import DataFile, files_of
from convertor.core.errors import ConvertorError
from convertor.core.files import StrPath
from convertor.core.report import Report


def describe_config(path: StrPath, settings: Settings, report: Report) -> dict[str, Any]:
    """A part that cannot be supplied has its `error`. If there is no data at all, the first error is raised."""
    config, parts, errors = read_config(path, settings, report), dict[str, Any](), []
    for name in ("test", "train"):
        try:
            parts[name] = _described(config.data(training=name == "train"))
        except ConvertorError as error:
            errors.append(error)
            parts[name] = {"error": error.message, "hint": error.hint}
    if len(errors) == len(parts):
        raise errors[0]
    try:
        return parts | {"dropout_rate": config.dropout_rate()}
    except ConvertorError as error:
        report.warn(error.message)
        return parts | {"dropout_rate": None}


def _described(data: ConfigData) -> dict[str, Any]:
    files = [_file(each, data) for each in files_of(data.job)]
    return {
        "origin": data.origin,
        "files": files,
        "mean": _text(data.job.mean),
        "label_names": _text(data.job.label_names),
    }


def _file(file: DataFile, data: ConfigData) -> dict[str, Any]:
    streams = [
        {"name": name, "in_file": own, "size": data.label_sizes.get(name)} for name, own in (file.streams or {}).items()
    ]
    return {
        "path": os.fspath(file.path),
        "exists": os.path.exists(file.path),
        "format": file.format,
        "streams": streams,
        "options": dict(file.options),
        "label_names": _text(file.label_names),
    }


def _text(value: object) -> str | None:
    return None if value is None else str(value)
