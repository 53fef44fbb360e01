"""Errors between frames `[N, T, ...]`. Each gives one number for each frame, `[N, T]`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

_SOFTNESS = 1e-3  # Below its root, the absolute error is a squared one, whose slope is continuous.
_FLOOR = 1e-4  # Keeps the slope of a root finite on a perfect frame.
_FAIRNESS = 0.975  # At 1, a sample that hits the truth would leave the other free to be anything.
_DIRECTIONS = 8
_CUTS = 28


def frame_means(values: jax.Array) -> jax.Array:
    return values.reshape(*values.shape[:2], -1).mean(-1)


def squared_error(difference: jax.Array) -> jax.Array:
    """Its best guess is the mean of all futures, in which an uncertain object fades."""
    return frame_means(jnp.square(difference))


def absolute_error(difference: jax.Array) -> jax.Array:
    """Its best guess is each pixel's median, which stays black or white."""
    return frame_means(jnp.sqrt(jnp.square(difference) + _SOFTNESS) - _SOFTNESS**0.5)


def transport_error(difference: jax.Array) -> jax.Array:
    """A sliced Wasserstein loss of `[N, T, H, W, C]`: the excess mass on one side of many lines.

    It grows with the distance between two shapes even where they do not overlap, and its best guess
    for an object whose place is uncertain is the whole object, in the middle.
    """
    height, width = difference.shape[2:4]
    excess = jnp.einsum("nthwc,hwk->ntkc", difference, _sides(height, width), precision="highest")
    return frame_means(jnp.sqrt(jnp.square(excess) + 1) - 1) / (height * width)


@functools.cache
def _sides(height: int, width: int) -> np.ndarray:
    """`[H, W, cuts]`: -1/2 on one side of each cut and 1/2 on the other, with a ramp between."""
    rows, columns = (np.arange(side) - (side - 1) / 2 for side in (height, width))
    angles = np.pi * np.arange(_DIRECTIONS) / _DIRECTIONS
    along = rows[:, None, None] * np.sin(angles) + columns[None, :, None] * np.cos(angles)
    places = _CUTS * along / np.hypot(height, width)
    sides = np.clip(places[..., None] - (np.arange(_CUTS) - (_CUTS - 1) / 2), -0.5, 0.5)
    return sides.reshape(height, width, -1).astype(np.float32)


def pair_crps(first: jax.Array, second: jax.Array) -> jax.Array:
    """The fair CRPS of two samples' misses. It is least if they are drawn as the truth is."""
    misses = jnp.abs(first) + jnp.abs(second)
    return frame_means(misses - _FAIRNESS * jnp.abs(first - second)) / 2


def miss(predicted: jax.Array, truth: jax.Array) -> jax.Array:
    """Their difference; 0, with no gradient, where the truth is missing."""
    return jnp.where(jnp.isnan(truth), 0, predicted - jnp.nan_to_num(truth))


def weighted_mean(by_frame: jax.Array, weight: jax.Array) -> jax.Array:
    """The mean of `[N, T]` errors, with a weight `[T]` for each step."""
    return jnp.sum(by_frame.mean(0) * weight) / jnp.sum(weight)


def rooted(by_frame: jax.Array, power: float) -> jax.Array:
    """Below a power of 1, frames that no one could predict stop drowning out the rest."""
    return by_frame if power == 1 else (by_frame + _FLOOR) ** power


def byte_noise(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Uniform, of variance 1. Random bytes cost a fraction of normal numbers."""
    return (jax.random.bits(key, shape, jnp.uint8) - 127.5) / 74
