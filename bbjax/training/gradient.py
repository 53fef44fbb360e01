"""A batch's loss and gradient, taken in passes and across devices."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec

from bbjax.models.base import Lesson, Model, Variables
from bbjax.settings import TrainSettings
from bbjax.training.devices import BATCH

Gradient = Callable[[Variables, jax.Array, Lesson], tuple[jax.Array, Any, Variables]]


def make_gradient(model: Model, train: TrainSettings, mesh: Mesh | None) -> Gradient:
    """Returns `(variables, clips, lesson) -> (loss, gradient, new running statistics)`."""

    def one_pass(variables: Variables, clips: jax.Array, lesson: Lesson) -> Any:
        statistics = [name for name in variables if name != "params"]

        def loss_of(params: Any) -> Any:
            chosen = variables | {"params": params}
            return model.apply(chosen, clips, lesson, method="loss", mutable=statistics)

        (loss, updated), gradient = jax.value_and_grad(loss_of, has_aux=True)(variables["params"])
        return loss, gradient, dict(updated)

    def in_passes(variables: Variables, clips: jax.Array, lesson: Lesson) -> Any:
        size = len(clips) // train.accumulate
        if jax.default_backend() == "cpu" and model.cpu_pass_clips:
            size = max(n for n in range(1, model.cpu_pass_clips + 1) if size % n == 0)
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


def _accumulated(
    one_pass: Gradient, passes: int, variables: Variables, clips: jax.Array, lesson: Lesson
) -> Any:
    if passes == 1:
        return one_pass(variables, clips, lesson)

    def add(total: Any, part: Any) -> tuple[Any, None]:
        own = lesson.replace(key=part[1])  # type: ignore[attr-defined]
        *found, updated = one_pass(variables | total[2], part[0], own)
        sums = jax.tree.map(lambda a, b: a + b / passes, list(total[:2]), found)
        return (*sums, updated), None

    # Each pass takes every n-th clip, so that it finds some on every device.
    parts = clips.reshape(-1, passes, *clips.shape[1:]).swapaxes(0, 1)
    statistics = {name: value for name, value in variables.items() if name != "params"}
    start = jnp.zeros(()), jax.tree.map(jnp.zeros_like, variables["params"]), statistics
    return jax.lax.scan(add, start, (parts, jax.random.split(lesson.key, passes)))[0]
