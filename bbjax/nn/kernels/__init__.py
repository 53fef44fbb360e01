"""Implementations of the same arithmetic that are quicker on a CPU, or on a GPU."""
