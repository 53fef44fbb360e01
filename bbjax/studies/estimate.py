"""About how long a run takes to train on this machine."""

import functools
import math
import statistics
import timeit
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import jaxprs_in_params

from bbjax.config.keys import Settings
from bbjax.datasets import open as worlds
from bbjax.datasets.base import Dataset
from bbjax.errors import UserError
from bbjax.models import training_keys
from bbjax.nn.machine import hardware
from bbjax.report.cells import Table
from bbjax.runs.folder import Run
from bbjax.studies.plan import Planned
from bbjax.studies.runner import commands_left
from bbjax.training.loop import checked_model
from bbjax.training.progress import duration
from bbjax.training.regimes import lesson_for
from bbjax.training.stages import frames_left, stages_of
from bbjax.training.step import fresh_variables

_PASSES = 3  # The gradient costs twice the forward pass.
# The share of a large product's speed that a step gets. A GPU's is a guess.
_EFFICIENCY = {"cpu": 0.4, "other": 0.05}


def schedule(runs: Mapping[int, Planned], folder: Path) -> Table:
    """What is left of each run, by its index."""
    rows, total = [], 0.0
    for index, planned in runs.items():
        run, settings, seconds = Run(folder / planned.name), planned.settings, 0.0
        try:
            state = "finished"
            if commands_left(planned, run):
                state = "started" if run.rows() else "new"
                settings = run.with_own_start(settings)
                seconds = 0 if planned.model else seconds_left(settings, run)
        except UserError as error:
            state = f"cannot run: {error}"
        total += seconds
        steps = "-" if planned.model or settings.train.minutes else f"{settings.train.steps:,}"
        rows.append([str(index), planned.name, settings.name, steps, duration(seconds), state])
    note = f"About {duration(total)} of training on {hardware()}, and then scoring; a rough figure."
    return Table("Runs", ["index", "run", "config", "steps", "time left", "state"], rows, note)


def seconds_left(settings: Settings, run: Run) -> float:
    """From the run's own pace once it has one, and until then from its arithmetic."""
    if rows := run.rows():
        pace = statistics.median(row["frames_per_second"] for row in rows[-5:])
        return float(frames_left(settings, rows[-1]["step"]) / pace)
    if settings.train.minutes:
        return 60 * settings.train.minutes
    source = worlds.open_source(settings)
    operations = sum(
        (end - start) * forward_operations(stage, source.variant(stage.data))
        for start, end, stage in stages_of(settings)
    )
    return _PASSES * operations / _operations_per_second()


def forward_operations(settings: Settings, source: Dataset) -> int:
    """Multiplications and additions in the products of one batch's loss."""
    train, model = settings.train, checked_model(settings, source)

    def loss(variables: Any, clips: jax.Array) -> Any:
        lesson = lesson_for(train, jnp.int32(0), jax.random.key(0))
        return model.apply(
            variables,
            clips,
            lesson,
            method="loss",
            mutable=list(variables),
            rngs=training_keys(lesson.key),
        )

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
