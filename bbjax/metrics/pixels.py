"""Errors between frames `[..., H, W, C]` in [0, 1]. Each gives one number for each frame.

Pixels that are NaN in the truth are missing, and are left out.
"""

import numpy as np

from bbjax.metrics.masks import seen_in
from bbjax.metrics.similarity import ssim

# The paper sums squared errors over a 60 x 60 frame and divides by 4.
PAPER_UNIT = 900
LONG_LAG = 20
UNITS = {
    "mse": "paper's unit (900 x mean over pixels)",
    "mse_per_pixel": "mean over pixels",
    "mse_per_frame": "sum over a frame",
    "mae": "mean over pixels",
    "psnr": "dB",
    "ssim": "1 is identical",
}
_FRAME = (-3, -2, -1)
_LOWEST_MSE = 1e-10  # Caps the PSNR of a perfect frame at 100 dB.


def mse(predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """In the paper's unit: 900 times the mean over pixels."""
    return np.asarray(PAPER_UNIT * _mean_where_seen(np.square(predicted - truth), truth))


def _mean_where_seen(values: np.ndarray, truth: np.ndarray) -> np.ndarray:
    seen = seen_in(truth)
    return np.asarray(values.mean(_FRAME, dtype=np.float64, where=True if seen is None else seen))


def pixel_metrics(predicted: np.ndarray, truth: np.ndarray) -> dict[str, np.ndarray]:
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


def liveliness(frames: np.ndarray) -> dict[str, np.ndarray]:
    """What a stretch `[N, T, H, W, C]` looks like by itself: one number for each video.

    These need no true frames, so they still mean something once chaos has parted the paths.
    """
    measures = {"brightness": mse(frames, np.zeros(1, frames.dtype)).mean(1)}
    for lag in (1, LONG_LAG):
        if frames.shape[1] > lag:
            measures[f"motion_{lag}"] = mse(frames[:, lag:], frames[:, :-lag]).mean(1)
    return measures
