"""Runs a model of either dialect, on arrays that are named and laid out as in the ONNX export."""
