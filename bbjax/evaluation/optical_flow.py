"""The classical forecast: OpenCV's Farnebäck flow between the last two frames, carried on."""

import numpy as np

from bbjax.datasets.trajectories import without_gaps

_FARNEBACK = {"pyr_scale": 0.5, "levels": 4, "winsize": 31, "iterations": 3, "poly_n": 5}


def extrapolate(context: np.ndarray, horizon: int) -> np.ndarray:
    """Continues `[N, T, H, W, C]`, warping the last frame along the accumulated path."""
    return np.stack([_continued(video[-2:], horizon) for video in without_gaps(context)])


def _continued(pair: np.ndarray, horizon: int) -> np.ndarray:
    import cv2

    def sampled(plane: np.ndarray, places: np.ndarray) -> np.ndarray:
        plane = np.ascontiguousarray(plane)
        return cv2.remap(plane, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload,no-any-return]

    greys = np.float32(255) * pair.mean(-1)
    options = _FARNEBACK | {"poly_sigma": 1.1, "flags": 0}
    back = cv2.calcOpticalFlowFarneback(greys[-1], greys[0], None, **options)  # type: ignore[call-overload]
    places, frames = np.dstack([*np.indices(back.shape[:2], np.float32)[::-1]]), []
    for _ in range(horizon):
        places = places + sampled(back, places)
        frames.append(np.dstack([sampled(plane, places) for plane in pair[-1].transpose(2, 0, 1)]))
    return np.stack(frames)
