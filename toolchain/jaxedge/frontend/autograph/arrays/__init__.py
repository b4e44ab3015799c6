"""Operators and functions on arrays, with NumPy's windows and masks."""
