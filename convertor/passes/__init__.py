"""Rewrites of a model, one to a module."""
