"""The CNTK v2 format: one protobuf dictionary, as written from the 2.0 betas to 2.7."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import convertor

# A version, then an entry that opens with its key. ONNX starts alike, but has its producer's name there.
_START = re.compile(rb"ktnc|\x08[\x01\x02]\x12[\x80-\xff]{0,9}[\x01-\x7f]\x0a[\x01-\x7f][A-Za-z_]")


@dataclass(frozen=True)
class WriterOptions:
    cpu: bool = False
    """Also rewrite the nodes and types of a v2 source that need a GPU. Those of other sources always are."""
    release: Literal["2.0", "2.1", "2.2", "2.3", "2.4", "2.5", "2.6", "2.7"] | None = None
    """The release of CNTK that must run the file: by default that which wrote a v2 source, or else the oldest one."""


def looks_like_v2(data: memoryview) -> bool:
    """Judge by the first bytes alone, so that a truncated file reaches the reader and gets a precise error."""
    return _START.match(data) is not None


@convertor.hookimpl
def register_formats(register: Callable[[convertor.Format], None]) -> None:
    register(
        convertor.Format(
            "cntk-v2",
            description="CNTK v2 model or checkpoint (Python, C# and C++ API)",
            suffixes=(".cntkmodel", ".model", ".dnn", ".cmf"),
            sniff=looks_like_v2,
            reader="convertor_cntk_v2.reader:read",
            writer="convertor_cntk_v2.writer:write",
            describer="convertor_cntk_v2.trainer_state:describe",
            dialect="cntk",
            whole_graph=True,
            options=WriterOptions,
        )
    )
