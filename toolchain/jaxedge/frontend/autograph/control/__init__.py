"""Stages branches, and finds the state that crosses a branch or a loop."""
