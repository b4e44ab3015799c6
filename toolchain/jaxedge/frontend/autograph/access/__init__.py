"""Reads, assigns, compares and calls Python's objects, which may be chosen at run time."""
