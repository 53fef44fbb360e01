"""What the dynamics sees of a scene: each object's track, and its traits."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from bbjax.projects.objects.slots.tracking import Scene
from bbjax.projects.objects.slots.traits import Traits, describe


class Tracks(NamedTuple):
    """Objects in T frames. Each field is `[T, K, ...]`, and its last axis is given.

    Attributes:
        pose: 3: the centroid's x and y, and the angle.
        seen: 1: one where the frame fixes the pose, and else zero.
        present: 1: one where the slot holds an object, seen or not.
        depth: 1: larger is nearer to the viewer.
        traits: The same in every frame.
    """

    pose: jax.Array
    seen: jax.Array
    present: jax.Array
    depth: jax.Array
    traits: Traits


def shift_pose(pose: jax.Array, offset: jax.Array) -> jax.Array:
    """Moves `[K, 3]` poses by `[K, 2]` offsets that turn with them."""
    cos, sin = jnp.cos(pose[:, 2]), jnp.sin(pose[:, 2])
    x, y = offset.T
    return pose + jnp.stack([cos * x - sin * y, sin * x + cos * y, jnp.zeros_like(x)], -1)


def extract_tracks(scene: Scene) -> Tracks:
    """Returns the tracks of a scene's objects."""
    centroid, traits = describe(scene.sprites)
    layouts = scene.layouts
    return Tracks(
        pose=jax.vmap(shift_pose, (0, None))(layouts.pose, centroid),
        seen=scene.seen[..., None].astype(jnp.float32),
        present=layouts.present[..., None].astype(jnp.float32),
        depth=layouts.depth[..., None],
        traits=jax.tree.map(lambda x: jnp.tile(x, (len(scene.seen), 1, 1)), traits),
    )
