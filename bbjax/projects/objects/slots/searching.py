"""Looks for sprites that are too far from where they were expected for `align` to reach them."""

import jax
import jax.numpy as jnp
import numpy as np

from bbjax.projects.objects.slots.background import Backdrop
from bbjax.projects.objects.slots.sprites import Layout, Sprites, render

_REACH = 16  # Pixels from a sprite's last place.
_SHIFTS = 2 * _REACH + 1  # Along one axis.
_LEAST_MATCH = 0.4  # The share of a perfect fit's gain that a place must give.
_DISTANCE_PRICE = 0.3  # The share that it costs to be `_REACH` from the expected place.


def search(
    sprites: Sprites,
    layout: Layout,
    lost: jax.Array,
    last_place: jax.Array,
    backdrop: Backdrop,
    frame: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """Tries each lost sprite at every shift by whole pixels, by cross-correlation.

    Args:
        sprites: K of them.
        layout: Where the lost ones are expected, and where the others are.
        lost: `[K]` booleans.
        last_place: `[K, 2]`: where each was in the frame before.
        backdrop: The still layer.
        frame: `[C, H, W]`.

    Returns:
        `[K, 2]`: the best place of each; and `[K]`: true for a lost one that fits well there.
    """
    height, width = frame.shape[1:]
    rest = render(sprites, layout._replace(present=layout.present & ~lost), backdrop).picture
    anchor = last_place.clip(0, np.array([[width, height]]))
    layers = render(sprites, layout._replace(pose=layout.pose.at[:, :2].set(anchor)), backdrop)
    slots = jnp.argsort(layers.order)
    alpha, colour = layers.alpha[slots, None], layers.colour[slots]

    contrast = alpha * _square(colour - backdrop.colour[None])
    perfect = contrast.sum((1, 2, 3))
    # A dim sprite gains nothing by covering a bright object.
    missing = jnp.minimum(_square(frame - rest)[None], contrast.max((2, 3), keepdims=True))
    # The misfit is alpha |frame - colour|^2, multiplied out.
    seen = jnp.concatenate([_square(frame), -2 * frame, jnp.ones((1, height, width))])[None]
    drawn = jnp.concatenate([alpha, alpha * colour, alpha * _square(colour)], 1)
    in_view = 1 - backdrop.front[None, None]
    gain = _correlate(missing * in_view, alpha) - _correlate(seen * in_view, drawn)

    steps = np.arange(-_REACH, _REACH + 1)
    shifts = np.stack(np.meshgrid(steps, steps), -1).reshape(1, -1, 2)
    places = anchor[:, None] + shifts
    match = gain.reshape(len(lost), -1) / (perfect[:, None] + 1)
    distance = jnp.linalg.norm(places - layout.pose[:, None, :2], axis=-1)
    best = jnp.arange(len(lost)), (match - _DISTANCE_PRICE * distance / _REACH).argmax(1)
    return places[best], lost & (match[best] > _LEAST_MATCH)


def _square(planes: jax.Array) -> jax.Array:
    """Returns `[..., 1, H, W]`: the sum of squares over the channels."""
    return jnp.square(planes).sum(-3, keepdims=True)


def _correlate(planes: jax.Array, templates: jax.Array) -> jax.Array:
    """Returns the products of two `[K, C, H, W]` arrays, at each shift within `_REACH`."""
    size = [max(side + _REACH, _SHIFTS) for side in planes.shape[2:]]
    product = jnp.fft.rfft2(planes, size) * jnp.fft.rfft2(templates, size).conj()
    everywhere = jnp.roll(jnp.fft.irfft2(product.sum(1), size), _REACH, (1, 2))
    return everywhere[:, :_SHIFTS, :_SHIFTS]
