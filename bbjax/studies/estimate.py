"""About how long a run takes to train on this machine."""

import functools
import math
import statistics
import timeit
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import jaxprs_in_params

from bbjax.runs import Run
from bbjax.settings import Settings
from bbjax.training.loop import checked_model
from bbjax.training.regimes import lesson_for
from bbjax.training.step import fresh_variables

_PASSES = 3  # The gradient costs twice the forward pass.
# The share of a large product's speed that a step gets. A GPU's is a guess.
_EFFICIENCY = {"cpu": 0.4, "other": 0.05}


def seconds_left(settings: Settings, run: Run) -> float:
    """From the run's own pace once it has one, and until then from its arithmetic."""
    train, rows = settings.train, run.rows()
    if not rows:
        return train.steps * _PASSES * forward_operations(settings) / _operations_per_second()
    pace = statistics.median(row["frames_per_second"] for row in rows)
    return float(
        max(0, train.steps - rows[-1]["step"]) * train.batch_size * train.clip_frames / pace
    )


def forward_operations(settings: Settings) -> int:
    """Multiplications and additions in the products of one batch's loss."""
    train, model = settings.train, checked_model(settings)

    def loss(variables: Any, clips: jax.Array) -> Any:
        lesson = lesson_for(train, jnp.int32(0), jax.random.key(0))
        return model.apply(variables, clips, lesson, method="loss", mutable=list(variables))

    variables = jax.eval_shape(lambda: fresh_variables(model, settings))
    clips = jax.ShapeDtypeStruct(
        (train.batch_size, train.clip_frames, *model.frame_shape), jnp.float32
    )
    return _operations(jax.make_jaxpr(loss)(variables, clips).jaxpr)


def _operations(program: Any) -> int:
    total = 0
    for step in program.eqns:
        if step.primitive.name == "dot_general":
            summed = step.params["dimension_numbers"][0][0]
            depth = math.prod(step.invars[0].aval.shape[axis] for axis in summed)
            total += 2 * depth * step.outvars[0].aval.size
        elif step.primitive.name == "conv_general_dilated":
            kernel = step.invars[1].aval
            outputs = kernel.shape[step.params["dimension_numbers"].rhs_spec[0]]
            total += 2 * kernel.size // outputs * step.outvars[0].aval.size
        else:
            inner = max(map(_operations, jaxprs_in_params(step.params)), default=0)
            total += inner * step.params.get("length", 1)
    return total


@functools.cache
def _operations_per_second() -> float:
    kind, side = ("cpu", 1024) if jax.default_backend() == "cpu" else ("other", 8192)
    matrix = jnp.ones((side, side))
    best = min(timeit.repeat(lambda: (matrix @ matrix).block_until_ready(), number=1, repeat=9))
    return _EFFICIENCY[kind] * jax.device_count() * 2 * side**3 / best
