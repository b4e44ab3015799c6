"""Python's numbers in staged code, which keep Python's meaning as far as they can."""
