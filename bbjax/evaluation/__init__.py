"""Metrics, baselines and the protocol that applies them."""
