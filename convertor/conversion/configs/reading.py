"""Reads a config file with the reader of its format."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from convertor.core.configs import Config, ConfigFormat, ConfigSource
from convertor.core.errors import ConvertorError
from convertor.core.files import StrPath
from convertor.core.registry import imported, installed
from convertor.core.report import Report
from convertor.data.files import head_of, reading

Settings = Mapping[str, Any] | Sequence[str] | str


def config_format(path: StrPath) -> ConfigFormat | None:
    with reading(path):
        return installed().config_format_of_content(head_of(Path(path)))


def read_config(path: StrPath, settings: Settings, report: Report) -> Config:
    if (format := config_format(path)) is None:
        raise ConvertorError(
            f"{os.fspath(path)}: it is in no known config format",
            "--config takes a file with commands and their readers",
        )
    if isinstance(settings, Mapping):
        settings = [f"{name}={value}" for name, value in settings.items()]
    texts = [settings] if isinstance(settings, str) else list(settings)
    source = ConfigSource(path=Path(path), settings=texts, warn=report.warn, note=report.note)
    return imported(format.reader)(source)
