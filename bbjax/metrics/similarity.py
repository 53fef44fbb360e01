"""The structural similarity of frames `[..., H, W, C]`. A NaN in the second is a missing pixel."""

import numpy as np

_FRAME = (-3, -2, -1)
_SSIM_WINDOW = 7
_SSIM_TILE = 64  # Untiled, the products below would cost more for each pixel as frames grow.


def seen_in(frames: np.ndarray) -> np.ndarray | None:
    """Where pixels are not missing; None if none is."""
    return ~np.isnan(frames) if np.isnan(frames.max()) else None


def ssim(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Structural similarity with scikit-image's defaults: 7 x 7 windows, sample covariance."""
    side = min(_SSIM_WINDOW, *x.shape[-3:-1])
    height, width = (size - side + 1 for size in x.shape[-3:-1])
    span = _SSIM_TILE + side - 1
    tiles = (
        np.s_[..., top : top + span, left : left + span, :]
        for top in range(0, height, _SSIM_TILE)
        for left in range(0, width, _SSIM_TILE)
    )
    total, windows = np.sum([_summed_similarity(x[t], y[t], side) for t in tiles], axis=0)
    return np.asarray(total / np.where(windows, windows, np.nan))


def _summed_similarity(x: np.ndarray, y: np.ndarray, side: int) -> np.ndarray:
    """The sum of the index over windows, and their count. Each counts by the share that is seen."""
    rows, columns = (_window_means(size, side) for size in x.shape[-3:-1])
    seen, share = seen_in(y), None

    def local_mean(values: np.ndarray) -> np.ndarray:
        means = np.asarray(rows @ np.moveaxis(values, -1, -3) @ columns.T)
        return means if share is None else means / np.maximum(share, 1e-6)

    if seen is not None:
        x, y, share = np.where(seen, x, 0), np.nan_to_num(y), local_mean(seen.astype(np.float32))
    mean_x, mean_y = local_mean(x), local_mean(y)
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    unbias = side**2 / max(1, side**2 - 1)
    covariance = unbias * (local_mean(x * y) - product)
    variances = unbias * (local_mean(x * x + y * y) - squares)
    c1, c2 = 0.01**2, 0.03**2
    index = (2 * product + c1) * (2 * covariance + c2) / ((squares + c1) * (variances + c2))
    if share is None:
        total = index.sum(_FRAME, dtype=np.float64)
        return np.stack([total, np.full_like(total, np.prod(index.shape[-3:]))])
    return np.stack([part.sum(_FRAME, dtype=np.float64) for part in (share * index, share)])


def _window_means(size: int, side: int) -> np.ndarray:
    """The matrix that averages each run of `side` values; a product beats filtering many times."""
    offset = np.arange(size)[None] - np.arange(size - side + 1)[:, None]
    return (((offset >= 0) & (offset < side)) / side).astype(np.float32)
