"""The steps that tell a trainable format which of the source's parameters each of its weights is."""

from __future__ import annotations

from convertor.conversion.steps import Work
from convertor.ir import named_parameters

_AS_STORED = "convertor.as_stored"


def remember_weights(work: Work) -> None:
    for key, value in named_parameters(work.model.graph).items():
        # A uid, unlike a name, is unique in the whole file too, of which this graph may be a part.
        value.private[_AS_STORED] = value.uid or key, value.tensor


def mark_weights(work: Work) -> None:
    """A weight that a pass has made or changed has no place in the source file, and gets no mark."""
    for value in named_parameters(work.model.graph).values():
        key, tensor = value.private.pop(_AS_STORED, ("", None))
        value.metadata.pop("convertor.source", None)
        if tensor is not None and tensor is value.tensor:
            value.metadata["convertor.source"] = key
