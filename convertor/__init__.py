"""Convert CNTK models to ONNX and other formats, without CNTK.

The public API is what `__all__` lists here and in the modules `ir`, `cntk`, `onnx` and `testing`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from convertor.errors import ConvertorError, NotAModelError
from convertor.formats import Format, Source, Target
from convertor.hooks import Pass, hookimpl
from convertor.reading import load
from convertor.report import Comparison, OutputComparison, Port, Report
from convertor.version import __version__

if TYPE_CHECKING:
    from convertor.comparison import compare
    from convertor.passes.upgrade import upgrade
    from convertor.pipeline import convert, save
    from convertor.running import evaluate
    from convertor.validation import validate

__all__ = [
    "Comparison",
    "ConvertorError",
    "Format",
    "NotAModelError",
    "OutputComparison",
    "Pass",
    "Port",
    "Report",
    "Source",
    "Target",
    "__version__",
    "compare",
    "convert",
    "evaluate",
    "hookimpl",
    "load",
    "save",
    "upgrade",
    "validate",
]

# These need NumPy, which `convertor --help` and a plugin's registration should not wait for.
_LAZY = {
    "compare": "convertor.comparison",
    "convert": "convertor.pipeline",
    "evaluate": "convertor.running",
    "save": "convertor.pipeline",
    "upgrade": "convertor.passes.upgrade",
    "validate": "convertor.validation",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("cntk", "ir", "onnx", "testing"):
            return import_module(f"convertor.{name}")
        if name not in _LAZY:
            raise AttributeError(f"module 'convertor' has no attribute {name!r}")
        return getattr(import_module(_LAZY[name]), name)
