"""Packs what perception finds in a training video into rows, from which clips are cut."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bbjax.projects.objects.slots.fixtures import find_map_shape, map_clearance
from bbjax.projects.objects.slots.tracking import Scene, measure_unexplained
from bbjax.projects.objects.slots.tracks import Tracks, extract_tracks
from bbjax.projects.objects.slots.traits import HARMONICS, Traits


class Clips(NamedTuple):
    """N encoded clips.

    Attributes:
        tracks: `[N, T, K, ...]`.
        clearance: `[N, h, w]`: the distance to the nearest fixture.
        unexplained: `[N]`: the share of what stands out that the slots miss.
        unbroken: `[N]`: true if the frames were perceived together, so slots keep their objects.
    """

    tracks: Tracks
    clearance: jax.Array
    unexplained: jax.Array
    unbroken: jax.Array


def encode_stretch(scene: Scene, video: jax.Array, number: jax.Array) -> jax.Array:
    """Returns `[T, D]` for a stretch of a video, given its scene and its number in that video."""
    frames = len(video)
    clearance = map_clearance(scene.backdrop.front).ravel()
    shared = jnp.concatenate([jnp.stack([number, measure_unexplained(scene, video)]), clearance])
    tracks = jnp.concatenate(jax.tree.leaves(extract_tracks(scene)), -1).reshape(frames, -1)
    return jnp.concatenate([jnp.tile(shared, (frames, 1)), tracks], 1)


def decode_clips(codes: jax.Array, slots: int, shape: tuple[int, ...]) -> Clips:
    """Unpacks `[N, T, D]` clips of `encode_stretch`, whose frames were perceived as `[C, H, W]`."""
    count, frames, _ = codes.shape
    map_shape = find_map_shape(shape[1:])
    end = 2 + math.prod(map_shape)
    packed = codes[..., end:].reshape(count, frames, slots, -1)
    fields = jnp.split(packed, np.cumsum([3, 1, 1, 1, 1, 1, shape[0], 2 * len(HARMONICS)]), -1)
    pose, seen, present, depth, *traits = fields
    return Clips(
        tracks=Tracks(pose, seen, present, depth, Traits(*traits)),
        clearance=codes[:, 0, 2:end].reshape(count, *map_shape),
        unexplained=codes[:, 0, 1],
        unbroken=codes[:, 0, 0] == codes[:, -1, 0],
    )
