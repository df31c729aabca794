"""Fits an ONNX model to runtimes: rewrites the features that they lack or get wrong, and finds those that stay."""
