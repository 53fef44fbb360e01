"""Means over trajectories, and their standard errors."""

from collections.abc import Callable
from typing import Any

import numpy as np


def finite_mean(values: np.ndarray, axis: int | tuple[int, ...] | None = None) -> np.ndarray:
    """The mean of the values that are not NaN; NaN, without a warning, if there are none."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(values, axis) / np.isfinite(values).sum(axis))


def as_sums(values: np.ndarray) -> np.ndarray:
    """`[..., 2]`: each value and its count. NaN does not count; infinity spoils any mean."""
    return np.stack([np.nan_to_num(values, posinf=np.nan, neginf=np.nan), ~np.isnan(values)], -1)


def ratio(sums: np.ndarray) -> np.ndarray:
    return np.asarray(sums[..., 0] / sums[..., 1])


def mean_and_error(values: np.ndarray, overlap: int = 1) -> dict[str, Any]:
    """Over the first axis. NaN is a value that does not apply, and infinity is a failure."""
    if overlap > 1:
        return jackknife(as_sums(values), ratio, overlap)
    mean = np.where(np.isinf(values).any(0), np.nan, finite_mean(values, 0))
    with np.errstate(invalid="ignore", divide="ignore"):
        variance = finite_mean(np.square(values - mean), 0) / (np.isfinite(values).sum(0) - 1)
    return {"mean": mean.tolist(), "standard_error": np.sqrt(variance).tolist()}


def pooled_ratio(sums: np.ndarray, power: float = 1, overlap: int = 1) -> dict[str, Any]:
    """The ratio of `[N, T, 2]` sums, raised to a power: over all steps, and by step."""
    parts = sums.sum(1), sums
    return with_steps(*(jackknife(part, lambda s: ratio(s) ** power, overlap) for part in parts))


def with_steps(whole: dict[str, Any], steps: dict[str, Any]) -> dict[str, Any]:
    return whole | {"by_step": steps["mean"], "by_step_standard_error": steps["standard_error"]}


def jackknife(
    sums: np.ndarray, statistic: Callable[[np.ndarray], np.ndarray], overlap: int = 1
) -> dict[str, Any]:
    """A statistic of the totals of `[N, ...]` sums, and its standard error.

    Where `overlap` clips in a row share frames, blocks of that many are left out in turn. There is
    no error unless two of the clips share none.
    """
    count, block = len(sums), max(1, min(overlap, len(sums) // 2))
    running = np.concatenate([np.zeros_like(sums[:1]), sums]).cumsum(0)
    with np.errstate(invalid="ignore", divide="ignore"):
        value = statistic(running[-1])
        others = statistic(running[:-block] + (running[-1] - running[block:]))
        spread = np.square(others - (value if overlap > 1 else others.mean(0))).mean(0)
        error = np.sqrt(spread * (_inflation(count, block, overlap) if count > overlap else np.nan))
    return {"mean": value.tolist(), "standard_error": error.tolist()}


def _inflation(count: int, block: int, overlap: int) -> float:
    """A mean's variance over the expected square of what leaving a block out does to it.

    Two clips are taken to correlate by the share of frames that they have in common.
    """
    correlation = (1 - np.arange(count) / overlap).clip(0)
    of_sum = np.append(0, (2 * correlation.cumsum() - 1).cumsum())  # The variance of so many.
    with_whole = of_sum[block:] - of_sum[:-block]  # On average, a block's covariance with all.
    of_mean = of_sum[count] / count**2
    apart = of_sum[block] / block**2 - 2 * with_whole.mean() / (block * count) + of_mean
    return float(of_mean / apart * (count / block - 1) ** 2)
