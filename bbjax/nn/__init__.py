"""Layers, cells and the rollout, from which models are made."""
