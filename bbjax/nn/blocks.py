"""Rolls out a model that predicts a block of frames at once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp


class BlockCarry(NamedTuple):
    """The state before the next block, and the frames `[N, T, ...]` not yet given out."""

    state: Any
    ahead: jax.Array


def rollout_blocks(
    block: Callable[[Any], tuple[Any, jax.Array]], length: int, carry: BlockCarry, steps: int
) -> tuple[BlockCarry, jax.Array]:
    """The next `steps` frames, by a pure `block: state -> (state, length frames)`."""
    state, ahead = carry
    blocks = -(-(steps - ahead.shape[1]) // length)
    if blocks > 0:
        state, frames = jax.lax.scan(lambda state, _: block(state), state, length=blocks)
        ahead = jnp.concatenate([ahead, jax.lax.collapse(frames.swapaxes(0, 1), 1, 3)], axis=1)
    return BlockCarry(state, ahead[:, steps:]), ahead[:, :steps]
