"""Scores of ensembles."""

import numpy as np

from bbjax.metrics.fields import ratio_sums


def crps_sums(members: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """`[..., 2]`, whose ratio is the fair CRPS of `[members, ..., H, W]`."""
    count = len(members)
    weights = (2 * np.arange(count, dtype=np.float32) - count + 1) / (count * (count - 1))
    scores = np.abs(members - truth).mean(0) - np.tensordot(weights, np.sort(members, 0), 1)
    return ratio_sums(np.where(np.isnan(truth), 0, scores), ~np.isnan(truth))
