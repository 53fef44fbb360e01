"""Covers: flat, grey parts of a frame that stay as they are while things pass behind them."""

import flax.linen as nn
import jax
import jax.numpy as jnp

_GREY = 0.1, 0.9
_FLAT = 0.02
_WIDTH = 0.15, 0.38  # Of a drawn cover, as shares of the frame's.


def find_covers(context: jax.Array) -> jax.Array:
    """`[N, H, W, C]`: true in every 3 x 3 square that holds one grey all through `[N, T, ...]`."""

    def widened(values: jax.Array) -> jax.Array:
        return nn.max_pool(values, (3, 3), padding="SAME")  # type: ignore[no-any-return]

    high, low = widened(context.max(1)), -widened(-context.min(1))
    flat = (high - low < _FLAT) & (low > _GREY[0]) & (high < _GREY[1])
    return widened(flat.astype(context.dtype)) > 0


def draw_covers(key: jax.Array, shape: tuple[int, ...], share: float) -> jax.Array:
    """Booleans of `shape` `[N, H, W, C]`: an upright band in so large a share of the frames."""
    chance, width, place = jax.random.uniform(key, (3, shape[0], 1, 1, 1))
    width = _WIDTH[0] + width * (_WIDTH[1] - _WIDTH[0])
    along = ((jnp.arange(shape[2]) + 0.5) / shape[2]).reshape(1, 1, -1, 1) - place * (1 - width)
    return jnp.broadcast_to((chance < share) & (along > 0) & (along < width), shape)
