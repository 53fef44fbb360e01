"""The weights of perception, and the loss by which they are learnt from frames alone."""

import jax
import jax.numpy as jnp
import numpy as np

from bbjax.projects.objects.slots import background, discovery, wholeness
from bbjax.projects.objects.slots.background import Backdrop, Scenery
from bbjax.projects.objects.slots.networks import Weights

_MOST_ZOOM = 1.5  # Frames are enlarged or shrunk by up to this, so that unseen sizes are found too.
_SIDE_LOSS_WEIGHT = 0.02


def init_perception(key: jax.Array, channels: int) -> Weights:
    """Returns the weights, for frames of so many channels."""
    keys = jax.random.split(key, 3)
    return {
        "discovery": discovery.init_discovery(keys[0]),
        "mobility": background.init_mobility(keys[1], channels),
        "wholeness": wholeness.init_wholeness(keys[2], channels),
    }


def perception_loss(
    weights: Weights, scenery: Scenery, clips: jax.Array, slots: int, key: jax.Array
) -> tuple[jax.Array, Scenery, jax.Array]:
    """Explains the last frame of each clip by slots.

    Args:
        weights: From `init_perception`.
        scenery: The statistics of the training frames so far.
        clips: `[N, T, C, H, W]`.
        slots: K.
        key: Randomness.

    Returns:
        The cost of the slots' pictures over that of none, so that finding nothing gives about 1;
        the new statistics; and the mean number of slots in use.
    """

    def explain(video: jax.Array, backdrop: Backdrop, key: jax.Array) -> tuple[jax.Array, ...]:
        zoom_key, noise_key = jax.random.split(key)
        side_loss = background.mobility_loss(weights["mobility"], scenery, video)
        video, backdrop, zoom = _zoom_at_random(video, backdrop, zoom_key)
        blobs, cost = discovery.discover(weights["discovery"], video, backdrop, slots)
        side_loss += wholeness.wholeness_loss(weights, blobs, video[-1], zoom, noise_key)
        without = discovery.count_wrong_pixels(video[-1], backdrop.colour)
        return cost, without, side_loss, (blobs.presence > 0.5).sum()

    mobility = jax.lax.stop_gradient(weights["mobility"])
    backdrops = jax.vmap(background.estimate_backdrop, (None, None, 0))(mobility, scenery, clips)
    results = jax.vmap(explain)(clips, backdrops, jax.random.split(key, len(clips)))
    cost, without, side_loss, found = (each.mean() for each in results)
    loss = (cost + 1) / (without + 1) + _SIDE_LOSS_WEIGHT * side_loss
    return loss, background.update_scenery(scenery, clips, backdrops), found


def _zoom_at_random(
    video: jax.Array, backdrop: Backdrop, key: jax.Array
) -> tuple[jax.Array, Backdrop, jax.Array]:
    """Resamples a video and its backdrop about a random point, and returns the factor too."""
    draws = jax.random.uniform(key, (4,))
    zoom = _MOST_ZOOM ** (draws[0] - draws[1])
    shift = (1 - zoom) * draws[2:] * np.array(video.shape[2:])

    def resample(planes: jax.Array) -> jax.Array:
        axes = planes.ndim - 2, planes.ndim - 1
        scales = jnp.stack([zoom, zoom])
        return jax.image.scale_and_translate(planes, planes.shape, axes, scales, shift, "cubic")

    front = 1 - resample(1 - backdrop.front).clip(0, 1)
    return resample(video), Backdrop(resample(backdrop.colour), front), zoom
