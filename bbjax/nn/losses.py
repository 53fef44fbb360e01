"""Errors between frames `[N, T, ...]`. Each gives one number for each frame, `[N, T]`."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from bbjax.nn.planes import pooled

_SOFTNESS = 1e-3  # Below its root, the absolute error is a squared one, whose slope is continuous.
_FLOOR = 1e-4  # Keeps the slope of a root finite on a perfect frame.
_FAIRNESS = 0.975  # At 1, a sample that hits the truth would leave the other free to be anything.
_STEP_WIDTH = 0.02
_RAREST = 0.001  # An event in a smaller share of a frame than this counts for little.
_DIRECTIONS = 8
_CUTS = 28


def _by_frame(values: jax.Array) -> jax.Array:
    return values.reshape(*values.shape[:2], -1).mean(-1)


def squared_error(difference: jax.Array) -> jax.Array:
    """Its best guess is the mean of all futures, in which an uncertain object fades."""
    return _by_frame(jnp.square(difference))


def absolute_error(difference: jax.Array) -> jax.Array:
    """Its best guess is each pixel's median, which stays black or white."""
    return _by_frame(jnp.sqrt(jnp.square(difference) + _SOFTNESS) - _SOFTNESS**0.5)


def transport_error(difference: jax.Array) -> jax.Array:
    """How much light is on the wrong side of a straight cut, over many cuts of `[N, T, H, W, C]`.

    For equal amounts of light this is the sliced Wasserstein distance. It grows with the distance
    between two shapes even where they do not overlap, and its best guess for an object whose place
    is uncertain is the whole object, in the middle.
    """
    height, width = difference.shape[2:4]
    excess = jnp.einsum("nthwc,hwk->ntkc", difference, _sides(height, width), precision="highest")
    return _by_frame(jnp.sqrt(jnp.square(excess) + 1) - 1) / (height * width)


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
    return _by_frame(misses - _FAIRNESS * jnp.abs(first - second)) / 2


def pooled_crps(pair: jax.Array, truth: jax.Array) -> jax.Array:
    """`pair_crps` of pixels and of the means of squares, which teaches how far errors reach."""
    total, planes = jnp.zeros(()), jnp.moveaxis(miss(censored(pair, truth), truth), -1, 2)
    for _ in range(3):
        total += pair_crps(planes[:1], planes[1:])
        height, width = (side - side % 4 for side in planes.shape[-2:])
        planes = pooled(planes[..., :height, :width], 4) if height and width else planes
    return total / 3


def miss(predicted: jax.Array, truth: jax.Array) -> jax.Array:
    """Their difference; 0, with no gradient, where the truth is missing."""
    return jnp.where(jnp.isnan(truth), 0, predicted - jnp.nan_to_num(truth))


def censored(predicted: jax.Array, truth: jax.Array) -> jax.Array:
    """Clipped at 0, as a prediction will be. Where that is too little, it keeps a gradient."""
    below = jnp.minimum(predicted, 0)
    return nn.relu(predicted) + (truth > 0) * (below - jax.lax.stop_gradient(below))


def smooth_csi(predicted: jax.Array, truth: jax.Array, levels: tuple[float, ...]) -> jax.Array:
    """The critical success index, as a mean over some levels, with a soft step's gradient."""

    def index(level: float) -> jax.Array:
        soft, observed = nn.sigmoid((predicted - level) / _STEP_WIDTH), truth > level
        step = (predicted > level) + soft - jax.lax.stop_gradient(soft)
        forecast = jnp.where(jnp.isnan(truth), 0, step)
        hits, either = forecast * observed, jnp.where(observed, 1, forecast)
        return _by_frame(hits) / (_by_frame(either) + _RAREST)

    return jnp.stack([index(level) for level in levels]).mean(0)


def weighted_mean(by_frame: jax.Array, weight: jax.Array) -> jax.Array:
    """The mean of `[N, T]` errors, with a weight `[T]` for each step."""
    return jnp.sum(by_frame.mean(0) * weight) / jnp.sum(weight)


def weighted_mse(predicted: jax.Array, truth: jax.Array, weight: jax.Array) -> jax.Array:
    return weighted_mean(squared_error(predicted - truth), weight)


def rooted(by_frame: jax.Array, power: float) -> jax.Array:
    """Below a power of 1, frames that no one could predict stop drowning out the rest."""
    return by_frame if power == 1 else (by_frame + _FLOOR) ** power
