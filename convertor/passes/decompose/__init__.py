"""Puts a model in the nodes and settings that a v1 file holds and that CNTK 2.7's loader honours."""
