"""How objects move: an interaction network (Battaglia et al., 2016) on poses and velocities.

Each object first goes straight on. Four networks then correct where it ends and how fast:

- `field` sees it in the frame's own axes, and learns smooth forces, such as gravity or an action;
- `place` sees it in axes that are mirrored into one eighth of the frame, so that what happens
  at one side or corner teaches it about the others. It is told the mirroring through
  noise, and pays for a louder signal, so it heeds that only where the scene is not symmetric;
- `fixture` sees it and the nearest fixture of its video, along the way to that;
- `pair` sees it and a neighbour, along the normal of their contact.

The last three act through a gate. Half a bounce would stop an object at a wall, so a rollout's
gates are open or shut. Those of training are soft, to have a gradient, and noisy, so that the
networks cannot count on one that is half open.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bbjax.projects.objects.slots.fixtures import FAR, Clearance
from bbjax.projects.objects.slots.geometry import (
    Body,
    count_body_features,
    describe_body,
    find_normal,
    find_tip,
    from_axes,
    orient_axes,
    to_axes,
)
from bbjax.projects.objects.slots.networks import Weights, concatenate, init_network, network, norm
from bbjax.projects.objects.slots.traits import Traits

_FASTEST = np.array([[20, 20, 1.5]], np.float32)  # A frame. An untrained network would overflow.
_PERIODS = np.array([64, 32, 16], np.float32)  # Pixels, of the features of a position.
_SPIN_NOISE = 0.02  # Radians in a frame.
_PROBES = 1.5 * np.array([[[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]]], np.float32)  # Pixels.
SOFT_GATE, HARD_GATE = 8.0, 200.0  # Slopes, in training and in a rollout.
_GATE_NOISE = 0.25


class Motion(NamedTuple):
    """`[P, 3]` each: x, y and the angle of P objects, and their change in a frame."""

    pose: jax.Array
    velocity: jax.Array


class World(NamedTuple):
    """What stays fixed while P objects move.

    Attributes:
        traits: Their appearance.
        meets: `[P, P]` booleans: which others each can meet. A batch holds many scenes.
        clearance: How far each scene's fixtures are.
        limits: `[2, 7]`: the least and greatest `summarise` of training.
        centre: `[1, 2]`: the middle of the frame.
        mirror_noise: `[P, 3]`, on what `place` is told of the mirroring. Zeros, except in training.
        gate_noise: `[P, 1]`, on the gates. The same holds.
        gate_slope: `SOFT_GATE` or `HARD_GATE`.
        neighbours: How many of the nearest others each object feels.
    """

    traits: Traits
    meets: jax.Array
    clearance: Clearance
    limits: jax.Array
    centre: jax.Array
    mirror_noise: jax.Array
    gate_noise: jax.Array
    gate_slope: float
    neighbours: int


def init_dynamics(key: jax.Array, channels: int, inputs: int, width: int) -> Weights:
    """Returns the weights, for frames of so many channels and so many given inputs."""
    keys = jax.random.split(key, 4)
    body = count_body_features(channels)
    return {
        "field": init_network(keys[0], 2 + body + inputs + 1, width // 2, 6),
        "place": init_network(keys[1], 4 + 4 * len(_PERIODS) + body + 3 + inputs, width, 7),
        "asymmetry": jnp.zeros((1, 3)),
        "fixture": init_network(keys[3], 9 + body, 2 * width // 3, 7),
        "pair": init_network(keys[2], 11 + 2 * body, width, 7),
    }


def measure_asymmetry(weights: Weights) -> jax.Array:
    """Returns `[1, 3]`: how loudly, over the noise, `place` is told of each mirroring."""
    return jnp.exp(4 * weights["asymmetry"]).clip(max=10)


def summarise(motion: Motion, radius: jax.Array) -> jax.Array:
    """Returns `[..., 7]`: the position, the velocity, the radius and the speed.

    The networks see these only within their range in training. An object that is faster, larger
    or further out than any was then is treated as the nearest one that was.
    """
    speed = norm(motion.velocity[..., :2], 1e-3)
    return concatenate(motion.pose[..., :2], motion.velocity, radius, speed)


def init_limits() -> jax.Array:
    """Returns the least and the greatest `summarise` before any training."""
    return jnp.zeros((2, 7))


def saw_turning(limits: jax.Array) -> jax.Array:
    """Returns whether anything turned in training, by more than the tracks' noise."""
    return jnp.abs(limits[:, 4]).max() > _SPIN_NOISE


