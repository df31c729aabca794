"""CNTK's operators. Each takes variables, functions or arrays, and returns a function."""
