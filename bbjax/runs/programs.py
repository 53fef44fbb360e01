"""A model's two compiled programs: one that reads a context, and one that goes on from there."""

import functools
import threading
from typing import Any

import cachetools
import jax
import jax.numpy as jnp

from bbjax.models import blank_clip
from bbjax.models.base import Carry, Model, Variables
from bbjax.nn.kernels.compiler import jit_for

ONE_FUTURE = "this model is deterministic, so it has only one future: ask for no samples"
DIVERGED = 10  # A forecast has, once it is so many times the data's range outside that range.


def _read(
    model: Model, method: str, variables: Variables, context: Any, key: jax.Array, *inputs: Any
) -> Carry:
    return model.apply(variables, context, key, *inputs, method=method, rngs=key)


def _advance(
    model: Model,
    steps: int,
    clip: bool,
    variables: Variables,
    carry: Carry,
    key: jax.Array,
    frame: int,
    *inputs: Any,
) -> Any:
    key = jax.random.fold_in(key, frame)  # For layers that always sample, as dropout may.
    carry, found = model.apply(variables, carry, steps, *inputs, method="advance", rngs=key)
    frames = jnp.where(jnp.isinf(found), jnp.nan, found)  # type: ignore[arg-type]
    if clip:  # That must not hide a failure.
        frames = jnp.where(jnp.abs(frames - 0.5) > DIVERGED + 0.5, jnp.nan, frames.clip(0, 1))
    return carry, frames


@functools.lru_cache(maxsize=32)  # Each checkpoint's Predictor finds its model compiled.
def programs(model: Model) -> tuple[jax.stages.Wrapped, jax.stages.Wrapped]:
    read = jit_for(model, _read, static_argnums=(0, 1))
    return read, jit_for(model, _advance, static_argnums=(0, 1, 2))


@cachetools.cached(cachetools.LRUCache(32), key=lambda model, _: model, lock=threading.Lock())
def draws_at_random(model: Model, variables: Variables) -> bool:
    """Whether a member's program draws any random number. So no model has to declare it."""

    def member(variables: Variables, key: jax.Array) -> Any:
        blank = blank_clip(model, max(2, model.min_context))
        context, inputs = jnp.split(blank, [model.frame_shape[-1]], -1)
        given = [inputs] if model.num_inputs else []
        carry = _read(model, "read_member", variables, context, key, *given)
        return _advance(model, 1, True, variables, carry, key, 0, *(x[:, :1] for x in given))[1]

    return "random_bits" in str(jax.make_jaxpr(member)(variables, jax.random.key(0)))
