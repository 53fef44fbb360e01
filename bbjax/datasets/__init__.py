"""Datasets, simulated or the user's own. `open.open_dataset` opens any of them."""
