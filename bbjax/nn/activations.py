"""RMS normalisation and SwiGLU, with no weights of their own."""

import flax.linen as nn
import jax
import jax.numpy as jnp


def normalised(x: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-6)


def gated(x: jax.Array) -> jax.Array:
    gate, value = jnp.split(x, 2, axis=-1)
    return nn.silu(gate) * value
