"""Speed beside PyTorch. This is the only place that imports torch."""
