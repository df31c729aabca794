"""Replaces weight matrices by pairs of thin ones."""

from convertor.passes.svd.compression import compress

__all__ = ["compress"]
