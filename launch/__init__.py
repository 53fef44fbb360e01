"""Scripts for machines with GPUs."""
