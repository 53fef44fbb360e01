"""How batches reach the devices: cut there from the stored videos, or sent from the host."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from bbjax.config.keys import Settings
from bbjax.data.batches import Batches
from bbjax.data.videos import Videos
from bbjax.errors import require
from bbjax.training.devices import by_batch, replicated, spread

_MOST_STEPS = 256
_MOST_SENT_BYTES = 2**24
_SHARE_OF_MEMORY = 0.25


class Feed(NamedTuple):
    """The batch of the `i`-th of some steps is `cut(stored, requests(steps)[i])`.

    Attributes:
        capacity: The most steps that `requests` takes. It pads fewer to this many.
    """

    stored: Any
    cut: Callable[[Any, jax.Array], jax.Array]
    requests: Callable[[range], jax.Array]
    capacity: int


def steps_in_a_dispatch() -> int:
    """At most. Inside a loop, a CPU takes the gradient of an ordinary convolution very slowly."""
    return 1 if jax.default_backend() == "cpu" else _MOST_STEPS


def make_feed(videos: Videos, settings: Settings, mesh: Mesh) -> Feed:
    """Both ways give the same batches."""
    train, batches, most = settings.train, Batches(videos, settings), steps_in_a_dispatch()

    def sent(make: Callable[[int], np.ndarray], capacity: int) -> Callable[[range], jax.Array]:
        def requests(steps: range) -> Any:
            made = [make(step) for step in steps]
            padded = np.zeros((capacity, *made[0].shape), made[0].dtype)
            np.stack(made, out=padded[: len(made)])
            return spread(padded, by_batch(mesh, axis=1))

        return requests

    if train.feed == "host" or (train.feed == "auto" and not _fits(batches, mesh)):
        size = 4 * train.batch_size * train.clip_frames * math.prod(batches.frame_shape)
        capacity = min(most, max(1, _MOST_SENT_BYTES // size))
        return Feed(None, lambda _, clips: clips, sent(batches, capacity), capacity)

    require(
        _is_plain(batches),
        "data.noise, data.scale, train.vary and train.crop act on the host: set train.feed=auto",
    )
    frames = np.concatenate([video.raw()[..., : videos.frame_shape[-1]] for video in videos.items])
    starts = np.int32(np.cumsum(videos.lengths) - videos.lengths)

    def cut(stored: Any, picks: jax.Array) -> jax.Array:
        (frames, starts), (black, white) = stored, videos.value_range
        first = starts[picks[:, 0]] + picks[:, 1]
        clips = frames[first[:, None] + jnp.arange(train.clip_frames)[None]]
        clips = jax.vmap(_mirrored)(clips, picks[:, 2:] < 0) if train.augment else clips
        clips = ((clips.astype(jnp.float32) - black) / (white - black)).clip(0, 1)
        return jax.lax.with_sharding_constraint(clips, by_batch(mesh))  # type: ignore[no-any-return]

    stored = spread((frames, starts), replicated(mesh))
    return Feed(stored, cut, sent(batches.picks, most), most)


def _fits(batches: Batches, mesh: Mesh) -> bool:
    """A CPU reports no memory of its own, and would gain nothing by a second copy."""
    room = _SHARE_OF_MEMORY * (mesh.local_devices[0].memory_stats() or {}).get("bytes_limit", 0)
    videos = batches.videos
    in_bytes = all(video.array.dtype == np.uint8 for video in videos.items)
    size = videos.lengths.sum() * math.prod(videos.frame_shape)
    return bool(in_bytes and size <= room and _is_plain(batches))


def _is_plain(batches: Batches) -> bool:
    whole = batches.frame_shape == batches.videos.frame_shape
    return whole and not (batches.noise or batches.varies or batches.videos.scale)


def _mirrored(clip: jax.Array, reflections: jax.Array) -> jax.Array:
    clip = jnp.where(reflections[0], clip[:, ::-1], clip)
    clip = jnp.where(reflections[1], clip[:, :, ::-1], clip)
    square = clip.shape[1] == clip.shape[2]
    return jnp.where(reflections[2], clip.swapaxes(1, 2), clip) if square else clip
