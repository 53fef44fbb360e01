"""A batch's loss and gradient, taken in passes and across devices."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec

from bbjax.config.keys import TrainSettings
from bbjax.errors import require
from bbjax.models import split_inputs, training_keys
from bbjax.models.base import Lesson, Model, Variables
from bbjax.nn.kernels.compiler import pass_clips
from bbjax.runs.folder import LOGGED
from bbjax.training.devices import BATCH

Scalars = dict[str, jax.Array]
Gradient = Callable[[Variables, jax.Array, Lesson], tuple[Scalars, Any, Variables]]


def make_gradient(model: Model, train: TrainSettings, mesh: Mesh | None) -> Gradient:
    """Returns `(variables, clips, lesson) -> (scalars, gradient, new running statistics)`.

    The scalars are the `loss`, and any others that the model gives.
    """

    def one_pass(variables: Variables, clips: jax.Array, lesson: Lesson) -> Any:
        statistics = [name for name in variables if name != "params"]
        clips, lesson = split_inputs(model, clips, lesson)

        def loss_of(params: Any) -> Any:
            chosen, keys = variables | {"params": params}, training_keys(lesson.key)
            found, updated = model.apply(
                chosen, clips, lesson, method="loss", mutable=statistics, rngs=keys
            )
            scalars = _scalars(found)
            return scalars["loss"], (scalars, dict(updated))

        gradient, (scalars, updated) = jax.grad(loss_of, has_aux=True)(variables["params"])
        return scalars, gradient, updated

    def in_passes(variables: Variables, clips: jax.Array, lesson: Lesson) -> Any:
        size = len(clips) // train.accumulate
        if most := pass_clips(model):
            size = max(n for n in range(1, most + 1) if size % n == 0)
        return _accumulated(one_pass, len(clips) // size, variables, clips, lesson)

    if mesh is None or mesh.size == 1 or not model.averages_clips:
        return in_passes  # XLA then divides the work, and keeps the result of one device.
    # Left to itself, XLA would sum the devices' gradients at every frame of a rollout.
    return jax.shard_map(
        lambda *arguments: jax.lax.pmean(in_passes(*arguments), BATCH),
        mesh=mesh,
        in_specs=(PartitionSpec(), PartitionSpec(BATCH), PartitionSpec()),
        out_specs=PartitionSpec(),
        check_vma=False,
    )


def _scalars(found: Any) -> Scalars:
    loss, others = found if isinstance(found, tuple) else (found, {})
    taken = ", ".join(name for name in others if name in LOGGED)
    require(not taken, f"a loss cannot name a scalar {taken}: the log has that already")
    scalars = {name: jnp.asarray(v, jnp.float32) for name, v in {"loss": loss, **others}.items()}
    for name, value in scalars.items():
        require(not value.shape, f"the model's {name} must be a scalar, not of shape {value.shape}")
    return scalars


def _accumulated(
    one_pass: Gradient, passes: int, variables: Variables, clips: jax.Array, lesson: Lesson
) -> Any:
    if passes == 1:
        return one_pass(variables, clips, lesson)

    def add(total: Any, part: Any) -> tuple[Any, Scalars]:
        own = lesson.replace(key=part[1])  # type: ignore[attr-defined]
        scalars, gradient, updated = one_pass(variables | total[1], part[0], own)
        return (jax.tree.map(lambda a, b: a + b / passes, total[0], gradient), updated), scalars

    # Each pass takes every n-th clip, so that it finds some on every device.
    parts = clips.reshape(-1, passes, *clips.shape[1:]).swapaxes(0, 1)
    statistics = {name: value for name, value in variables.items() if name != "params"}
    start = jax.tree.map(jnp.zeros_like, variables["params"]), statistics
    total, scalars = jax.lax.scan(add, start, (parts, jax.random.split(lesson.key, passes)))
    return jax.tree.map(jnp.mean, scalars), *total
