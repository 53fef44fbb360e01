"""Scores of fields `[..., H, W]` in their own units, as sums that can be pooled before dividing.

Where the truth is NaN, nothing counts. The definitions are those of pysteps.
"""

import numpy as np
import scipy

_PLANE = (-2, -1)


def error_sums(predicted: np.ndarray, truth: np.ndarray) -> dict[str, np.ndarray]:
    """`[..., 2]`: the numerator and the denominator of the mean error, the MAE and the MSE."""
    seen = ~np.isnan(truth)
    miss = np.where(seen, predicted - truth.astype(float), 0)
    errors = {"bias": miss, "mae": np.abs(miss), "mse": np.square(miss)}
    return {name: ratio_sums(values, seen) for name, values in errors.items()}


def csi_sums(predicted: np.ndarray, truth: np.ndarray, threshold: float) -> np.ndarray:
    """`[..., 2]`: the hits, and those with the misses and the false alarms."""
    forecast, observed = (predicted > threshold) & ~np.isnan(truth), truth > threshold
    return ratio_sums(forecast & observed, forecast | observed)


def fss_sums(predicted: np.ndarray, truth: np.ndarray, threshold: float, side: int) -> np.ndarray:
    """`[..., 2]`, whose ratio is the fractions skill score in squares of this side."""
    events = (predicted >= threshold) & ~np.isnan(truth), truth >= threshold
    forecast, observed = (
        scipy.ndimage.uniform_filter(event.astype(float), side, mode="constant", axes=_PLANE)
        for event in events
    )
    return ratio_sums(2 * forecast * observed, forecast**2 + observed**2)


def radial_spectrum(fields: np.ndarray) -> np.ndarray:
    """`[..., rings]`: the mean power at 0, 1, 2 and so on waves along the longer side."""
    height, width = fields.shape[-2:]
    power = np.abs(scipy.fft.fft2(fields.astype(float))) ** 2 / (height * width)
    waves = np.hypot(scipy.fft.fftfreq(height)[:, None], scipy.fft.fftfreq(width)) * max(
        height, width
    )
    ring, rings = np.rint(waves).astype(int).ravel(), (max(height, width) + 1) // 2
    sums = [np.bincount(ring, plane)[:rings] for plane in power.reshape(-1, height * width)]
    return np.reshape(sums / np.bincount(ring)[:rings], (*fields.shape[:-2], rings))


def ratio_sums(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    sums = (part.sum(_PLANE, dtype=float) for part in (above, below))
    return np.stack(np.broadcast_arrays(*sums), -1)
