"""What a conversion has to tell its caller. The library itself never prints."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Port:
    """An input or output of a model. In `shape`, a string is a symbolic size and None an unknown one."""

    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None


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

    If they differ, `node` is the first one at which they do, where that is known, and `reason` says how.
    """

    agrees: bool
    outputs: list[OutputComparison] = field(default_factory=list)
    node: str | None = None
    reason: str = ""
    trials: int = 0
    inner_values: int = 0
    parameters: int = 0

    def __bool__(self) -> bool:
        return self.agrees


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    """How an output scores against the labels. Each step of a sequence is a sample.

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

    `name` is the sequence's id, the utterance's name or the image's path; or else its number, from 0.
    """

    name: str
    output: str
    values: list[str | int | float]


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """What `run` found for `count` samples or sequences. `outputs` is empty unless they were saved or kept."""

    count: int
    outputs: dict[str, Any]
    accuracy: Accuracy | None = None
    comparison: Comparison | None = None


@dataclass(kw_only=True)
class Report:
    """Filled in as a conversion runs.

    `requires` is set by a writer to the oldest program that loads the file, such as "CNTK 2.5 or later".
    `plan` describes the steps between reading and writing.
    `tables` holds rows of plain values by topic, for example a row for each matrix that a pass changed.
    `lossy` is set by a step that changes the results because the user asked for it, such as SVD or narrowing.
    `on_progress(task, done, total)` is called during long work.
    """

    source_name: str = ""
    source_format: str = ""
    source_version: str = ""
    target_format: str = ""
    target_version: str = ""
    requires: str = ""
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    plan: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    tables: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    lossy: bool = False
    comparison: Comparison | None = None
    accuracy: AccuracyComparison | None = None
    on_progress: Callable[[str, int, int], None] | None = field(default=None, repr=False, compare=False)

    def note(self, message: str) -> None:
        """Record something that was done as asked, but is worth knowing."""
        if message not in self.notes:
            self.notes.append(message)

    def warn(self, message: str) -> None:
        """Record something that may make the result differ from what the user expects."""
        if message not in self.warnings:
            self.warnings.append(message)

    def progress(self, task: str, done: int, total: int) -> None:
        if self.on_progress:
            self.on_progress(task, done, total)
