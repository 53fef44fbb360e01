"""What measures bbjax for the docs. This is the only place that imports torch."""
