"""What running or comparing models finds. A plain conversion does not import this."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class OutputComparison:
    """The largest error of an output in any run, by itself and relative to the output's largest magnitude.

    `verdict` is "agrees", "differs", "rounding" (beyond the tolerance, but no further than rounding errors move the
    reference), "random" (only its shape was compared), "lossy" (measured, not judged) or "inconclusive" (the inputs
    left it constant or NaN). After a lossy step, `top1_share` is the share of the samples or steps whose top class
    has not changed.
    """

    name: str
    verdict: str = "agrees"
    error: float = 0.0
    relative_error: float = 0.0
    rtol: float = 0.0
    atol: float = 0.0
    top1_share: float | None = None


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Whether two models compute the same; it is true if they do. The counts say how much was compared.

    If they differ, `node` is the first one at which they do, where that is known, and `reason` says how. `runtime` is
    the name and version of the runtime that ran the ONNX file, if there was one.
    """

    agrees: bool
    outputs: list[OutputComparison] = field(default_factory=list)
    node: str | None = None
    reason: str = ""
    trials: int = 0
    inner_values: int = 0
    parameters: int = 0
    runtime: str = ""

    def __bool__(self) -> bool:
        return self.agrees


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    """How an output scores against the labels. Each step of a sequence is a sample, as is each pixel or region.

    Classes give `errors`, and `top5_errors` if there are more than five. Real-valued labels give `rmse`.
    """

    output: str
    samples: int
    errors: int | None = None
    error_rate: float | None = None
    top5_errors: int | None = None
    top5_error_rate: float | None = None
    rmse: float | None = None


@dataclass(frozen=True)
class AccuracyComparison:
    """Two models on the same labelled data, and on how many samples they predict different classes."""

    source: Accuracy
    target: Accuracy
    changed_predictions: int | None


@dataclass(frozen=True)
class Prediction:
    """For a sample, or for each step of a sequence: the class with the highest score, or the output's only number.

    `name` is the sequence's id, the utterance's name or the image's path; or else its number, from 0. If asked for,
    `top` has the best classes for each of the values, each with its score.
    """

    name: str
    output: str
    values: list[str | int | float]
    top: list[list[tuple[str | int, float]]] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """What `run` found for `count` samples or sequences. `outputs` is empty unless they were saved or kept.

    `runtime` is the name and version of the runtime that ran an ONNX file.
    """

    count: int
    outputs: dict[str, Any]
    accuracy: Accuracy | None = None
    comparison: Comparison | None = None
    runtime: str = ""
