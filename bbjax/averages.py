"""Means over videos, and their errors."""

from typing import Any

import numpy as np


def finite_mean(values: np.ndarray, axis: int | None = None) -> np.ndarray:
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
