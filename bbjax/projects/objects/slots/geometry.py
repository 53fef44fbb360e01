"""Where objects would touch, and how they look in the axes of that contact.

Axes are `[..., 3]`: the first axis's x and y, and -1 if the second is mirrored, or else 1.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bbjax.projects.objects.slots.networks import concatenate, norm
from bbjax.projects.objects.slots.traits import HARMONICS, Traits

USUAL_RADIUS = 6.0
_LARGEST_OUTLINE = 2.5  # Pixels. The harmonics of a long rod would swamp all other features.
_TILTS = np.linspace(-1, 1, 13, dtype=np.float32)  # Radians from the line between two centres.
_TILT_SOFTNESS, _POINT_SOFTNESS = 0.1, 0.15  # Pixels, within which two candidates both count.


class Body(NamedTuple):
    """Objects halfway through a frame. Each field's last axis is given.

    Attributes:
        traits: Their appearance.
        heading: 2: the cosine and sine of the angle.
        velocity: 3, within its range in training.
        radius: 1, within its range in training.
    """

    traits: Traits
    heading: jax.Array
    velocity: jax.Array
    radius: jax.Array


def count_body_features(channels: int) -> int:
    """Returns the length of `describe_body`."""
    return 3 + 2 * len(HARMONICS) + 1 + channels


def describe_body(body: Body, axes: jax.Array) -> jax.Array:
    """Returns an object's features in other axes."""
    traits, mirror = body.traits, axes[..., 2:]
    # Powers of a complex number give the harmonics' phases, far more quickly than cosines would.
    x, y = jnp.split(to_axes(body.heading, axes), 2, -1)
    y *= mirror
    powers = [(x, y)]
    for _ in HARMONICS:
        cos, sin = powers[-1]
        powers.append((cos * x - sin * y, cos * y + sin * x))
    cos, sin = (concatenate(*part) for part in zip(*powers[1:], strict=True))
    outline = traits.outline / jnp.maximum(norm(traits.outline, 1e-3) / _LARGEST_OUTLINE, 1)
    real, imaginary = jnp.split(3 * outline, 2, -1)
    return concatenate(
        to_axes(body.velocity, axes) / 2,
        body.velocity[..., 2:] * traits.arm * mirror,
        real * cos - imaginary * sin,
        (real * sin + imaginary * cos) * mirror,
        (body.radius - USUAL_RADIUS) / 3,
        2 * traits.colour - 1,
    )


def find_tip(body: Body, axes: jax.Array, sign: float) -> tuple[jax.Array, jax.Array]:
    """Finds an object's furthest point along the first axis, or against it for a `sign` of -1.

    Returns:
        `[..., 1]` each: how far that way the point is from the centre, and its second coordinate.
    """
    along, across = _project_hull(body, axes)
    along *= sign
    share = jax.nn.softmax(along / _POINT_SOFTNESS)
    reach = jnp.where(body.traits.arm > 0, along.max(-1, keepdims=True), body.traits.radius)
    return reach, (share * across).sum(-1, keepdims=True)


def find_normal(offset: jax.Array, mine: Body, other: Body) -> jax.Array:
    """Returns the direction in which two objects are furthest apart: the normal of their contact.

    Args:
        offset: `[..., 2]`, from the other's centre to mine.
        mine: The first object.
        other: The second.
    """
    distance = norm(offset, 0.01)
    line = concatenate(offset / distance, jnp.ones((1,) * offset.ndim))
    tilts = _TILTS.reshape(*(1,) * (offset.ndim - 1), -1)

    def reach(body: Body, sign: float) -> jax.Array:
        along, across = (sign * z[..., None] for z in _project_hull(body, line))
        return (along * np.cos(tilts)[..., None, :] + across * np.sin(tilts)[..., None, :]).max(-2)

    gaps = jax.lax.stop_gradient(distance * np.cos(tilts) - reach(mine, -1) - reach(other, 1))
    tilt = (jax.nn.softmax(gaps / _TILT_SOFTNESS) * tilts).sum(-1, keepdims=True)
    x, y = line[..., :1], line[..., 1:2]
    cos, sin = jnp.cos(tilt), jnp.sin(tilt)
    return concatenate(cos * x - sin * y, sin * x + cos * y)


def orient_axes(normal: jax.Array, velocity: jax.Array) -> jax.Array:
    """Returns the axes along a normal in which a velocity's second component is positive."""
    sideways = normal[..., :1] * velocity[..., 1:] - normal[..., 1:] * velocity[..., :1]
    return concatenate(normal, jnp.where(sideways < 0, -1.0, 1.0))


def to_axes(vector: jax.Array, axes: jax.Array) -> jax.Array:
    """Returns a vector's two components in other axes."""
    x, y, cos, sin = vector[..., :1], vector[..., 1:2], axes[..., :1], axes[..., 1:2]
    return concatenate(cos * x + sin * y, (cos * y - sin * x) * axes[..., 2:])


def from_axes(output: jax.Array, axes: jax.Array, arm: jax.Array) -> jax.Array:
    """Turns a network's `[..., 6]` into changes of pose and velocity in the frame's axes."""
    cos, sin, mirror = jnp.split(axes, 3, -1)
    parts = []
    for start in (0, 3):
        along, across, arc = jnp.split(output[..., start : start + 3], 3, -1)
        across *= mirror
        parts += [cos * along - sin * across, sin * along + cos * across, mirror * arc / (arm + 1)]
    return concatenate(*parts)


def _project_hull(body: Body, axes: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns both coordinates of the hull's points in other axes. A disc's are all zero."""
    mirror = axes[..., 2:]
    cos, sin = jnp.split(jax.lax.stop_gradient(to_axes(body.heading, axes)), 2, -1)
    sin *= mirror
    x, y = jnp.split(body.traits.hull, 2, -1)
    return cos * x - sin * y, jax.lax.stop_gradient(mirror) * (sin * x + cos * y)
