"""The training state and the one jitted update."""

from collections.abc import Callable
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh

from bbjax.config.keys import Settings
from bbjax.models import init_variables
from bbjax.models.base import Model, Variables
from bbjax.nn.kernels.compiler import jit_for, quick_to_compile, step_options
from bbjax.training.devices import replicated
from bbjax.training.gradient import Scalars, make_gradient
from bbjax.training.optimizers import Custom, learning_rate, make_optimizer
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


Update = Callable[[TrainState, Any], tuple[TrainState, Scalars]]


def fresh_variables(model: Model, settings: Settings) -> Variables:
    train = settings.train
    variables: Variables = init_variables(
        model, jax.random.key(settings.seed), train.context, train.horizon
    )
    if train.symmetric:
        params = variables["params"]
        variables["params"] = jax.tree.map(_as_large_as, model.tied(params), params)
    return variables


def _as_large_as(array: jax.Array, other: jax.Array) -> jax.Array:
    """A mean of random weights is smaller than they are, and would pass on too little."""
    return array * jnp.linalg.norm(other) / jnp.linalg.norm(array)


def initial_state(settings: Settings, variables: Variables, custom: Custom = None) -> TrainState:
    params = variables["params"]
    optimizer = make_optimizer(settings.train, custom)
    own = params if settings.train.average else None, optimizer.init(params)
    return TrainState(jnp.int32(0), variables, *jax.tree.map(jnp.copy, own))  # A step uses each up.


def fresh_state(model: Model, settings: Settings, custom: Custom = None) -> TrainState:
    """This runs once, so optimising its program would take far longer than it saves."""

    def fresh() -> TrainState:
        return initial_state(settings, fresh_variables(model, settings), custom)

    return jax.jit(fresh, compiler_options=quick_to_compile())()  # type: ignore[no-any-return]


def make_steps(
    model: Model,
    settings: Settings,
    mesh: Mesh,
    cut: Callable[[Any, Any], jax.Array],
    custom: Custom = None,
) -> jax.stages.Wrapped:
    """Returns `(state, stored, requests, count, refresh) -> (state, scalars)`: one dispatch.

    Update `i` learns from `cut(stored, entry i of requests)`, and fills entry `i` of each scalar.
    Each count is a program of its own: were it traced, a GPU would ask the host at every step
    whether to go on. So is each `refresh`, which is SOAP's. The state that goes in is used up.
    """

    def run(
        state: TrainState, stored: Any, requests: Any, count: int, refresh: bool | None = None
    ) -> Any:
        update = _update(model, settings, mesh, make_optimizer(settings.train, custom, refresh))

        def one(state: TrainState, request: Any) -> Any:
            return update(state, cut(stored, request))

        if count > 1:
            return jax.lax.scan(one, state, jax.tree.map(lambda rows: rows[:count], requests))
        state, scalars = one(state, jax.tree.map(lambda rows: rows[0], requests))
        return state, jax.tree.map(jnp.atleast_1d, scalars)

    placing = {"static_argnums": (3, 4), "donate_argnums": 0, "out_shardings": replicated(mesh)}
    return jit_for(model, run, compiler_options=step_options(model), **placing)


def _update(
    model: Model, settings: Settings, mesh: Mesh, optimizer: optax.GradientTransformationExtraArgs
) -> Update:
    train = settings.train
    gradient_of = make_gradient(model, train, mesh)
    tie = model.tied if train.symmetric else lambda params: params

    def update(state: TrainState, clips: jax.Array) -> tuple[TrainState, Scalars]:
        key = jax.random.fold_in(jax.random.key(settings.seed), state.step)
        lesson = lesson_for(train, state.step, key)
        params = state.raw_params if train.average else state.variables["params"]

        def at(params: Any) -> tuple[Scalars, Any, Variables]:
            return gradient_of(state.variables | {"params": params}, clips, lesson)

        with jax.default_matmul_precision(settings.precision):
            scalars, gradient, updated = at(params)
            gradient = tie(gradient)
            # Some of Optax's optimisers ask for these, to search a line or to notice a plateau.
            more = {
                "value": scalars["loss"],
                "grad": gradient,
                "value_fn": lambda p: at(p)[0]["loss"],
            }
            changes, optimizer_state = optimizer.update(gradient, state.optimizer, params, **more)
        logged = learning_rate(train, state.step, optimizer_state)
        scalars = logged | {"gradient_norm": optax.tree.norm(gradient)} | scalars
        kept = params = tie(optax.apply_updates(params, changes))
        if train.average:
            # Early on the average is short, or the initial weights would linger in it.
            rate = jnp.maximum(1 - train.average, 9 / (10 + state.step))
            kept = optax.incremental_update(params, state.variables["params"], rate)
        variables = state.variables | updated | {"params": kept}
        raw_params = params if train.average else None
        return TrainState(state.step + 1, variables, raw_params, optimizer_state), scalars

    return update
