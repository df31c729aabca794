"""Runs models, on arrays that are named and laid out as in the ONNX export."""
