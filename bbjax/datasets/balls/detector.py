"""The paper's ball detector and its centroid distance."""

import dataclasses

import numpy as np
import scipy

_THRESHOLD = 0.75
_WINDOW_AT_60 = 4
_WITHIN_A_FRAME = np.pad(np.ones((1, 3, 3), bool), ((1, 1), (0, 0), (0, 0)))


@dataclasses.dataclass(frozen=True)
class Blobs:
    """What the detector finds in frames `[..., H, W, 1]`. Arrays are padded with NaN.

    Attributes:
        centroids: `[..., blobs, 2]` as (column, row): the paper's, rounded and a little offset.
        centres: The same to a fraction of a pixel, with pixel k spanning k to k + 1.
        roundness: `[..., blobs]`; 1 for a disc, and less for any other shape.
    """

    centroids: np.ndarray
    centres: np.ndarray
    roundness: np.ndarray

    @property
    def count(self) -> np.ndarray:
        return np.asarray(np.isfinite(self.roundness).sum(-1))


def detect(frames: np.ndarray) -> Blobs:
    """Erodes, thresholds and labels 8-connected blobs, in all frames at once."""
    *lead, height, width, _ = frames.shape
    window = max(1, round(_WINDOW_AT_60 * min(height, width) / 60))
    if frames.max(initial=0) <= _THRESHOLD:  # As in blank and mean frames.
        nowhere = np.full((*lead, 1, 2), np.nan)
        return Blobs(nowhere, nowhere, nowhere[..., 0])
    eroded = _erode(frames.reshape(-1, height, width), window)
    labels, total = scipy.ndimage.label(eroded > _THRESHOLD, _WITHIN_A_FRAME)
    pixels = np.flatnonzero(labels)
    frame, row, column = np.unravel_index(pixels, labels.shape)
    blob = labels.ravel()[pixels] - 1

    def mean(values: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
        weights = np.broadcast_to(weights, blob.shape)
        return np.bincount(blob, values * weights, total) / np.bincount(blob, weights, total)

    plain = np.stack([mean(column), mean(row)], -1)
    # Weights that fall to zero at the threshold let the centre move smoothly between pixels.
    margin = eroded.ravel()[pixels] - _THRESHOLD
    centres = np.stack([mean(column, margin), mean(row, margin)], -1) + 1 - window / 2
    spread = mean(column**2 + row**2) - np.square(plain).sum(-1) + 1 / 6
    roundness = np.bincount(blob, minlength=total) / (2 * np.pi * spread)

    owner = np.rint(mean(frame)).astype(int)  # Labels rise with the frame.
    slot = np.arange(total) - np.searchsorted(owner, owner)
    table = np.full((len(labels), slot.max(initial=0) + 1, 5), np.nan)
    table[owner, slot] = np.column_stack([np.rint(plain), centres, roundness])
    table = table.reshape(*lead, -1, 5)
    return Blobs(table[..., :2], table[..., 2:4], table[..., 4])


def _erode(frames: np.ndarray, window: int) -> np.ndarray:
    """The minimum over the window that ends at each pixel, ignoring what is outside the frame."""
    for axis in (1, 2):
        covered = 1
        while covered < window:  # Doubling, since the window grows with the frame.
            source, frames, shift = frames, frames.copy(), min(covered, window - covered)
            later = frames.swapaxes(1, axis)[:, shift:]
            np.minimum(later, source.swapaxes(1, axis)[:, :-shift], out=later)
            covered += shift
    return frames


def distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between all points of `[..., a, 2]` and `[..., b, 2]`, as `[..., a, b]`."""
    return np.asarray(np.linalg.norm(first[..., :, None, :] - second[..., None, :, :], axis=-1))


def centroid_distance(predicted: Blobs, truth: Blobs, size: tuple[int, ...]) -> np.ndarray:
    """Each predicted blob's distance to the nearest true one, plus a diagonal for each miscount."""
    nearest = np.fmin.reduce(distances(predicted.centroids, truth.centroids), axis=-1)
    miscount = np.abs(predicted.count - truth.count)
    return np.asarray(np.nansum(nearest, axis=-1) + miscount * np.hypot(size[0], size[1]))


def shows_balls(frames: np.ndarray) -> bool:
    """Whether true videos `[N, T, H, W, C]` show bright, round blobs on a dark ground."""
    sample = frames[:16, :20]
    if sample.shape[-1] != 1 or not sample.mean() <= 0.5:
        return False
    blobs = detect(sample)
    return bool(np.mean(blobs.count > 0) > 0.9 and np.nanquantile(blobs.roundness, 0.25) > 0.9)
