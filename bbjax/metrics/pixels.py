"""Errors between pictures `[..., H, W, C]` in [0, 1]. Each gives one number for each frame.

Pixels that are NaN in the truth are missing, and are left out.
"""

from collections.abc import Mapping

import numpy as np

from bbjax.metrics.averages import finite_mean
from bbjax.metrics.base import (
    Declared,
    Metric,
    MetricFunction,
    MetricSet,
    Scores,
    TableOf,
    in_blocks,
)
from bbjax.metrics.similarity import seen_in, ssim

PAPER_UNIT = 900  # The paper sums squared errors over a 60 x 60 frame and divides by 4.
METRICS = {
    "mse": Metric("MSE", "paper's unit"),
    "mse_per_pixel": Metric("MSE", "per pixel"),
    "mse_per_frame": Metric("MSE", "per frame"),
    "mae": Metric("MAE", "per pixel"),
    "psnr": Metric("PSNR", "dB", 1),
    "ssim": Metric("SSIM", direction=1),
}
_LONG_LAG = 20
_FRAME = (-3, -2, -1)
_LOWEST_MSE = 1e-10  # Caps the PSNR of a perfect frame at 100 dB.


def mse(predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """In the paper's unit: 900 times the mean over pixels."""
    return np.asarray(PAPER_UNIT * _mean_where_seen(np.square(predicted - truth), truth))


def _mean_where_seen(values: np.ndarray, truth: np.ndarray) -> np.ndarray:
    if seen_in(truth) is None:
        return np.asarray(values.mean(_FRAME, dtype=np.float64))
    return finite_mean(values.astype(float), _FRAME)


def pixel_metrics(predicted: np.ndarray, truth: np.ndarray) -> Scores:
    predicted, truth = np.asarray(predicted, np.float32), np.asarray(truth, np.float32)
    error = mse(predicted, truth)
    per_pixel = error / PAPER_UNIT
    return {
        "mse": error,
        "mse_per_pixel": per_pixel,
        "mse_per_frame": per_pixel * np.prod(truth.shape[-3:]),
        "mae": _mean_where_seen(np.abs(predicted - truth), truth),
        "psnr": -10 * np.log10(np.maximum(per_pixel, _LOWEST_MSE)),
        "ssim": ssim(predicted, truth),
    }


class PixelMetrics(MetricSet):
    """What suits any pictures. A dataset's own set adds to it.

    Args:
        functions: A user's metrics.
        own: The dataset's further metrics of each frame.
        customary: Which of the three MSEs its literature gives.
        factor: Turns the paper's unit into that one.
    """

    def __init__(
        self,
        functions: Mapping[str, MetricFunction] | None = None,
        own: Mapping[str, Metric] | None = None,
        customary: str = "mse_per_pixel",
        factor: float = 1 / PAPER_UNIT,
    ) -> None:
        own, unit = dict(own or {}), METRICS[customary].unit
        self.functions, self.averaged, self.description = functions or {}, [*METRICS, *own], {}
        self.customary_mse = customary, factor
        squares = {"brightness": "brightness", "motion_1": "motion, 1 frame apart"}
        squares[f"motion_{_LONG_LAG}"] = f"motion, {_LONG_LAG} frames apart"
        self.declared = declared = Declared(
            METRICS | own,
            headline=[customary, *(own or ["ssim"])],
            curves=[customary, *(own or ["psnr", "ssim"])],
            note="Pixels run from 0 to 1.",
            long_run={name: (f"{title} ({unit})", factor) for name, title in squares.items()},
        )
        columns = declared.of_rollout(*list(METRICS)[1:])
        declared.tables["pixels"] = TableOf("Pixel metrics of the rollout", columns)

    def score(self, predicted: np.ndarray, truth: np.ndarray, facts: Scores) -> Scores:
        return in_blocks(pixel_metrics, predicted, truth)

    def statistics(self, frames: np.ndarray, states: Scores) -> Scores:
        found = {"brightness": mse(frames, np.zeros(1, frames.dtype)).mean(1)}
        for lag in (1, _LONG_LAG):
            if frames.shape[1] > lag:
                found[f"motion_{lag}"] = mse(frames[:, lag:], frames[:, :-lag]).mean(1)
        return found
