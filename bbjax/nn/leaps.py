"""Rolls out a model that predicts several frames in one leap."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp


class Leaping(NamedTuple):
    """The state from which to leap next, and the frames `[N, T, ...]` not yet given out."""

    state: Any
    ahead: jax.Array


def leap_on(
    leap: Callable[[Any], tuple[Any, jax.Array]], length: int, carry: Leaping, steps: int
) -> tuple[Leaping, jax.Array]:
    """The next `steps` frames, by a pure `leap: state -> (state, so many frames)`."""
    state, ahead = carry
    leaps = -(-(steps - ahead.shape[1]) // length)
    if leaps > 0:
        state, frames = jax.lax.scan(lambda state, _: leap(state), state, length=leaps)
        ahead = jnp.concatenate([ahead, jax.lax.collapse(frames.swapaxes(0, 1), 1, 3)], axis=1)
    return Leaping(state, ahead[:, steps:]), ahead[:, :steps]
