"""Tries the public functions of JAX on a dynamic axis."""
