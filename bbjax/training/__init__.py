"""Regimes, the jitted step, the loop and checkpoints."""
