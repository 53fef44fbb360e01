"""Missing pixels, which NaN stands for."""

import numpy as np


def seen_in(frames: np.ndarray) -> np.ndarray | None:
    """Where pixels are not missing; None if none is."""
    return ~np.isnan(frames) if np.isnan(frames.max()) else None
