"""Metrics of the physics that a video shows: where its balls are, and how they move.

Positions are in pixels, `[..., balls, 2]`, with NaN for a ball that is not there.
"""

import numpy as np
import scipy  # It loads each of its parts on first use, which spares most commands half a second.

from bbjax.datasets.balls.detector import distances
from bbjax.datasets.balls.dynamics import BOX
from bbjax.metrics.averages import finite_mean

EVENTS = ("free_flight", "wall_bounce", "ball_collision")
# A change of velocity above this share of a radius per frame is an event, not detector noise.
_KICK = 0.04
# Balls that have just collided are within this many radii of each other.
_CONTACT = 2.35
_UNMATCHED = 1e6


def match(reference: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Reorders `found` to pair one to one with `reference`, at the least total distance."""
    costs = np.nan_to_num(distances(reference, found), nan=_UNMATCHED)
    matched = np.full(reference.shape, np.nan)
    for index in np.ndindex(costs.shape[:-2]):
        rows, columns = scipy.optimize.linear_sum_assignment(costs[index])
        matched[index][rows] = found[index][columns]
    return np.where(np.isnan(reference), np.nan, matched)


def position_error(found: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The mean distance of true balls from their partners, in each frame.

    A ball without a partner takes the nearest blob, as when two have merged into one. A frame
    with no blob at all is NaN, for the caller to price.
    """
    paired = np.linalg.norm(match(truth, found) - truth, axis=-1)
    nearest = np.fmin.reduce(distances(truth, found), axis=-1)
    return finite_mean(np.where(np.isnan(paired), nearest, paired), axis=-1)


def steps_within(error: np.ndarray, radius: float) -> np.ndarray:
    """How many steps of `[N, T]` errors go by before one passes `radius`; T if none does."""
    return np.asarray(np.cumprod(error <= radius, axis=-1).sum(-1))


def kinetic_energy(centres: np.ndarray, size: int) -> np.ndarray:
    """Half the summed squared step of the blobs, in box units: `[N, T, ...]` to `[N, T - 1]`.

    It is NaN where the count changes, since a merge is not a movement.
    """
    before, after = centres[:, :-1], centres[:, 1:]
    steps = (match(before, after) - before) * BOX / size
    counts = np.isfinite(centres[..., 0]).sum(-1)
    return np.where(np.diff(counts) == 0, np.nansum(np.square(steps), axis=(-2, -1)) / 2, np.nan)


def event_kinds(positions: np.ndarray, radius: float) -> np.ndarray:
    """For each frame of `[N, T, balls, 2]`, the index in `EVENTS` of what led up to it.

    A frame follows an event if a straight line through the two before it misses a ball. That is
    a collision if another ball is in contact. The first two frames count as free flight.
    """
    middle = positions[:, 1:-1]
    bend = match(middle, positions[:, 2:]) - 2 * middle + match(middle, positions[:, :-2])
    kicked = np.linalg.norm(bend, axis=-1) > _KICK * radius
    others = ~np.eye(positions.shape[2], dtype=bool) & kicked[..., None, :]
    touching = ((distances(middle, middle) < _CONTACT * radius) & others).any(-1)
    # Detected balls vanish only by merging, which is a collision too.
    merged = np.diff(np.isfinite(positions[..., 0]).sum(-1))[:, 1:] != 0
    kinds = np.zeros(positions.shape[:2], int)
    kinds[:, 2:] = np.where((kicked & touching).any(-1) | merged, 2, kicked.any(-1))
    return kinds
