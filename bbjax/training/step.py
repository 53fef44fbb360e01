"""The training state and the one jitted update."""

from collections.abc import Callable
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh

from bbjax.config.keys import Settings, TrainSettings
from bbjax.errors import require
from bbjax.models import init_variables
from bbjax.models.base import Model, Variables
from bbjax.nn.cpu.compiler import jit_for
from bbjax.training.devices import replicated
from bbjax.training.gradient import Figures, make_gradient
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


Update = Callable[[TrainState, Any], tuple[TrainState, Figures]]


def fresh_variables(model: Model, settings: Settings) -> Variables:
    train = settings.train
    variables = init_variables(model, jax.random.key(settings.seed), train.context, train.horizon)
    if train.symmetric:
        params = variables["params"]
        variables["params"] = jax.tree.map(_as_large_as, _tie_of(model, train)(params), params)
    return variables


def _as_large_as(array: jax.Array, other: jax.Array) -> jax.Array:
    """A mean of random weights is smaller than they are, and would pass on too little."""
    return array * jnp.linalg.norm(other) / jnp.linalg.norm(array)


def _tie_of(model: Any, train: TrainSettings) -> Callable[[Any], Any]:
    if not train.symmetric:
        return lambda params: params
    require(hasattr(model, "tied"), "train.symmetric is for the paper's convolutional models")
    return model.tied  # type: ignore[no-any-return]


def initial_state(settings: Settings, variables: Variables) -> TrainState:
    params = variables["params"]
    raw_params = jax.tree.map(jnp.copy, params) if settings.train.average else None
    return TrainState(
        jnp.int32(0), variables, raw_params, make_optimizer(settings.train).init(params)
    )


def make_steps(
    model: Model, settings: Settings, mesh: Mesh, cut: Callable[[Any, jax.Array], jax.Array]
) -> jax.stages.Wrapped:
    """Returns `(state, stored, requests, count) -> (state, figures)`: one dispatch's updates.

    Update `i` learns from `cut(stored, requests[i])`, and fills entry `i` of each figure. The count
    may change without a new compilation. The state that goes in is used up.
    """
    update = _update(model, settings, mesh)

    def run(state: TrainState, stored: Any, requests: jax.Array, count: Any) -> Any:
        def one(state: TrainState, index: Any) -> Any:
            return update(state, cut(stored, requests[index]))

        if len(requests) == 1:
            state, figures = one(state, 0)
            return state, jax.tree.map(jnp.atleast_1d, figures)

        def step(index: Any, carry: Any) -> Any:
            state, figures = one(carry[0], index)
            return state, jax.tree.map(lambda row, v: row.at[index].set(v), carry[1], figures)

        empty = {name: jnp.zeros(len(requests)) for name in jax.eval_shape(one, state, 0)[1]}
        return jax.lax.fori_loop(0, count, step, (state, empty))

    return jit_for(model, run, donate_argnums=0, out_shardings=replicated(mesh))


def _update(model: Model, settings: Settings, mesh: Mesh) -> Update:
    train, optimizer = settings.train, make_optimizer(settings.train)
    gradient_of, tie = make_gradient(model, train, mesh), _tie_of(model, train)

    def update(state: TrainState, clips: jax.Array) -> tuple[TrainState, Figures]:
        key = jax.random.fold_in(jax.random.key(settings.seed), state.step)
        lesson = lesson_for(train, state.step, key)
        params = state.raw_params if train.average else state.variables["params"]
        with jax.default_matmul_precision(settings.precision):
            figures, gradient, updated = gradient_of(
                state.variables | {"params": params}, clips, lesson
            )
            changes, optimizer_state = optimizer.update(tie(gradient), state.optimizer, params)
        kept = params = tie(optax.apply_updates(params, changes))
        if train.average:
            # Early on the average is short, or the initial weights would linger in it.
            rate = jnp.maximum(1 - train.average, 9 / (10 + state.step))
            kept = optax.incremental_update(params, state.variables["params"], rate)
        variables = state.variables | updated | {"params": kept}
        raw_params = params if train.average else None
        return TrainState(state.step + 1, variables, raw_params, optimizer_state), figures

    return update
