"""Fills in a conversion's options from its config."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import Any

from convertor.conversion.configs.jobs import job_for, require_files, supplied
from convertor.conversion.configs.labels import Ports
from convertor.conversion.configs.reading import read_config
from convertor.core.configs import Config
from convertor.core.data_jobs import files_of
from convertor.core.errors import ConvertorError
from convertor.core.formats import Format
from convertor.core.options import Options
from convertor.core.registry import imported, installed
from convertor.core.report import Report
from convertor.core.settings import reader_settings
from convertor.data.image_options import ImageOptions
from convertor.data.options import DataOptions
from convertor.dialects.table import CNTK, dialect_of
from convertor.ir import Model


def with_config(options: Options, model: Model, format: Format, report: Report) -> Options:
    """Checks take the test data, and --calibrate and --tune the training data. A flag's file replaces the config's."""
    assert options.config is not None
    config, flags = read_config(options.config, options.set, report), DataOptions.of(options)
    ports = cache(lambda: Ports.of(model, options.outputs))
    uses = {"data": options.runs_source, "calibrate": options.calibrate is not None, "tune": options.tune is not None}
    changes: dict[str, Any] = {}
    takes_dropout = (format.trainable or options.fine_tunes) and dialect_of(model) is CNTK
    if takes_dropout and options.dropout is None:
        changes["dropout"] = config.dropout_rate()
    for name in [name for name, is_used in uses.items() if is_used]:
        given = None if getattr(options, name) is True else getattr(options, name)
        changes[name] = job_for(config, ports(), given, flags, report, training=name != "data")
    if options.image_input:
        changes |= _image_settings(config, flags)
    if not changes and not takes_dropout:
        raise ConvertorError(
            "--config does not apply here: nothing is read from it",
            "it serves --verify, --test-data, --image-input, --calibrate, --tune and PyTorch's dropout",
        )
    return Options.of(vars(replace(options, config=None, set=(), **changes)))


def _image_settings(config: Config, flags: DataOptions) -> dict[str, Any]:
    """The test reader's, since the graph is for prediction. Its images need not be at hand."""
    data = supplied(config, flags, training=False, replaces_files=True)
    formats = [name for name, each in installed().data_formats.items() if imported(each.options) is ImageOptions]
    images = [file for file in files_of(data.job) if file.format in formats]
    if not images:
        raise ConvertorError(f"--image-input: {data.origin} reads no images", "leave out --config, and give --mean")
    require_files(data, data.job.mean)
    reader = {**reader_settings(images[0].options), **flags.reader_settings}
    return {"reader": reader, "mean": data.job.mean if flags.mean is None else flags.mean}
