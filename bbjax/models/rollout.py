"""The one loop that feeds a model its own predictions."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from bbjax.models.base import Carry

Cell = Callable[[Any, jax.Array], tuple[Any, jax.Array]]


class Form(NamedTuple):
    """A cell as a pure function, with the moves of an array into its layout and out again."""

    cell: Cell
    pack: Callable[[jax.Array], jax.Array] = lambda array: array
    unpack: Callable[[jax.Array], jax.Array] = lambda array: array


def form_of(cell: Cell, state: Any, frame: jax.Array) -> Form:
    """What a scan can run. A module may offer a `fast_form` of itself."""
    if not isinstance(cell, nn.Module):
        return Form(cell)
    if cell.is_initializing():
        cell(state, frame)  # Variables cannot be created inside `lax.scan`.
    elif hasattr(cell, "fast_form") and (fast := cell.fast_form(frame)):
        return Form(*fast)
    module, variables = cell.unbind()
    return Form(functools.partial(module.apply, variables))  # type: ignore[arg-type]


def rollout(
    cell: Cell,
    carry: tuple[Carry, jax.Array],
    steps: int,
    truth: jax.Array | None = None,
    own_input: jax.Array | None = None,
    feed_back: Callable[[jax.Array], jax.Array] = lambda output: output,
    remat: bool = False,
) -> tuple[tuple[Carry, jax.Array], jax.Array]:
    """Runs `cell: (state, frame) -> (state, output)` for some steps.

    Args:
        cell: A function, or a bound module.
        carry: The cell's state, and the last prediction `[N, ...]`.
        steps: How many frames to predict.
        truth: True inputs `[N, steps, ...]`. Without them the cell runs free.
        own_input: `[steps]` booleans, true where the last prediction replaces the true input.
        feed_back: Turns an output, such as logits, into the next input, value by value.
        remat: Keep only the carries for the gradient, and compute each step again for it.

    Returns:
        The carry from which to go on, and the outputs `[N, steps, ...]`.
    """
    form = form_of(cell, *carry)

    def step(carry: tuple[Carry, jax.Array], given: Any) -> tuple[Any, jax.Array]:
        state, frame = carry
        if given is not None:
            true_frame, own = given
            frame = jnp.where(own, frame, true_frame)
        state, output = form.cell(state, frame)
        return (state, feed_back(output)), output

    given = None if truth is None else (form.pack(truth).swapaxes(0, 1), own_input)
    body = jax.checkpoint(step, prevent_cse=False) if remat else step
    carry, outputs = jax.lax.scan(body, jax.tree.map(form.pack, carry), given, length=steps)
    return jax.tree.map(form.unpack, carry), form.unpack(outputs.swapaxes(0, 1))


def weighted_mse(predicted: jax.Array, truth: jax.Array, weight: jax.Array) -> jax.Array:
    """The mean squared error of `[N, T, ...]` arrays, with a weight `[T]` for each frame."""
    by_frame = jnp.square(predicted - truth).mean(axis=(0, *range(2, truth.ndim)))
    return jnp.sum(by_frame * weight) / jnp.sum(weight)
