"""The loss of the dynamics, which is learnt from tracks alone, so an update touches no pixel."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bbjax.projects.objects.slots import dynamics
from bbjax.projects.objects.slots.dynamics import Motion, World
from bbjax.projects.objects.slots.filtering import filter_tracks
from bbjax.projects.objects.slots.geometry import USUAL_RADIUS
from bbjax.projects.objects.slots.networks import Weights, concatenate, dense, norm
from bbjax.projects.objects.slots.tracks import Tracks
from bbjax.projects.objects.slots.traits import Traits

_POWER = 0.8  # Of an error. Under 1, so that a lost track or a missed event does little harm.
_PRECISION = 0.02  # Pixels, under which an error counts by its square.
_NOTHING_TRACKED = 10.0  # The loss of a batch with no track in it.
_STEEPEST = 50.0  # The gradient that one object's motion passes back, in those of one error.
_EVENT_PRICE, _ASYMMETRY_PRICE = 0.002, 0.001
_TRAIT_NOISE = 0.03  # Without it, the networks could tell the videos apart and learn them by heart.
_MISPLACED_SHARE, _MISPLACEMENT = 0.1, 1.5  # Of the clips; and a standard deviation in pixels.
_OUTWARD_RATE, _INWARD_RATE = 0.2, 0.01


class Batch(NamedTuple):
    """The P objects of many clips, in one line.

    Attributes:
        tracks: `[T, P, ...]`.
        inputs: `[T, P, I]`.
        together: `[P, P]`: which objects are of one clip.
        clip: `[P]`: the number of each one's clip.
    """

    tracks: Tracks
    inputs: jax.Array
    together: jax.Array
    clip: jax.Array


def gather_objects(tracks: Tracks, inputs: jax.Array, usable: jax.Array, count: int) -> Batch:
    """Lines up the objects of as many whole clips as fit, so that empty slots cost nothing.

    Args:
        tracks: `[N, T, K, ...]`.
        inputs: `[N, T, I]`.
        usable: `[N]` booleans.
        count: P, unless the clips have fewer slots. Places that are left over are never seen.
    """
    clips, frames, slots, _ = tracks.seen.shape
    held = (tracks.present[..., 0].min(1) > 0) & usable[:, None]
    held &= (jnp.cumsum(held.sum(1)) <= count)[:, None]
    chosen = jnp.argsort(~held.ravel(), stable=True)[:count]
    filled = held.ravel()[chosen]
    clip = chosen // slots

    def line_up(field: jax.Array) -> jax.Array:
        return field.swapaxes(0, 1).reshape(frames, clips * slots, -1)[:, chosen]

    tracks = jax.tree.map(line_up, tracks)
    tracks = tracks._replace(seen=tracks.seen * filled[None, :, None])
    together = (clip[:, None] == clip[None]) & filled[:, None] & filled[None]
    return Batch(tracks, inputs[clip].swapaxes(0, 1), together, clip)


def motion_loss(
    weights: Weights, batch: Batch, world: World, context: int, key: jax.Array
) -> jax.Array:
    """Filters the context, runs on freely, and scores every predicted pose against its track.

    Args:
        weights: Those of the `dynamics` and of the `filter`.
        batch: The tracks.
        world: Theirs.
        context: How many frames the filter is shown.
        key: Randomness.

    Returns:
        A robust mean of the distances, in pixels, and small prices for events and asymmetry.
    """
    tracks = batch.tracks
    frames = np.arange(len(batch.inputs))[:, None, None]
    noise_key, place_key = jax.random.split(key)
    world = _soften(world, noise_key)
    steepest = _STEEPEST / tracks.seen.size

    def step(motion: Motion, inputs: jax.Array) -> tuple[Motion, jax.Array]:
        motion = Motion(*(clip_gradient(part, steepest) for part in motion))
        return dynamics.step(weights["dynamics"], world, motion, inputs)

    shown = tracks._replace(pose=misplace(batch, place_key), seen=tracks.seen * (frames < context))
    _, steps = filter_tracks(weights["filter"], step, shown, batch.inputs)

    miss = steps.predicted.pose - tracks.pose[2:]
    distance = norm(miss * concatenate(jnp.ones((1, 2)), world.traits.arm)[None], _PRECISION)
    lead = np.maximum(frames[2:] - context + 1, 1).astype(np.float32)
    # A velocity from only two frames is often wrong, so the first prediction counts for little.
    weight = tracks.seen[2:] * (steps.sightings / 2 - 0.9).clip(0, 1)
    total = (weight * (distance / np.sqrt(lead)) ** _POWER).sum()
    loss = jnp.where(weight.any(), total / (weight.sum() + 1e-6), _NOTHING_TRACKED)
    asymmetry = jnp.log1p(dynamics.measure_asymmetry(weights["dynamics"]) ** 2).sum()
    return loss + _EVENT_PRICE * (steps.events * weight).mean() + _ASYMMETRY_PRICE * asymmetry


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def clip_gradient(rows: jax.Array, longest: float) -> jax.Array:
    """Returns `[P, n]` rows as they are, and limits the length of each one's gradient.

    An object at the edge of a sharp event has a gradient that grows with every frame. Clipping
    the whole batch's would leave that one object to decide the update.
    """
    return rows


def _clip_rows(longest: float, _: None, gradient: jax.Array) -> tuple[jax.Array]:
    return (gradient / jnp.maximum(norm(gradient, 0.0) / longest, 1),)


clip_gradient.defvjp(lambda rows, _: (rows, None), _clip_rows)


def guess_depth(weights: Weights, traits: Traits) -> jax.Array:
    """Returns `[P, 1]`: how near objects that look like these tend to be."""
    return dense(weights, concatenate(traits.radius / USUAL_RADIUS, traits.colour))


def depth_loss(weights: Weights, tracks: Tracks) -> jax.Array:
    """Returns the squared error of `guess_depth` at the first frame of P objects."""
    first = jax.tree.map(lambda x: x[0], tracks)
    return (first.seen * jnp.square(guess_depth(weights, first.traits) - first.depth)).mean()


def update_limits(limits: jax.Array, tracks: Tracks) -> jax.Array:
    """Follows the extremes of `summarise`: quickly out, and slowly back, so an outlier fades."""
    motion = Motion(tracks.pose[1:], jnp.diff(tracks.pose, axis=0))
    values = dynamics.summarise(motion, tracks.traits.radius[1:])
    seen = tracks.seen[1:] * tracks.seen[:-1] > 0
    lowest = jnp.where(seen, values, np.inf).min((0, 1))
    highest = jnp.where(seen, values, -np.inf).max((0, 1))
    change = jnp.where(seen.any(), jnp.stack([lowest, highest]) - limits, 0)
    outward = change * np.array([[-1], [1]]) > 0
    return limits + jnp.where(outward, _OUTWARD_RATE, _INWARD_RATE) * change


def misplace(batch: Batch, key: jax.Array) -> jax.Array:
    """Returns the `[T, P, 3]` poses, with each track of a few clips moved aside as a whole.

    No true track enters a wall, but a long rollout does, by its own errors. Only from misplaced
    tracks, whose targets stay true, do the dynamics learn the way back.
    """
    clip_key, offset_key = jax.random.split(key)
    count = len(batch.clip)
    first_of_clip = batch.together.argmax(1)
    chosen = jax.random.bernoulli(clip_key, _MISPLACED_SHARE, (count, 1))[first_of_clip]
    offset = chosen * _MISPLACEMENT * jax.random.normal(offset_key, (count, 2))
    return batch.tracks.pose.at[..., :2].add(offset[None])


def _soften(world: World, key: jax.Array) -> World:
    """Returns the world as training sees it: with noise, and with soft gates."""
    keys = jax.random.split(key, 5)
    traits = world.traits

    def blur(values: jax.Array, key: jax.Array) -> jax.Array:
        return values + _TRAIT_NOISE * jax.random.normal(key, values.shape)

    traits = traits._replace(
        radius=blur(traits.radius, keys[0]).clip(min=0.3),
        colour=blur(traits.colour, keys[1]),
        outline=blur(traits.outline, keys[2]) * (traits.arm > 0),
    )
    return world._replace(
        traits=traits,
        mirror_noise=jax.random.normal(keys[3], world.mirror_noise.shape),
        gate_noise=jax.random.normal(keys[4], world.gate_noise.shape),
        gate_slope=dynamics.SOFT_GATE,
    )
