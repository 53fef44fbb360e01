"""Scores predicted frames against true ones, and summarises the scores."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from bbjax.errors import require
from bbjax.evaluation import physics
from bbjax.evaluation.centroids import centroid_distance, detect, shows_balls
from bbjax.evaluation.pixels import pixel_metrics

Scores = dict[str, np.ndarray]

_BLOCK_VALUES = 2**18
# The area under exp(-(d / r)^8) is pi r^2 Gamma(5 / 4).
_AREA_PER_RADIUS_SQUARED = np.pi * 0.9064025

UNITS = {
    "mse": "paper's unit (900 x mean over pixels)",
    "mse_per_pixel": "mean over pixels",
    "mse_per_frame": "sum over a frame",
    "mae": "mean over pixels",
    "psnr": "dB",
    "ssim": "1 is identical",
    "centroid_distance": "pixels",
    "position_error": "pixels",
}


@dataclasses.dataclass(frozen=True)
class Balls:
    """How many balls true videos show, and their radius in pixels."""

    count: int
    radius: float

    @classmethod
    def seen_in(cls, truth: np.ndarray) -> "Balls":
        sample = truth[:16, :20]
        count = max(1, int(np.bincount(detect(sample).count.ravel()).argmax()))
        area = sample.sum((2, 3, 4), dtype=np.float64).mean() / count
        return cls(count, float(np.sqrt(area / _AREA_PER_RADIUS_SQUARED)))


def score(predicted: np.ndarray, truth: np.ndarray, balls: bool | None = None) -> Scores:
    """Scores each predicted frame.

    Args:
        predicted: `[N, T, H, W, C]` floats in [0, 1].
        truth: The same.
        balls: Whether to measure balls. By default, whenever `truth` shows round blobs.

    Returns:
        `[N, T]` arrays: `mse` (900 times the mean over pixels, the paper's unit),
        `mse_per_pixel`, `mse_per_frame`, `mae`, `psnr` and `ssim`; with balls also
        `centroid_distance` and `position_error`, in pixels.
    """
    predicted, truth = np.asarray(predicted), np.asarray(truth)
    require(
        predicted.shape == truth.shape and truth.ndim == 5 and truth.size,
        f"predicted {predicted.shape} and truth {truth.shape} must be one shape, [N, T, H, W, C]",
    )
    for name, frames in (("predicted", predicted), ("truth", truth)):
        low, high = frames.min(), frames.max()
        # A little overshoot is a model's error, and is scored. Much more is another scale.
        require(low > -0.5 and high < 2, f"{name} must be in [0, 1], not from {low} to {high}")
    balls = shows_balls(truth) if balls is None else balls
    require(not balls or truth.shape[-1] == 1, "the ball metrics need frames of one channel")
    return score_frames(predicted, truth, balls)


def score_frames(
    predicted: np.ndarray, truth: np.ndarray, balls: bool, positions: np.ndarray | None = None
) -> Scores:
    """`score` without its checks. True `positions` in pixels replace the detected ones."""
    size, lead = truth.shape[2:], truth.shape[:2]
    arrays = [a.reshape(-1, *a.shape[2:]) for a in (predicted, truth, positions) if a is not None]
    block = max(1, _BLOCK_VALUES // int(np.prod(size)))  # Small blocks stay in the cache.
    parts = (
        _score_block(balls, *(array[start : start + block] for array in arrays))
        for start in range(0, len(arrays[0]), block)
    )
    return {name: values.reshape(lead) for name, values in joined(parts).items()}


def _score_block(
    balls: bool, predicted: np.ndarray, truth: np.ndarray, positions: np.ndarray | None = None
) -> Scores:
    predicted, truth = np.asarray(predicted, np.float32), np.asarray(truth, np.float32)
    scores = pixel_metrics(predicted, truth)
    if balls:
        found, true_blobs, size = detect(predicted), detect(truth), truth.shape[1:3]
        scores["centroid_distance"] = centroid_distance(found, true_blobs, size)
        centres = true_blobs.centres if positions is None else positions
        error = physics.position_error(found.centres, centres)
        lost = (found.count > 0) != np.isfinite(centres).any((-2, -1))
        scores["position_error"] = np.where(lost, np.hypot(*size), np.nan_to_num(error))
    return scores


def joined(parts: Iterable[Scores]) -> Scores:
    """Concatenates the scores of several groups of videos."""
    listed = list(parts)
    return {name: np.concatenate([part[name] for part in listed]) for name in listed[0]}


def mean_and_error(by_video: np.ndarray) -> dict[str, Any]:
    """The mean over the first axis, and its standard error, which one video cannot give."""
    count, mean = np.isfinite(by_video).sum(0), physics.finite_mean(by_video, 0)
    with np.errstate(invalid="ignore", divide="ignore"):
        error = np.sqrt(physics.finite_mean(np.square(by_video - mean), 0) / (count - 1))
    return {"mean": mean.tolist(), "standard_error": error.tolist()}


def summarise(scores: Scores, radius: float = 0) -> dict[str, Any]:
    """Each metric over all frames and by step; with balls, also split by `scores["event"]`."""
    summary: dict[str, Any] = {}
    for name in filter(scores.__contains__, UNITS):
        steps = mean_and_error(scores[name])
        summary[name] = mean_and_error(scores[name].mean(1)) | {
            "unit": UNITS[name],
            "by_step": steps["mean"],
            "by_step_standard_error": steps["standard_error"],
        }
    if radius:
        within = physics.steps_within(scores["position_error"], radius)
        summary["steps_within_radius"] = mean_and_error(within) | {"of": scores["mse"].shape[1]}
    if "event" in scores:
        summary["by_event"] = {
            event: _within(scores, scores["event"] == kind)
            for kind, event in enumerate(physics.EVENTS)
        }
    return summary


def _within(scores: Scores, chosen: np.ndarray) -> dict[str, float]:
    means = {
        name: float(physics.finite_mean(scores[name][chosen])) for name in ("mse", "position_error")
    }
    return {"share_of_frames": float(chosen.mean()), **means}
