"""The training state and the one jitted update."""

from collections.abc import Callable
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh

from bbjax.models.base import Model, Variables
from bbjax.models.compiler import jit_for
from bbjax.models.registry import init_variables
from bbjax.settings import Settings
from bbjax.training.devices import replicated
from bbjax.training.gradient import make_gradient
from bbjax.training.optimizers import make_optimizer
from bbjax.training.regimes import lesson_for


@flax.struct.dataclass
class TrainState:
    """All that a run needs in order to go on.

    Attributes:
        step: Updates made so far.
        variables: What predictions use. With `train.average`, its `params` are the average.
        raw_params: What the optimiser moves, if that is not `variables["params"]` itself.
        optimizer: The optimiser's state.
    """

    step: jax.Array
    variables: Variables
    raw_params: Any
    optimizer: Any


Update = Callable[[TrainState, Any], tuple[TrainState, jax.Array]]


def fresh_variables(model: Model, settings: Settings) -> Variables:
    train = settings.train
    return init_variables(model, jax.random.key(settings.seed), train.context, train.horizon)


def initial_state(settings: Settings, variables: Variables) -> TrainState:
    params = variables["params"]
    raw_params = jax.tree.map(jnp.copy, params) if settings.train.average else None
    return TrainState(
        jnp.int32(0), variables, raw_params, make_optimizer(settings.train).init(params)
    )


def make_step(model: Model, settings: Settings, mesh: Mesh | None = None) -> Update:
    """Returns `(state, clips) -> (state, loss)`. The state that goes in is used up."""
    return jit_for(model, _update(model, settings, mesh), donate_argnums=0)


def make_steps(
    model: Model, settings: Settings, mesh: Mesh, cut: Callable[[Any, jax.Array], jax.Array]
) -> jax.stages.Wrapped:
    """Returns `(state, stored, orders, count) -> (state, losses)`: many updates in one dispatch.

    Update `i` learns from `cut(stored, orders[i])`. The count may change without a new compilation.
    """
    update = _update(model, settings, mesh)

    def run(state: TrainState, stored: Any, orders: jax.Array, count: Any) -> Any:
        def step(index: Any, carry: Any) -> Any:
            state, loss = update(carry[0], cut(stored, orders[index]))
            return state, carry[1].at[index].set(loss)

        return jax.lax.fori_loop(0, count, step, (state, jnp.zeros(len(orders))))

    return jit_for(model, run, donate_argnums=0, out_shardings=replicated(mesh))


def _update(model: Model, settings: Settings, mesh: Mesh | None) -> Update:
    train, optimizer = settings.train, make_optimizer(settings.train)
    gradient_of = make_gradient(model, train, mesh)

    def update(state: TrainState, clips: jax.Array) -> tuple[TrainState, jax.Array]:
        key = jax.random.fold_in(jax.random.key(settings.seed), state.step)
        lesson = lesson_for(train, state.step, key)
        params = state.raw_params if train.average else state.variables["params"]
        with jax.default_matmul_precision(settings.precision):
            loss, gradient, updated = gradient_of(
                state.variables | {"params": params}, clips, lesson
            )
            changes, optimizer_state = optimizer.update(gradient, state.optimizer, params)
        kept = params = optax.apply_updates(params, changes)
        if train.average:
            # Early on the average is short, or the initial weights would linger in it.
            rate = jnp.maximum(1 - train.average, 9 / (10 + state.step))
            kept = optax.incremental_update(params, state.variables["params"], rate)
        variables = state.variables | updated | {"params": kept}
        raw_params = params if train.average else None
        return TrainState(state.step + 1, variables, raw_params, optimizer_state), loss

    return update
