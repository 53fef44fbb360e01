"""The one loop that feeds a model its own predictions."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from bbjax.models.base import Carry

Cell = Callable[[Any, jax.Array], tuple[Any, jax.Array]]


def rollout(
    cell: Cell,
    carry: tuple[Carry, jax.Array],
    steps: int,
    truth: jax.Array | None = None,
    own_input: jax.Array | None = None,
    feed_back: Callable[[jax.Array], jax.Array] = lambda output: output,
) -> tuple[tuple[Carry, jax.Array], jax.Array]:
    """Runs `cell: (state, frame) -> (state, output)` for some steps.

    Args:
        cell: A function, or a bound module.
        carry: The cell's state, and the last prediction `[N, ...]`.
        steps: How many frames to predict.
        truth: True inputs `[N, steps, ...]`. Without them the cell runs free.
        own_input: `[steps]` booleans, true where the last prediction replaces the true input.
        feed_back: Turns an output, such as logits, into the next input.

    Returns:
        The carry from which to go on, and the outputs `[N, steps, ...]`.
    """
    pure_cell: Any = cell
    if isinstance(cell, nn.Module):
        if cell.is_initializing():
            cell(*carry)  # Variables cannot be created inside `lax.scan`.
        module, variables = cell.unbind()
        pure_cell = functools.partial(module.apply, variables)

    def step(carry: tuple[Carry, jax.Array], given: Any) -> tuple[Any, jax.Array]:
        state, frame = carry
        if given is not None:
            true_frame, own = given
            frame = jnp.where(own, frame, true_frame)
        state, output = pure_cell(state, frame)
        return (state, feed_back(output)), output

    given = None if truth is None else (truth.swapaxes(0, 1), own_input)
    carry, outputs = jax.lax.scan(step, carry, given, length=steps)
    return carry, outputs.swapaxes(0, 1)


def weighted_mse(predicted: jax.Array, truth: jax.Array, weight: jax.Array) -> jax.Array:
    """The mean squared error of `[N, T, ...]` arrays, with a weight `[T]` for each frame."""
    by_frame = jnp.square(predicted - truth).mean(axis=(0, *range(2, truth.ndim)))
    return jnp.sum(by_frame * weight) / jnp.sum(weight)
