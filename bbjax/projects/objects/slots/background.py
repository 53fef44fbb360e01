"""What stands still: statistics of the training frames, and each video's own background."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from bbjax.projects.objects.slots.grids import blur, dilate, fill_in
from bbjax.projects.objects.slots.networks import Weights, concatenate, init_network, network

_FIRST_STEP, _LAST_STEP, _STEP_DECAY = 0.5, 0.001, 0.97  # Of the running median.
_VISIBLE = 0.12  # A difference in colour that is taken for another surface.
_RARELY = 0.01  # Of the mean rate at which pixels are visited.
_SCALES = 12.0, 6.0, 3.0  # Pixels, over which a video's own background is smoothed in turn.
_MOST_FRAMES = 6  # Of a video, from which its background is estimated.
# A pixel stands out if its contrast is so many times this quantile of the still pixels'.
_TEXTURE_FACTOR, _TEXTURE_SHARE = 3.0, 0.7
# The log odds of a change, less those of the average pixel, that mark an object and a fixture.
_OBJECT_ODDS, _FIXTURE_ODDS = 1.5, -3.0


class Scenery(NamedTuple):
    """Running statistics of the training frames.

    Attributes:
        median: `[C, H, W]`: the median frame.
        spread: How far a video's background typically is from it.
        visits: `[H, W]`: the share of frames in which something covers each pixel.
        updates: How many batches these are of.
    """

    median: jax.Array
    spread: jax.Array
    visits: jax.Array
    updates: jax.Array


class Backdrop(NamedTuple):
    """A video's still layer.

    Attributes:
        colour: `[C, H, W]`.
        front: `[H, W]`: the share of each pixel that is a fixture, which no object ever covers.
            The dynamics learns whether objects bounce off fixtures or pass behind them.
        texture: The contrast up to which a still patch is taken for a part of its pattern.
    """

    colour: jax.Array
    front: jax.Array
    texture: jax.Array | float = 0.0


def init_scenery(shape: tuple[int, ...]) -> Scenery:
    """Returns the statistics of no frames of shape `[C, H, W]`."""
    return Scenery(jnp.zeros(shape), jnp.zeros(()), jnp.zeros(shape[1:]), jnp.zeros(()))


def update_scenery(scenery: Scenery, clips: jax.Array, backdrops: Backdrop) -> Scenery:
    """Takes in a batch.

    Args:
        scenery: The statistics so far.
        clips: `[N, T, C, H, W]`.
        backdrops: Those of the clips.

    Returns:
        The new statistics.
    """
    step = jnp.maximum(_FIRST_STEP * _STEP_DECAY**scenery.updates, _LAST_STEP)
    differences = clips - scenery.median[None, None]
    # The first batches count for little, since the median is then still far off.
    rate = 4 / (4 + scenery.updates)
    nearest = jnp.abs(differences[:, -1]).max(1)[:, ::4, ::4]
    spread = jnp.median(nearest, (1, 2)).mean()
    visits = (jnp.abs(clips - backdrops.colour[:, None]).max(2) > _VISIBLE).mean((0, 1))
    return Scenery(
        median=scenery.median + differences.clip(-step, step).mean((0, 1)),
        spread=scenery.spread + rate * (spread - scenery.spread),
        visits=scenery.visits + rate * (visits - scenery.visits),
        updates=scenery.updates + 1,
    )


def init_mobility(key: jax.Array, channels: int) -> Weights:
    """Returns the weights of the network that tells from a pixel's look if it will change."""
    return init_network(key, 2 * channels + 1, 16, 1, depth=1)