def step(
    weights: Weights, world: World, motion: Motion, inputs: jax.Array
) -> tuple[Motion, jax.Array]:
    """Moves objects on by one frame.

    Args:
        weights: From `init_dynamics`.
        world: What stays fixed.
        motion: Of P objects.
        inputs: `[P, I]`: what is given for this frame, such as an action.

    Returns:
        The new motion, and `[P, 1]`: the size of the corrections to each object's straight path.
    """
    free = concatenate(jnp.ones((1, 2)), world.traits.arm > 0)
    motion = motion._replace(pose=motion.pose + motion.velocity)
    events = jnp.zeros_like(world.traits.radius)
    for feel in (_feel_field, _feel_place, _feel_fixture, _feel_pairs):
        change = feel(weights, motion, world, inputs)
        shift, kick = jnp.split(change, 2, -1)
        velocity = (motion.velocity + free * kick).clip(-_FASTEST, _FASTEST)
        motion = Motion(motion.pose + free * (shift + kick / 2), velocity)
        events += norm(change, 1e-3)
    return motion, events


def _find_bodies(motion: Motion, world: World) -> tuple[jax.Array, Body]:
    """Returns the positions from the centre and the bodies, halfway through the frame."""
    halfway = motion._replace(pose=motion.pose - motion.velocity / 2)
    lowest, highest = jnp.split(world.limits, 2)
    # Before it is corrected, a straight path may end a frame's travel outside the true ones.
    margin = np.array([[1, 1, 0, 0, 0, 0, 0]], np.float32) * highest[:, 6:]
    known = summarise(halfway, world.traits.radius).clip(lowest - margin, highest + margin)
    heading = concatenate(jnp.cos(halfway.pose[:, 2:]), jnp.sin(halfway.pose[:, 2:]))
    return known[:, :2] - world.centre, Body(world.traits, heading, known[:, 2:5], known[:, 5:6])


def _apply_event(
    weights: Weights, features: jax.Array, speed: jax.Array, world: World
) -> jax.Array:
    """Returns `[P, ..., 6]`: a network's output behind its gate, in proportion to a speed."""
    change, opening = jnp.split(network(weights, features), [6], -1)
    noise = _GATE_NOISE * world.gate_noise.reshape(-1, *[1] * (opening.ndim - 1))
    return speed * jax.nn.sigmoid(world.gate_slope * (opening + noise)) * change


def _describe_gap(gap: jax.Array, speed: jax.Array) -> jax.Array:
    """Returns a gap in pixels and in frames, both compressed where they are large."""
    return concatenate(jnp.arcsinh(gap / 2), 2 * jnp.tanh(gap / speed))


def _feel_field(weights: Weights, motion: Motion, world: World, inputs: jax.Array) -> jax.Array:
    """Returns `[P, 6]`: smooth changes of pose and of velocity."""
    position, body = _find_bodies(motion, world)
    axes = jnp.array([[1.0, 0.0, 1.0]])
    features = position / 16, describe_body(body, axes), inputs, jnp.ones((1, 1))
    return from_axes(network(weights["field"], concatenate(*features)) / 10, axes, world.traits.arm)


def _feel_place(weights: Weights, motion: Motion, world: World, inputs: jax.Array) -> jax.Array:
    """Returns `[P, 6]`: sudden changes that depend on where each object is."""
    position, body = _find_bodies(motion, world)
    signs = jnp.where(position < 0, -1.0, 1.0)
    inset = world.centre - jnp.abs(position)
    swap = inset[:, 1:] < inset[:, :1]
    first = signs * concatenate(~swap, swap)
    axes = concatenate(first, signs.prod(-1, keepdims=True) * jnp.where(swap, -1, 1))
    inset = jnp.where(swap, inset[:, ::-1], inset)
    phases = (inset[..., None] * (2 * np.pi / _PERIODS)[None, None]).reshape(len(inset), -1)
    mirroring = concatenate(signs, 2.0 * swap - 1)
    reach, lever = find_tip(body, axes, 1)
    features = concatenate(
        (inset - 16) / 6,
        jnp.sin(phases),
        jnp.cos(phases),
        reach - world.traits.radius,
        lever / 2,
        describe_body(body, axes),
        0.1 * (measure_asymmetry(weights) * mirroring + world.mirror_noise),
        inputs,
    )
    change = _apply_event(weights["place"], features, norm(motion.velocity[:, :2], 0.5), world)
    return from_axes(change, axes, world.traits.arm)


