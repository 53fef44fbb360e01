"""How batches reach the devices: drawn there, cut there from stored videos, or sent from the host.

In all three, the devices scale the clips, mirror and vary them, and add their noise.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from bbjax.config.keys import Settings
from bbjax.datasets.base import Dataset, Endless
from bbjax.datasets.trajectories import Trajectories
from bbjax.training.batches import Batches, Choice, finish
from bbjax.training.devices import by_batch, replicated, spread
from bbjax.training.memory import device_limit

_MOST_STEPS = 256
_MOST_SENT_BYTES = 2**26
_SHARE_OF_MEMORY = 0.25


class Pipeline(NamedTuple):
    """The batch of the `i`-th of some steps is `cut(stored, entry i of requests(steps))`.

    Attributes:
        capacity: The most steps that `requests` takes.
        prepare: Does the host's work for some steps ahead of their `requests`.
    """

    stored: Any
    cut: Callable[[Any, Any], jax.Array]
    requests: Callable[[range], Any]
    capacity: int
    prepare: Callable[[range], None] = lambda steps: None


class _Supply(NamedTuple):
    """The host `sends` arrays for a batch. From a clip's rows the device makes its `window`."""

    stored: Any
    sends: Callable[[Choice, np.random.Generator], Any]
    window: Callable[[Any, Any, Choice], jax.Array]
    capacity: int


def steps_in_a_dispatch() -> int:
    """At most. Inside a loop, a CPU takes the gradient of an ordinary convolution very slowly."""
    return 1 if jax.default_backend() == "cpu" else _MOST_STEPS


def pipeline_for(dataset: Dataset, settings: Settings, mesh: Mesh, limit: int = 0) -> Pipeline:
    endless = dataset.endless()
    return make_pipeline(dataset.training(1 if endless else limit), settings, mesh, endless)


def make_pipeline(
    videos: Trajectories, settings: Settings, mesh: Mesh, endless: Endless | None = None
) -> Pipeline:
    """With `endless`, the videos give only their shape and scale."""
    batches = Batches(videos, settings)
    if endless:
        supply = _drawn(batches, endless, settings)
    elif _fits(videos, mesh):
        supply = _kept(batches, settings)
    else:
        supply = _sent(batches, settings)
    ready: dict[int, Any] = {}

    def request(step: int) -> Any:
        choice, rng = batches.choose(step)
        sent = supply.sends(choice, rng), batches.inputs(choice)
        return sent, choice, rng.integers(2**32, size=len(choice.video), dtype=np.uint32)

    def prepare(steps: range) -> None:
        ready.update({step: request(step) for step in steps if step not in ready})

    def requests(steps: range) -> Any:
        prepare(steps)
        stacked = jax.tree.map(lambda *rows: np.stack(rows), *map(ready.pop, steps))
        return spread(stacked, by_batch(mesh, axis=1))

    def clip_of(stored: Any, sent: Any, choice: Choice, seed: jax.Array) -> jax.Array:
        clip: jax.Array = supply.window(stored, sent[0], choice)
        clip = finish(clip if _needs_doubles(videos) else videos.to_unit(clip), choice)
        if batches.noise:
            noise = jax.random.normal(jax.random.key(seed), clip.shape)
            clip = (clip + batches.noise * noise).clip(0, 1)
        if (inputs := sent[1]) is None:
            return clip
        inputs = jnp.broadcast_to(inputs, (*clip.shape[:-1], inputs.shape[-1]))
        return jnp.concatenate([clip, finish(inputs, choice)], -1)

    def cut(stored: Any, request: Any) -> jax.Array:
        clips = jax.vmap(clip_of, (None, 0, 0, 0))(stored, *request)
        return jax.lax.with_sharding_constraint(clips, by_batch(mesh))  # type: ignore[no-any-return]

    return Pipeline(
        spread(supply.stored, replicated(mesh)), cut, requests, supply.capacity, prepare
    )


def _drawn(batches: Batches, endless: Endless, settings: Settings) -> _Supply:
    count, frames = settings.train.batch_size, settings.train.clip_frames

    def window(stored: Any, plan: Any, choice: Choice) -> jax.Array:
        start, shape = (0, *choice.corner, 0), (frames, *batches.frame_shape)
        return jax.lax.dynamic_slice(endless.draw(stored, plan), start, shape)

    def plan(_: Choice, rng: np.random.Generator) -> Any:
        return endless.plan(rng, count, frames)

    return _Supply(endless.stored, plan, window, steps_in_a_dispatch())


def _kept(batches: Batches, settings: Settings) -> _Supply:
    videos, shape = batches.videos, (settings.train.clip_frames, *batches.frame_shape)
    pack, starts = _packing(videos), np.int32(np.cumsum(videos.lengths) - videos.lengths)
    frames = np.concatenate([pack(video.raw()[..., : shape[-1]]) for video in videos.items])

    def window(stored: Any, _: None, choice: Choice) -> jax.Array:
        first = stored[1][choice.video] + choice.start
        return jax.lax.dynamic_slice(stored[0], (first, *choice.corner, 0), shape)

    return _Supply((frames, starts), lambda *_: None, window, steps_in_a_dispatch())


def _sent(batches: Batches, settings: Settings) -> _Supply:
    train, pack = settings.train, _packing(batches.videos)
    values = train.batch_size * train.clip_frames * math.prod(batches.frame_shape)
    fitting = _MOST_SENT_BYTES // (values * _device_type(batches.videos).itemsize)
    capacity = min(steps_in_a_dispatch(), max(1, fitting))
    return _Supply(
        None, lambda choice, _: pack(batches.raw(choice)), lambda _, raw, __: raw, capacity
    )


def _stored_type(videos: Trajectories) -> np.dtype[Any]:
    return np.result_type(*{video.dtype for video in videos.items})


def _needs_doubles(videos: Trajectories) -> bool:
    """Such values are scaled on the host: in 32 bits, a large offset would swallow their detail."""
    return np.promote_types(_stored_type(videos), np.float32) != np.float32


def _device_type(videos: Trajectories) -> np.dtype[Any]:
    return np.dtype(np.float32) if _needs_doubles(videos) else _stored_type(videos)


def _packing(videos: Trajectories) -> Callable[[np.ndarray], np.ndarray]:
    kind = _device_type(videos)
    return videos.to_unit if _needs_doubles(videos) else lambda raw: raw.astype(kind, copy=False)


def _fits(videos: Trajectories, mesh: Mesh) -> bool:
    """Never on a CPU, which would gain nothing by a second copy."""
    room = _SHARE_OF_MEMORY * device_limit(mesh.local_devices[0])
    values = videos.lengths.sum() * math.prod(videos.frame_shape)
    return bool(values * _device_type(videos).itemsize <= room)
