"""The scores that papers on Moving MNIST give, beside those that every source has."""

import numpy as np

from bbjax.metrics.base import MetricSet, Scores, in_blocks
from bbjax.metrics.similarity import ssim


class DigitMetrics(MetricSet):
    sums_frames = True

    def __init__(self) -> None:
        super().__init__(description={"digits": True})
        self.units = {"mae_per_frame": "sum over a frame", "ssim_range_2": "1 is identical"}

    def score(self, predicted: np.ndarray, truth: np.ndarray, facts: Scores) -> Scores:
        return in_blocks(_as_published, predicted, truth)


def _as_published(predicted: np.ndarray, truth: np.ndarray) -> Scores:
    return {
        "mae_per_frame": np.abs(predicted - truth).sum((1, 2, 3), dtype=np.float64),
        # OpenSTL leaves scikit-image to guess the range of floats, and it guesses from -1 to 1.
        "ssim_range_2": ssim(predicted / 2, truth / 2),
    }
