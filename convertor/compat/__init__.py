"""CNTK's Python API for inference, so that programs written for it run unchanged."""
