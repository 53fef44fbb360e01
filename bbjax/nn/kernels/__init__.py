"""Forms of the same arithmetic that are quicker on a CPU."""
