"""Energy regulation: a learnt energy is held near its first value by rescaling the velocities.

    E = sum over objects of m (|v|^2 + c (arm w)^2) / 2 - m g . x

The mass m is a function of an object's appearance. It, c and g are learnt so that E changes as
little as it can along true tracks. Rollouts are regulated only if E then proves to be conserved.
Without that, a small bias at each collision adds up, and objects slow down.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from bbjax.projects.objects.slots.dynamics import Motion
from bbjax.projects.objects.slots.geometry import USUAL_RADIUS
from bbjax.projects.objects.slots.networks import Weights, concatenate
from bbjax.projects.objects.slots.tracks import Tracks
from bbjax.projects.objects.slots.traits import Traits

# All but the rates are shares of the kinetic energy.
_MOST_DRIFT, _MOST_SCATTER = 0.015, 0.2  # Over a training clip, for E to count as conserved.
_OUTLIER = 0.4
_PRECISION = 0.03
_TOLERANCE = 0.03  # A rollout's energy may differ by this much before it is corrected.
_CORRECTION_RATE = 0.15  # In a frame.
_AVERAGING_RATE = 0.005  # In an update.
_LOG_RANGE = 8.0  # Of a mass. That of an empty slot could otherwise overflow.
_DECAY = 0.01  # If all objects are alike, nothing else keeps the weights of a mass from wandering.
_AT_REST = 0.01  # A kinetic energy, at a mass of 1.


class Conservation(NamedTuple):
    """The running mean of the change of energy over true clips, and that of its size."""

    drift: jax.Array
    scatter: jax.Array

    @property
    def holds(self) -> jax.Array:
        """Whether the training videos conserve the energy."""
        return (jnp.abs(self.drift) < _MOST_DRIFT) & (self.scatter < _MOST_SCATTER)


def init_conservation() -> Conservation:
    """Returns statistics by which nothing is conserved yet."""
    return Conservation(jnp.zeros(()), jnp.full((), _OUTLIER))


def init_energy(channels: int) -> Weights:
    """Returns the weights, for frames of so many channels."""
    return {
        "mass": jnp.zeros((1 + channels, 2)),
        "inertia": jnp.zeros(1),
        "gravity": jnp.zeros((1, 2)),
    }


def measure_energy(weights: Weights, motion: Motion, traits: Traits) -> tuple[jax.Array, jax.Array]:
    """Returns the kinetic and the potential energy of each of P objects, `[P]`."""
    features = concatenate(2 * jnp.log(traits.radius / USUAL_RADIUS), 2 * traits.colour - 1)
    logs = (features[..., None] * weights["mass"][None]).sum(1)
    mass = jnp.exp(logs[:, 0].clip(-_LOG_RANGE, _LOG_RANGE))
    inertia = jnp.exp((logs[:, 1] + weights["inertia"][0]).clip(-_LOG_RANGE, _LOG_RANGE))
    spin = inertia * jnp.square(traits.arm[:, 0] * motion.velocity[:, 2])
    velocity = motion.velocity[:, :2]
    # A velocity is that of the frame just past, so it goes with the position halfway through.
    height = -(0.2 * weights["gravity"] * (motion.pose[:, :2] - velocity / 2)).sum(-1)
    return mass * (jnp.square(velocity).sum(-1) + spin) / 2, mass * height


def fit_energy(
    weights: Weights, conservation: Conservation, tracks: Tracks, together: jax.Array
) -> tuple[jax.Array, Conservation]:
    """Compares the energy at the two ends of true clips.

    Args:
        weights: From `init_energy`.
        conservation: The statistics so far.
        tracks: Of P objects from many clips.
        together: `[P, P]`: which objects are of one clip.

    Returns:
        A robust loss, and the new statistics.
    """
    traits = jax.tree.map(lambda x: x[0], tracks.traits)
    seen = tracks.seen[jnp.array([0, 1, -2, -1]), :, 0].min(0) > 0

    def totals(frame: int) -> list[jax.Array]:
        motion = Motion(tracks.pose[frame], tracks.pose[frame] - tracks.pose[frame - 1])
        return [(together * each[None]).sum(1) for each in measure_energy(weights, motion, traits)]

    first_kinetic, first_potential = totals(1)
    last_kinetic, last_potential = totals(-1)
    kinetic = (first_kinetic + last_kinetic) / 2 + _AT_REST
    change = (last_kinetic + last_potential - first_kinetic - first_potential) / kinetic
    counts = seen & (seen[None] | ~together).all(1)

    def mean(values: jax.Array) -> jax.Array:
        return jnp.where(counts, values, 0).sum() / jnp.maximum(counts.sum(), 1)

    rate = _AVERAGING_RATE * counts.any()
    clipped = change.clip(-_OUTLIER, _OUTLIER)
    drift = conservation.drift + rate * (mean(clipped) - conservation.drift)
    scatter = conservation.scatter + rate * (mean(jnp.abs(clipped)) - conservation.scatter)
    loss = mean(jnp.log1p(jnp.square(change / _PRECISION)))
    return loss + _DECAY * jnp.square(weights["mass"]).sum(), Conservation(drift, scatter)


def regulate(motion: Motion, kinetic: jax.Array, excess: jax.Array) -> Motion:
    """Rescales a scene's velocities, to take away a part of its excess of energy."""
    share = (excess / (kinetic + _AT_REST)).clip(-0.5, 0.5)
    share -= share.clip(-_TOLERANCE, _TOLERANCE)
    return motion._replace(velocity=motion.velocity * (1 - _CORRECTION_RATE * share / 2))
