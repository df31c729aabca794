"""CNTK's Python API for inference, so that programs written for it run unchanged.

python -m convertor.compat score.py photo.jpg
"""

import sys

from convertor import ConvertorError
from convertor.compat.errors import UnsupportedError

__all__ = ["UnsupportedError", "install"]


def install() -> None:
    """From here on, `import cntk` gives this replacement. It is an error if a real CNTK has been imported."""
    from convertor.compat.modules import package

    if (imported := sys.modules.get("cntk")) is None:
        sys.modules.update(package())
    elif getattr(imported.__spec__, "origin", None) != __name__:
        raise ConvertorError("another `cntk` has been imported already", "call install() before `import cntk`")