def _feel_fixture(weights: Weights, motion: Motion, world: World, _: jax.Array) -> jax.Array:
    """Returns `[P, 6]`: what the nearest fixture does to each object."""
    body = _find_bodies(motion, world)[1]
    end, travel = motion.pose[:, None, :2], motion.velocity[:, :2]
    start = end - travel[:, None]
    places = jnp.concatenate([(start + end) / 2 + _PROBES, start, end], 1)
    distance, ahead, behind, at_ends = jnp.split(world.clearance.probe(places), [1, 3, 5], 1)
    slope = (ahead - behind) / (2 * _PROBES.max())
    bend = (ahead + behind - 2 * distance).sum(1, keepdims=True)
    axes = orient_axes(slope / norm(slope, 0.01), travel)
    reach, lever = find_tip(body, axes, -1)
    speed = norm(travel, 0.2)
    features = concatenate(
        _describe_gap(distance - reach, speed),
        jnp.tanh((at_ends - reach) / speed),
        2 * to_axes(travel, axes) / speed,
        3 * (norm(slope, 0.01) - 1),
        2 * bend,
        lever / 2,
        describe_body(body, axes),
    )
    change = _apply_event(weights["fixture"], features, speed * (distance < FAR - 1), world)
    return from_axes(change, axes, world.traits.arm)


def _find_neighbours(motion: Motion, world: World) -> tuple[jax.Array, jax.Array]:
    """Returns `[P, neighbours]`: the nearest others, and whether each of those exists."""
    x, y, _ = (motion.pose - motion.velocity / 2).T
    gaps = jnp.hypot(x[:, None] - x[None], y[:, None] - y[None]) - world.traits.radius.T
    closeness = jax.lax.stop_gradient(jnp.where(world.meets, -gaps, -np.inf))
    closeness, nearest = jax.lax.top_k(closeness, world.neighbours)
    return nearest, jnp.isfinite(closeness)


def _feel_pairs(weights: Weights, motion: Motion, world: World, _: jax.Array) -> jax.Array:
    """Returns `[P, 6]`: the sum of what its neighbours do to each object."""
    nearest, exists = _find_neighbours(motion, world)
    everything = motion, _find_bodies(motion, world)[1]
    my_motion, mine = jax.tree.map(lambda x: x[:, None], everything)
    its_motion, other = jax.tree.map(lambda x: x[nearest], everything)
    relative = (my_motion.velocity - its_motion.velocity)[..., :2]
    offset = (my_motion.pose - its_motion.pose)[..., :2] - relative / 2
    speed = norm(relative, 0.2)
    axes = orient_axes(find_normal(offset, mine, other), relative)
    apart, aside = jnp.split(to_axes(offset, axes), 2, -1)
    my_reach, my_lever = find_tip(mine, axes, -1)
    its_reach, its_lever = find_tip(other, axes, 1)
    # The two sizes are given as a mean and a ratio, since a ratio holds beyond the training range.
    mean_radius = (mine.radius + other.radius) / 2
    features = concatenate(
        _describe_gap(apart - my_reach - its_reach, speed),
        2 * to_axes(relative, axes) / speed,
        aside / 2,
        my_lever / 2,
        its_lever / 2,
        2 * jnp.log(mine.traits.radius / other.traits.radius).clip(-2, 2),
        jnp.tanh(4 * norm(mine.traits.colour - other.traits.colour, 0.01)),
        jnp.tanh(4 * norm(mine.velocity, 0.01)),
        jnp.tanh(4 * norm(other.velocity, 0.01)),
        describe_body(mine._replace(radius=mean_radius), axes),
        describe_body(other._replace(radius=mean_radius), axes),
    )
    change = _apply_event(weights["pair"], features, speed * exists[..., None], world)
    return from_axes(change, axes, mine.traits.arm).sum(1)
