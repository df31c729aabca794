"""Which releases of CNTK run which functions. The numbers are those in the source of each release."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from convertor.ir import DType, Node
from convertor_cntk_v2.primitives import BLOCK, REDUCE
from convertor_cntk_v2.records import BATCH_AXIS
from convertor_cntk_v2.wiring import Wiring


class Release(NamedTuple):
    """A later release compares as greater."""

    version: int
    """That of the functions which it writes."""
    last_code: int
    """It knows the primitives up to this one."""
    name: str


RELEASES = {
    name: Release(version, last_code, name)
    for name, version, last_code in (
        ("2.0.beta1", 1, 47),
        ("2.0.beta3", 1, 48),
        ("2.0.beta4", 1, 52),
        ("2.0.beta5", 2, 52),
        ("2.0.beta6", 2, 56),
        ("2.0.beta8", 2, 58),
        ("2.0.beta9", 3, 60),
        ("2.0.beta11", 5, 62),
        ("2.0.beta12", 7, 64),
        ("2.0.beta15", 8, 67),
        ("2.0.rc1", 9, 68),
        ("2.0.rc2", 10, 69),
        ("2.0.rc3", 14, 75),
        ("2.0", 15, 76),
        ("2.1", 16, 80),
        ("2.2", 18, 84),
        ("2.3", 18, 86),
        ("2.4", 20, 91),
        ("2.5", 20, 91),
        ("2.6", 24, 97),
        ("2.7", 24, 97),
    )
}
FIRST_STABLE, WITH_FREE_SIZES, _WITH_EVERYTHING = RELEASES["2.0"], RELEASES["2.3"], RELEASES["2.6"]
FIRST_VERSION_WITH_SAMPLE_COUNT = 4
"""To a batch normalization of an earlier version, CNTK adds that input itself."""

# An earlier release ignores these attributes, so any value but the neutral one makes it compute something else.
_ATTRIBUTES_SINCE = {
    "ceilOutDim": (False, "2.0"),
    "includePad": (False, "2.0"),
    "reductionKeepDimensions": (True, "2.0"),
    "sliceStrides": (1, "2.1"),
    "sliceStridesVec": (1, "2.1"),
    "spatialScale": (None, "2.1"),
    "dilation": (1, "2.2"),
    "groups": (1, "2.6"),
}


def release_needed(code: int, attributes: Mapping[str, Any]) -> Release:
    """The first release that runs the function."""
    needed = [next((each for each in RELEASES.values() if code <= each.last_code), _WITH_EVERYTHING)]
    for key in _ATTRIBUTES_SINCE.keys() & attributes.keys():
        (neutral, name), entry = _ATTRIBUTES_SINCE[key], attributes[key]
        if any(item != neutral for item in (entry if isinstance(entry, list | tuple) else [entry])):
            needed.append(RELEASES[name])
    if code == REDUCE and ("axisVec" in attributes or attributes.get("axis") == BATCH_AXIS):
        needed.append(RELEASES["2.1"])
    elif "axisVec" in attributes:
        needed.append(FIRST_STABLE)
    return max(needed)


def release_for_types(node: Node, input_types: Collection[DType | None]) -> Release:
    """The first release that runs the node in its element type, in a model whose inputs have those types."""
    dtype = node.output.dtype
    # Until 2.5, CNTK builds these in the type of the model's inputs, and then fails to connect them.
    if (
        node.op in ("ConstantOp", "FutureValue", "PastValue", "Squeeze")
        and dtype
        and input_types
        and dtype not in input_types
    ):
        return RELEASES["2.6"]
    return RELEASES["2.4" if dtype is DType.FLOAT16 else "2.0.beta1"]


def function_version(wiring: Wiring) -> int:
    """That of the file's primitives. User-defined functions count their versions apart."""
    stored = (each.record.entries.get("version") for each in wiring.functions.values() if each.code is not None)
    return max((each for each in stored if type(each) is int and each >= 0), default=FIRST_STABLE.version)


def release_that_wrote(wiring: Wiring) -> Release:
    """The first release that may have written the file."""
    version = function_version(wiring)
    first = next((each for each in RELEASES.values() if version <= each.version), _WITH_EVERYTHING)
    # The attributes of a block only describe it.
    primitives = [
        (each.code, {} if each.code == BLOCK else each.attributes.entries) for each in wiring.functions.values()
    ]
    return max([first, *(release_needed(code, entries) for code, entries in primitives if code is not None)])
