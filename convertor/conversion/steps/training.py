"""The steps that tune a model, and those that tell a trainable format its dropout and its weights' source."""

from __future__ import annotations

from collections.abc import Callable

from convertor.conversion.steps import Work
from convertor.core.formats import Format
from convertor.core.options import Options
from convertor.core.report import Report
from convertor.ir import Model, named_parameters

_RATE = "cntk.dropout_rate"
_AS_STORED = "convertor.as_stored"
# Half precision is too coarse for small updates.
_TO_TRAIN = Format(
    "a model to train", dialect="onnx", dtypes=("float32", "float64"), trainable=True, for_onnx_runtime=False
)


def set_dropout(work: Work) -> None:
    """cntk.exe gave every Dropout node the same rate, and did not save it."""
    nodes = [node for node in work.model.graph.nodes if node.op == "Dropout" and _RATE not in node.metadata]
    for node in nodes:
        node.metadata[_RATE] = str(work.options.dropout)
    if nodes:
        work.report.note(f"the file stores no dropout rate, so it is set to {work.options.dropout:g}")
    elif work.options.dropout:
        work.report.warn(f"the dropout rate {work.options.dropout:g} is not used: no Dropout node lacks one of its own")


def remember_weights(work: Work) -> None:
    for key, value in named_parameters(work.model.graph).items():
        # A uid, unlike a name, is unique in the whole file too, of which this graph may be a part.
        value.private[_AS_STORED] = value.uid or key, value.tensor
        work.stored_keys.add(value.uid or key)


def mark_weights(work: Work) -> None:
    """A weight that a pass has made or changed has no place in the source file, and gets no mark.

    The SVD factors of a stored matrix do: --weights factors it again, to the rank that their sizes give.
    """
    for name, value in named_parameters(work.model.graph).items():
        key, tensor = value.private.pop(_AS_STORED, (value.uid or name, None))
        value.metadata.pop("convertor.source", None)
        is_factor = tensor is None and key.endswith(("-V", "-U")) and key[:-2] in work.stored_keys
        if is_factor or (tensor is not None and tensor is value.tensor):
            value.metadata["convertor.source"] = key


def prepare_tuning(work: Work) -> None:
    from convertor.passes import tuning

    tuning.check_request(work.options)
    work.teacher = work.model.copy()


def tune(work: Work, prepare: Callable[[Model, Format, Options, Report], tuple[Model, object]]) -> None:
    """`prepare` runs a plan."""
    from convertor.passes import tuning

    def translate(model: Model) -> Model:
        return prepare(model, _TO_TRAIN, Options(ragged=work.request.source.has_dynamic_axes), Report())[0]

    assert work.teacher is not None
    tuning.tune(work.model, work.teacher, translate, work.options, work.report)
