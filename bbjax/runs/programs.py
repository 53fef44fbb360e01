"""A model's two compiled programs: one that reads a context, and one that goes on from there."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from bbjax.models.base import Carry, Model, Variables
from bbjax.nn.cpu.compiler import jit_for

ONE_FUTURE = "this model is deterministic, so it has only one future: ask for no samples"


def _read(model: Model, method: str, variables: Variables, context: Any, key: jax.Array) -> Carry:
    return model.apply(variables, context, key, method=method, rngs=key)


def _advance(
    model: Model, steps: int, variables: Variables, carry: Carry, key: jax.Array, frame: int
) -> Any:
    key = jax.random.fold_in(key, frame)  # For layers that always sample, as dropout may.
    carry, frames = model.apply(variables, carry, steps, method="advance", rngs=key)
    return carry, jnp.where(jnp.isinf(frames), jnp.nan, frames).clip(0, 1)  # type: ignore[arg-type]


@functools.lru_cache(maxsize=32)  # Each checkpoint's Predictor finds its model compiled.
def programs(model: Model) -> tuple[jax.stages.Wrapped, jax.stages.Wrapped]:
    read, advance = (jit_for(model, step, static_argnums=(0, 1)) for step in (_read, _advance))
    return read, advance


def draws_at_random(model: Model, variables: Variables) -> bool:
    """Whether a member's program draws any random number. So no model has to declare it."""

    def member(variables: Variables, key: jax.Array) -> Any:
        context = jnp.zeros((1, max(2, model.min_context), *model.frame_shape))
        carry = _read(model, "read_member", variables, context, key)
        return _advance(model, 1, variables, carry, key, 0)[1]

    return "random_bits" in str(jax.make_jaxpr(member)(variables, jax.random.key(0)))
