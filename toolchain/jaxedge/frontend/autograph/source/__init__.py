"""Reads a function's source and rewrites it."""
