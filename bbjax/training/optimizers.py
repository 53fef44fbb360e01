"""The optimiser and its schedule."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from bbjax.settings import TrainSettings


def make_optimizer(train: TrainSettings) -> optax.GradientTransformation:
    def rate(step: Any) -> jax.Array:
        """Rises, holds, then falls to zero at the last step."""
        rise = (step + 1) / max(1, train.warmup_steps)
        fall = (train.steps - step) / max(1.0, train.decay_fraction * train.steps)
        return train.learning_rate * jnp.minimum(1, jnp.minimum(rise, fall))

    optimizer: optax.GradientTransformation
    if train.optimizer == "muon":
        optimizer = optax.contrib.muon(
            rate,
            weight_decay=train.weight_decay,
            adam_b2=0.99,
            muon_weight_dimension_numbers=_kernels_as_matrices,
        )
    else:
        optimizer = optax.adamw(rate, weight_decay=train.weight_decay)
    clip = optax.clip_by_global_norm(train.clip_norm) if train.clip_norm else optax.identity()
    return optax.chain(clip, optimizer)


def _kernels_as_matrices(params: Any) -> Any:
    """Muon takes each kernel as an inputs-by-outputs matrix, and leaves the rest to Adam."""

    def axes(path: Any, array: jax.Array) -> Any:
        last = array.ndim - 1
        is_kernel = path[-1].key == "kernel"
        return optax.contrib.MuonDimensionNumbers(tuple(range(last)), last) if is_kernel else None

    return jax.tree_util.tree_map_with_path(axes, params)