def estimate_backdrop(weights: Weights, scenery: Scenery, video: jax.Array) -> Backdrop:
    """Returns what a video would show without its objects.

    Each pixel gets the colour on which most frames agree, among those that do not look like an
    object there. Where all do, it gets that of its surroundings, so an object at rest still stands
    out, and gets a slot.

    Args:
        weights: From `init_mobility`.
        scenery: The statistics of the training frames.
        video: `[T, C, H, W]`.
    """
    frames = video[:: -(-len(video) // _MOST_FRAMES)]
    smooth = _fit_smooth(scenery, frames)
    contrast = jnp.abs(frames - smooth[None]).max(1)
    still = _find_still(frames)
    usual = jnp.nanquantile(jnp.where(still, contrast[0], jnp.nan)[::2, ::2], _TEXTURE_SHARE)
    texture = _TEXTURE_FACTOR * jnp.nan_to_num(usual)
    odds = _predict_change(weights, frames, smooth)

    fixture = still & (odds[0] < _FIXTURE_ODDS) & (contrast[0] > _VISIBLE)
    # The training median may show what is there in many videos, and not in this one.
    plain = jnp.abs(frames - _find_usual_colour(frames)[None]).max(1) < _VISIBLE / 4
    is_ground = ((contrast < texture) | plain) & (odds < _OBJECT_ODDS)
    is_scenery = is_ground | (still & dilate(fixture))[None]
    agree = (jnp.abs(frames[:, None] - frames[None]).max(2) < _VISIBLE / 2) & is_scenery[None]
    favourite = (is_scenery * agree.sum(1) * jax.nn.sigmoid(-odds)).argmax(0)
    votes = jnp.take_along_axis(agree, favourite[None, None], 0)[0][:, None]
    colour = smooth + (votes * (frames - smooth[None])).sum(0) / (votes.sum(0) + 1e-6)
    front = _measure_cover(colour, fixture | _find_shared_fixtures(scenery))
    return Backdrop(colour, front, texture)


def mobility_loss(weights: Weights, scenery: Scenery, video: jax.Array) -> jax.Array:
    """Returns the cross entropy of which pixels of a `[T, C, H, W]` video change."""
    smooth = _fit_smooth(scenery, video)[:, ::2, ::2]
    video = video[..., ::2, ::2]
    changes = ~_find_still(video)
    share = changes.mean().clip(0.01, 0.99)
    odds = jnp.log(share / (1 - share)) + _predict_change(weights, video[-1:], smooth)[0]
    return jnp.mean(optax.sigmoid_binary_cross_entropy(odds, changes))


def _find_still(frames: jax.Array) -> jax.Array:
    """Marks the pixels that are the same in all frames."""
    return jnp.ptp(frames, 0).max(0) < _VISIBLE


def _find_usual_colour(frames: jax.Array) -> jax.Array:
    """Returns `[C, 1, 1]`: the median."""
    return jnp.median(frames[:, :, ::4, ::4], (0, 2, 3))[:, None, None]


def _predict_change(weights: Weights, frames: jax.Array, smooth: jax.Array) -> jax.Array:
    """Returns `[T, H, W]`: the log odds that a pixel of this look changes, less the usual ones."""
    colour, contrast = (jnp.moveaxis(z, 1, -1) for z in (frames, frames - smooth[None]))
    features = concatenate(2 * colour - 1, contrast, jnp.abs(contrast).max(-1, keepdims=True))
    return 3 * network(weights, 2 * features)[..., 0]


def _fit_smooth(scenery: Scenery, frames: jax.Array) -> jax.Array:
    """Returns the training median, plus a smooth and robust fit to what the frames add to it."""
    differences = frames - scenery.median[None]
    tolerance = jnp.minimum(4 * scenery.spread + 1e-3, _VISIBLE)
    fit = _find_usual_colour(differences)
    for scale in _SCALES:
        misfit = jnp.square((differences - fit[None]) / tolerance).sum(1, keepdims=True)
        weights = 1 / jnp.square(1 + misfit)
        pull = (weights * (differences - fit[None])).mean(0)
        fit += blur(pull, scale) / (blur(weights.mean(0), scale) + 0.01)
    return scenery.median + fit


def _find_shared_fixtures(scenery: Scenery) -> jax.Array:
    """Marks what nothing covers in any video, and is unlike the ground that objects cross."""
    visits = scenery.visits
    ground = (scenery.median * visits[None]).sum((1, 2), keepdims=True) / (visits.sum() + 1e-6)
    distinct = jnp.abs(scenery.median - ground).max(0) > _VISIBLE
    return distinct & (visits < _RARELY * visits.mean())


def _measure_cover(colour: jax.Array, fixture: jax.Array) -> jax.Array:
    """Returns the share of each pixel that a fixture covers, from the blend at its rim."""
    core, near = ~dilate(~fixture), dilate(fixture)
    ground = fill_in(colour, ~near)
    # A thin fixture has no core.
    contrast = fill_in(colour, core + 0.05 * fixture) - ground
    share = ((colour - ground) * contrast).sum(0) / (jnp.square(contrast).sum(0) + 1e-3)
    return jnp.where(core, 1, near * share.clip(0, 1))
