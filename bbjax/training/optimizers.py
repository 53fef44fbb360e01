"""The optimiser and its schedule."""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import optax

from bbjax.config.keys import TrainSettings
from bbjax.training.soap import scale_by_soap

# What `bbjax.train` was given as its `optimizer`.
Custom: TypeAlias = optax.GradientTransformation | None


def make_schedule(train: TrainSettings) -> optax.Schedule:
    """The learning rate rises, holds, then falls to zero at the last step; or runs one cycle."""
    if train.schedule == "one_cycle":
        return _cycle(
            train.steps, train.learning_rate / 25, train.learning_rate, 4e-6 * train.learning_rate
        )
    peak, warmup = train.learning_rate, max(1, train.warmup_steps)
    decay: Any = max(1.0, train.decay_fraction * train.steps)
    rise = optax.linear_schedule(peak / warmup, peak, warmup - 1)
    fall = optax.linear_schedule(peak, 0.0, decay, train.steps - decay)
    return lambda step: jnp.minimum(rise(step), fall(step))


def _cycle(steps: int, first: float, turn: float, last: float) -> optax.Schedule:
    """Two half cosines, which meet after 30% of the steps, as in PyTorch's `OneCycleLR`."""
    middle = max(0.3 * steps - 1, 1e-3)

    def schedule(step: Any) -> jax.Array:
        phase = jnp.interp(step, jnp.array([0, middle, max(steps - 1, 1)]), jnp.arange(3.0))
        end = jnp.where(phase < 1, first, last)
        return turn + (end - turn) * jnp.square(jnp.cos(jnp.pi / 2 * phase))

    return schedule


def make_optimizer(
    train: TrainSettings, custom: Custom = None, refresh: bool | None = None
) -> optax.GradientTransformationExtraArgs:
    """`train.clip_norm`, then the user's optimiser or the one that the config names."""
    rate = make_schedule(train)
    optimizer: optax.GradientTransformation
    if custom:
        optimizer = custom
    elif train.optimizer == "muon":
        optimizer = optax.contrib.muon(
            rate,
            weight_decay=train.weight_decay,
            adam_b2=0.99,
            muon_weight_dimension_numbers=_kernel_axes,
        )
    elif train.optimizer == "soap":
        decay = optax.add_decayed_weights(train.weight_decay)
        optimizer = optax.chain(scale_by_soap(refresh), decay, optax.scale_by_learning_rate(rate))
    elif train.schedule == "one_cycle":  # Its momentum cycles too, the other way.
        cycled = optax.inject_hyperparams(optax.adamw, static_args=("weight_decay",))
        momentum = _cycle(train.steps, 0.95, 0.85, 0.95)
        optimizer = cycled(rate, momentum, weight_decay=train.weight_decay)
    else:
        optimizer = optax.adamw(rate, weight_decay=train.weight_decay)
    clip = optax.clip_by_global_norm(train.clip_norm) if train.clip_norm else optax.identity()
    return optax.chain(clip, optimizer)


def learning_rate(train: TrainSettings, step: jax.Array, state: Any) -> dict[str, Any]:
    """For the log. A user's optimiser shows its rate only under `optax.inject_hyperparams`."""
    if train.optimizer != "custom":
        return {"learning_rate": make_schedule(train)(step)}
    found = optax.tree.get_all_with_path(state, "learning_rate")
    rates = [rate for _, rate in found if isinstance(rate, jax.Array)]
    return {"learning_rate": rates[0]} if rates else {}


def _kernel_axes(params: Any) -> Any:
    """Each kernel as an inputs-by-outputs matrix. By itself, Muon leaves convolutions to Adam."""

    def axes(path: Any, array: jax.Array) -> Any:
        last, is_kernel = array.ndim - 1, path[-1].key == "kernel"
        return optax.contrib.MuonDimensionNumbers(tuple(range(last)), last) if is_kernel else None

    return jax.tree.map_with_path(axes, params)
