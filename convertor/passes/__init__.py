"""Rewrites of a model, one to a module."""

from collections.abc import Callable

from convertor.core.hooks import hookimpl


@hookimpl
def register_passes(register: Callable[[str, str], None]) -> None:
    register("fold", "convertor.passes.fold:Fold")
    register("fold-batch-norm", "convertor.passes.fold_batch_norm:FoldBatchNorm")
    register("softmax", "convertor.passes.softmax:Softmax")
