"""The optimiser and its schedule."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from bbjax.config.keys import TrainSettings
from bbjax.training.soap import scale_by_soap


def make_schedule(train: TrainSettings) -> optax.Schedule:
    """The learning rate rises, holds, then falls to zero at the last step."""
    peak, warmup = train.learning_rate, max(1, train.warmup_steps)
    decay: Any = max(1.0, train.decay_fraction * train.steps)
    rise = optax.linear_schedule(peak / warmup, peak, warmup - 1)
    fall = optax.linear_schedule(peak, 0.0, decay, train.steps - decay)
    return lambda step: jnp.minimum(rise(step), fall(step))


def make_optimizer(train: TrainSettings) -> optax.GradientTransformation:
    rate = make_schedule(train)
    optimizer: optax.GradientTransformation
    if train.optimizer == "muon":
        optimizer = optax.contrib.muon(
            rate,
            weight_decay=train.weight_decay,
            adam_b2=0.99,
            muon_weight_dimension_numbers=_kernels_as_matrices,
        )
    elif train.optimizer == "soap":
        decay = optax.add_decayed_weights(train.weight_decay)
        optimizer = optax.chain(scale_by_soap(), decay, optax.scale_by_learning_rate(rate))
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
