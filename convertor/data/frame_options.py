"""The settings that CNTK's speech readers share."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.data.samples import Samples
from convertor.ir import Array


@dataclass(frozen=True, kw_only=True)
class FrameOptions:
    """`context_window` is an odd number of frames, or `BEFORE:AFTER`. As in CNTK, one frame means: as many as fit.

    With `expand_to_utterance`, an utterance has one frame, such as an i-vector, for all the frames of the first file.
    """

    context_window: str = "1"
    expand_to_utterance: bool = False

    def __post_init__(self) -> None:
        self._context()

    def _context(self) -> tuple[int, int] | None:
        given = self.context_window
        text = ":".join(map(str, given)) if isinstance(given, tuple | list) else str(given).replace(" ", "")
        if not (found := re.fullmatch(r"([0-9]{1,6}):([0-9]{1,6})|[0-9]{0,5}[13579]", text)):
            raise ValueError(f"contextWindow cannot be {given!r}; it is an odd number of frames, or BEFORE:AFTER")
        context = (int(found[1]), int(found[2])) if found[1] else (int(text) // 2, int(text) // 2)
        return context if any(context) else None

    def samples(self, utterances: Sequence[Array], keys: Sequence[str], lines: Sequence[int]) -> Samples:
        """Each utterance is `[frames, size]`. Its line is that of a script file, or 0."""
        lengths = np.array([len(each) for each in utterances])
        if self.expand_to_utterance and lengths[longest := int(lengths.argmax())] > 1:
            raise ConvertorError(f"expandToUtterance takes one frame, but {keys[longest]!r} has {lengths[longest]}")
        return Samples(
            np.concatenate(utterances),
            lengths=lengths,
            kind="frames",
            lines=np.repeat(lines, lengths) if lines[0] else None,
            names=keys,
            keys=keys,
            context=self._context(),
            expands=self.expand_to_utterance,
        )
