"""The ceiling: the true simulator, started from a state fitted to the context frames.

It knows the physics and the renderer, so it is a baseline and never a model.
"""

import numpy as np

from bbjax.datasets.balls.detector import detect
from bbjax.datasets.balls.dynamics import BOX, Box, trajectory
from bbjax.datasets.balls.rendering import render
from bbjax.datasets.balls.tracking import match

MIN_CONTEXT = 3
_FRAMES_FITTED = 6
_ITERATIONS = 4


def oracle_future(context: np.ndarray, horizon: int, box: Box) -> np.ndarray:
    """Continues `[N, T, size, size, 1]` frames."""
    size = context.shape[2]
    positions, velocities = fit_state(context[:, -_FRAMES_FITTED:], box)
    future = trajectory(positions, velocities, horizon + 1, box.radius)[0][:, 1:]
    return render(future, box.radius, size)


def fit_state(frames: np.ndarray, box: Box) -> tuple[np.ndarray, np.ndarray]:
    """Positions and velocities `[N, balls, 2]` at the last frame.

    Two neighbouring frames give the velocity unless a bounce falls between them. So every pair
    is simulated onward, and the one that best explains the last two frames wins.
    """
    seen = _track(frames, box)
    count = seen.shape[1]
    misses, velocities = [], []
    for start in range(count - MIN_CONTEXT + 1):
        step = seen[:, start + 1] - seen[:, start]
        path, speeds = trajectory(seen[:, start], step, count - start, box.radius)
        misses.append(np.square(path[:, -2:] - seen[:, -2:]).sum((1, 2, 3)))
        velocities.append(speeds[:, -1])
    return seen[:, -1], np.array(velocities)[np.argmin(misses, axis=0), np.arange(len(seen))]


def _track(frames: np.ndarray, box: Box) -> np.ndarray:
    """Each ball's position in each frame, `[N, T, balls, 2]`, with balls in a constant order."""
    blobs = detect(frames)
    centres = blobs.centres * BOX / frames.shape[2]
    clear = blobs.count == box.balls
    first = centres[np.arange(len(frames)), clear.argmax(1)]
    # With no clear frame, spare balls start just beside a blob and the fit pulls them apart.
    slots = np.arange(box.balls) % np.maximum(1, np.isfinite(first[..., 0]).sum(1))[:, None]
    guess = np.nan_to_num(np.take_along_axis(first, slots[..., None], 1), nan=BOX / 2)
    guess += 0.01 * np.arange(box.balls).reshape(1, -1, 1)
    track = []
    for time in range(frames.shape[1]):
        guess = np.where(clear[:, time, None, None], match(guess, centres[:, time]), guess)
        guess = _refine(guess, frames[:, time, ..., 0], box.radius)
        track.append(guess)
    return np.stack(track, axis=1)


def _refine(positions: np.ndarray, frames: np.ndarray, radius: float) -> np.ndarray:
    """Gauss-Newton steps on the squared difference between rendered and given frames."""
    count, size = frames.shape[:2]
    pixels = (np.arange(size) + 0.5) * BOX / size
    for _ in range(_ITERATIONS):
        offsets = ((pixels - positions[..., None]) / radius).astype(np.float32)
        dx, dy = offsets[:, :, 0, None, :], offsets[:, :, 1, :, None]
        square = np.minimum(dx * dx + dy * dy, 2)
        cube = square * square * square
        discs = np.exp(-cube * square)
        slope = 8 / radius * cube * discs
        jacobian = np.stack([slope * dx, slope * dy], axis=2).reshape(count, -1, size * size)
        residual = (frames - np.minimum(discs.sum(1), 1)).reshape(count, -1, 1)
        curvature = jacobian @ jacobian.swapaxes(1, 2) + 1e-2 * np.eye(jacobian.shape[1])
        step = np.linalg.solve(curvature, jacobian @ residual).reshape(positions.shape)
        positions = positions + np.clip(step, -radius / 2, radius / 2)
    return positions
