"""What the dynamics sees of a sprite: a few numbers for its size, colour and outline."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bbjax.projects.objects.slots.fitting import can_turn
from bbjax.projects.objects.slots.grids import coordinates, einsum
from bbjax.projects.objects.slots.sprites import POINTS, Sprites

HARMONICS = np.arange(2, 7, dtype=np.float32)  # Of the outline: enough to tell up to a hexagon.
HULL_POINTS = 16
_LEAST_RADIUS = 0.3  # Pixels. An empty slot has this one.


class Traits(NamedTuple):
    """The appearance of objects. Each field's last axis is given.

    Attributes:
        radius: 1: that of a disc of the same area.
        arm: 1: the radius of gyration; 0 if a turn would not show.
        colour: C: the mean.
        outline: `2 * len(HARMONICS)`: the outline's Fourier coefficients at angle 0, in pixels.
        hull: `2 * HULL_POINTS`: x, and then y, of the points of its convex hull at angle 0.
    """

    radius: jax.Array
    arm: jax.Array
    colour: jax.Array
    outline: jax.Array
    hull: jax.Array


def describe(sprites: Sprites) -> tuple[jax.Array, Traits]:
    """Returns each sprite's centroid on its grid, `[K, 2]` in pixels, and its traits."""
    spacing = sprites.spacing[:, None, None]
    mask = jax.nn.sigmoid(2.5 * sprites.planes[:, 0] / spacing) + 1e-9
    area = mask.sum((1, 2), keepdims=True)

    def mean(values: jax.Array) -> jax.Array:
        return (mask * values / area).sum((1, 2))[:, None]

    x, y = (spacing * z for z in coordinates(POINTS))
    centroid = jnp.concatenate([mean(x), mean(y)], -1)
    x = x - centroid[:, :1, None]
    y = y - centroid[:, 1:, None]
    distance, angle = jnp.hypot(x, y), jnp.arctan2(y, x)
    waves = [mean(distance * f(n * angle)) for f in (jnp.cos, jnp.sin) for n in HARMONICS]
    turns = can_turn(sprites)[:, None]
    return centroid, Traits(
        radius=(spacing * jnp.sqrt(area / jnp.pi))[:, 0].clip(min=_LEAST_RADIUS),
        arm=turns * jnp.sqrt(mean(distance**2)),
        colour=jnp.concatenate([mean(plane) for plane in sprites.planes.swapaxes(0, 1)[1:]], -1),
        outline=turns * jnp.concatenate(waves, -1),
        hull=turns * _find_hull(sprites, x, y),
    )


def _find_hull(sprites: Sprites, x: jax.Array, y: jax.Array) -> jax.Array:
    """Returns the outlines' furthest points in some directions, given those of their grids."""
    field = sprites.planes[:, 0]
    down, across = (z / sprites.spacing[:, None, None] for z in jnp.gradient(field, axis=(1, 2)))
    # One step of Newton's method takes a point that is just inside to the outline.
    step = field / (down**2 + across**2).clip(min=0.25)
    points = jnp.stack([x - step * across, y - step * down], 1).reshape(len(field), 2, -1)
    on_rim = ((field > 0) & (field < sprites.spacing[:, None, None])).reshape(len(field), 1, -1)
    angles = 2 * np.pi * np.arange(HULL_POINTS, dtype=np.float32) / HULL_POINTS
    reach = einsum("nd,kdp->knp", np.stack([np.cos(angles), np.sin(angles)], 1), points)
    furthest = jnp.where(on_rim, reach, -np.inf).argmax(-1)
    hull = jnp.take_along_axis(points, furthest[:, None], -1) * on_rim.any(-1, keepdims=True)
    return hull.reshape(len(field), -1)
