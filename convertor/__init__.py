"""Convert CNTK models to ONNX and other formats, without CNTK.

The public API is what `__all__` lists here and in the modules `ir`, `cntk`, `onnx` and `testing`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from convertor.conversion.reading import load
from convertor.core.errors import ConvertorError, NotAModelError, about, listing, require
from convertor.core.formats import Format, Source, Target
from convertor.core.hooks import Pass, hookimpl
from convertor.core.report import Port, Report
from convertor.core.version import __version__

if TYPE_CHECKING:
    from convertor.conversion.batches import batches, read_data
    from convertor.conversion.comparisons import compare
    from convertor.conversion.pipeline import convert, save
    from convertor.conversion.runs import evaluate, run
    from convertor.conversion.session import Session
    from convertor.conversion.validation import validate
    from convertor.core.configs import Config, ConfigData, ConfigFormat, ConfigSource
    from convertor.core.data_formats import DataFormat, DataSource, in_chunks
    from convertor.core.data_jobs import DataFile, DataJob
    from convertor.core.findings import (
        Accuracy,
        AccuracyComparison,
        Comparison,
        OutputComparison,
        Prediction,
        RunResult,
    )
    from convertor.core.listed_files import find_file
    from convertor.core.runtimes import Runtime
    from convertor.core.trainers import Trainer
    from convertor.data.frame_options import FrameOptions
    from convertor.data.image_options import ImageOptions
    from convertor.data.image_transform import ImageTransform
    from convertor.data.minibatches import Minibatch
    from convertor.data.numbers import Numbers, parse_numbers, parse_small_integers
    from convertor.data.samples import Samples
    from convertor.passes.upgrade import upgrade
    from convertor.running.processes import run_program

__all__ = [
    "Accuracy",
    "AccuracyComparison",
    "Comparison",
    "Config",
    "ConfigData",
    "ConfigFormat",
    "ConfigSource",
    "ConvertorError",
    "DataFile",
    "DataFormat",
    "DataJob",
    "DataSource",
    "Format",
    "FrameOptions",
    "ImageOptions",
    "ImageTransform",
    "Minibatch",
    "NotAModelError",
    "Numbers",
    "OutputComparison",
    "Pass",
    "Port",
    "Prediction",
    "Report",
    "RunResult",
    "Runtime",
    "Samples",
    "Session",
    "Source",
    "Target",
    "Trainer",
    "__version__",
    "about",
    "batches",
    "compare",
    "convert",
    "evaluate",
    "find_file",
    "hookimpl",
    "in_chunks",
    "listing",
    "load",
    "parse_numbers",
    "parse_small_integers",
    "read_data",
    "require",
    "run",
    "run_program",
    "save",
    "upgrade",
    "validate",
]

# `convertor --help` and a plugin's registration should not wait for these, most of which need NumPy.
_LAZY = {
    "Accuracy": "convertor.core.findings",
    "AccuracyComparison": "convertor.core.findings",
    "Comparison": "convertor.core.findings",
    "Config": "convertor.core.configs",
    "ConfigData": "convertor.core.configs",
    "ConfigFormat": "convertor.core.configs",
    "ConfigSource": "convertor.core.configs",
    "DataFile": "convertor.core.data_jobs",
    "DataFormat": "convertor.core.data_formats",
    "DataJob": "convertor.core.data_jobs",
    "DataSource": "convertor.core.data_formats",
    "FrameOptions": "convertor.data.frame_options",
    "ImageOptions": "convertor.data.image_options",
    "Minibatch": "convertor.data.minibatches",
    "Numbers": "convertor.data.numbers",
    "ImageTransform": "convertor.data.image_transform",
    "OutputComparison": "convertor.core.findings",
    "Prediction": "convertor.core.findings",
    "RunResult": "convertor.core.findings",
    "Runtime": "convertor.core.runtimes",
    "Samples": "convertor.data.samples",
    "Session": "convertor.conversion.session",
    "Trainer": "convertor.core.trainers",
    "batches": "convertor.conversion.batches",
    "compare": "convertor.conversion.comparisons",
    "convert": "convertor.conversion.pipeline",
    "evaluate": "convertor.conversion.runs",
    "find_file": "convertor.core.listed_files",
    "in_chunks": "convertor.core.data_formats",
    "parse_numbers": "convertor.data.numbers",
    "parse_small_integers": "convertor.data.numbers",
    "read_data": "convertor.conversion.batches",
    "run": "convertor.conversion.runs",
    "run_program": "convertor.running.processes",
    "save": "convertor.conversion.pipeline",
    "upgrade": "convertor.passes.upgrade",
    "validate": "convertor.conversion.validation",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("cntk", "ir", "onnx", "testing"):
            return import_module(f"convertor.{name}")
        if name not in _LAZY:
            raise AttributeError(f"module 'convertor' has no attribute {name!r}")
        return getattr(import_module(_LAZY[name]), name)
