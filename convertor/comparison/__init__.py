"""Decides whether two models compute the same results."""
