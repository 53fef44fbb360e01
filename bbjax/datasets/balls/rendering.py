"""Draws balls as soft discs."""

import numpy as np

from bbjax.datasets.balls.dynamics import BOX

# Chunks of this many pixels stay in the processor's cache.
_CHUNK_PIXELS = 2**16
# exp(-40) is nothing in a frame, and larger exponents give slow denormal numbers.
_MAX_EXPONENT = 40.0


def render(positions: np.ndarray, radius: float | np.ndarray, size: int) -> np.ndarray:
    """Renders `[..., balls, 2]` positions as float32 frames `[..., size, size, 1]`.

    A pixel is `min(1, sum over balls of exp(-(d / radius)^8))`, with `d` from its centre.
    The radius is one number, or one for each of `[..., balls]`.
    """
    flat = positions.reshape(-1, *positions.shape[-2:])
    radii = np.broadcast_to(radius, positions.shape[:-1]).reshape(len(flat), -1, 1, 1)
    frames = np.empty((len(flat), size, size), np.float32)
    centres = (np.arange(size) + 0.5) * BOX / size
    chunk = max(1, _CHUNK_PIXELS // (size * size * flat.shape[1]))
    for start in range(0, len(flat), chunk):
        part = slice(start, start + chunk)
        squares = (((flat[part, ..., None] - centres) / radii[part]) ** 2).astype("f4")
        exponent = squares[:, :, 0, None, :] + squares[:, :, 1, :, None]
        np.minimum(exponent, _MAX_EXPONENT**0.25, out=exponent)
        exponent *= exponent
        exponent *= -exponent
        np.minimum(np.exp(exponent, out=exponent).sum(axis=1), 1, out=frames[part])
    return frames.reshape(*positions.shape[:-2], size, size, 1)
