"""Means over videos, and their errors."""

from typing import Any

import numpy as np


def finite_mean(values: np.ndarray, axis: int | tuple[int, ...] | None = None) -> np.ndarray:
    """The mean of the values that are not NaN; NaN, without a warning, if there are none."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(values, axis) / np.isfinite(values).sum(axis))


def mean_and_error(by_video: np.ndarray) -> dict[str, Any]:
    """The mean over the first axis, and its standard error, which one video cannot give.

    NaN is a value that does not apply, and is left out. Infinity is a failure, and spoils the mean.
    """
    count = np.isfinite(by_video).sum(0)
    mean = np.where(np.isinf(by_video).any(0), np.nan, finite_mean(by_video, 0))
    with np.errstate(invalid="ignore", divide="ignore"):
        error = np.sqrt(finite_mean(np.square(by_video - mean), 0) / (count - 1))
    return {"mean": mean.tolist(), "standard_error": error.tolist()}


def pooled_ratio(sums: np.ndarray, power: float = 1) -> dict[str, Any]:
    """The ratio of `[N, T, 2]` sums, over all steps and by step, raised to a power.

    Its standard error is the jackknife's, over videos.
    """

    def ratio(totals: np.ndarray) -> np.ndarray:
        return np.asarray((totals[..., 0] / totals[..., 1]) ** power)

    def error(parts: np.ndarray) -> np.ndarray:
        return np.asarray(np.sqrt((len(parts) - 1) * ratio(parts.sum(0) - parts).var(0)))

    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "mean": float(ratio(sums.sum((0, 1)))),
            "standard_error": float(error(sums.sum(1))),
            "by_step": ratio(sums.sum(0)).tolist(),
            "by_step_standard_error": error(sums).tolist(),
        }
