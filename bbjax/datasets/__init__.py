"""Datasets, simulated or the user's own. `opening.open_dataset` opens any of them."""
