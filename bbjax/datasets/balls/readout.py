"""What a linear read-out of a hidden layer is asked about balls.

Balls have no order, so the read-out is local, as a convolution is: at a point on a ball, it maps
the state on a small grid around the point to that ball's offset and velocity.
"""

import numpy as np

_POINTS_PER_BALL = 8
_GRID = np.arange(-2, 3)
_GRID_STEP = 0.6  # Radii; the grid then spans a ball and its rim.


def around_balls(
    state: np.ndarray,
    positions: np.ndarray,
    velocities: np.ndarray,
    radius: float,
    size: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Features from `[N, H, W, C]` at random points on each ball, and the targets in pixels."""
    cell = size / state.shape[1]
    positions, velocities = (a.repeat(_POINTS_PER_BALL, 1) for a in (positions, velocities))
    points = positions + rng.uniform(-1, 1, positions.shape) * radius / np.sqrt(2)
    cells = (points / cell).astype(int).clip(0, state.shape[1] - 1)
    grid = _GRID * max(1, round(_GRID_STEP * radius / cell))
    padded = np.pad(state, ((0, 0), (grid[-1],) * 2, (grid[-1],) * 2, (0, 0)))
    columns, rows = (cells[..., axis, None] + grid + grid[-1] for axis in (0, 1))
    video = np.arange(len(state)).reshape(-1, 1, 1, 1)
    features = padded[video, rows[..., :, None], columns[..., None, :]]
    targets = np.concatenate([positions - (cells + 0.5) * cell, velocities], -1).reshape(-1, 4)
    return features.reshape(len(targets), -1), targets
