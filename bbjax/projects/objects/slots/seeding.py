"""Turns what discovery finds in a frame into new sprites."""

import jax
import jax.numpy as jnp

from bbjax.projects.objects.slots import discovery
from bbjax.projects.objects.slots.background import Backdrop
from bbjax.projects.objects.slots.discovery import Blobs
from bbjax.projects.objects.slots.fitting import tidy_outline
from bbjax.projects.objects.slots.grids import Grids, blur, coordinates, einsum, interpolate
from bbjax.projects.objects.slots.networks import Weights
from bbjax.projects.objects.slots.sprites import POINTS, Sprites, choose_spacing, opacity

_SAME_OUTLINE = 0.7  # Intersection over union.
_STANDS_OUT = 0.1  # A difference in colour.
_SPREAD_BLUR = 1.5  # Grid points, over which colours are carried on to the rim.


def drop_duplicates(weights: Weights, blobs: Blobs, frame: jax.Array) -> Blobs:
    """Keeps the largest of the blobs that share an outline.

    A blob has one colour, so an object of several is found once for each of them.
    """
    found = blobs.presence > 0.5
    alpha = found[..., None] * opacity(discovery.expand_shapes(weights, blobs, frame))
    shared = einsum("ihw,jhw->ij", alpha, alpha)
    area = jnp.diag(shared)
    same = shared > _SAME_OUTLINE * (area[:, None] + area[None] - shared)
    rank = jnp.argsort(jnp.argsort(area))
    duplicate = (same & (rank[:, None] < rank[None])).any(1, keepdims=True)
    return blobs._replace(presence=(found & ~duplicate).astype(jnp.float32))


def make_sprites(weights: Weights, blobs: Blobs, frame: jax.Array, known: Backdrop) -> Sprites:
    """Resamples blobs to grids with room to grow, and paints them with the frame's pixels.

    Args:
        weights: Those of `discovery`.
        blobs: K of them.
        frame: `[C, H, W]`, in which they were found.
        known: The picture of everything else in that frame.
    """
    size = blobs.size[:, 0]
    spacing = choose_spacing(size)
    stretch = (spacing / (discovery.SPACING * size))[:, None, None]
    x, y = (stretch * z for z in coordinates(POINTS))
    field = interpolate(discovery.decode_shape(weights, blobs)[:, None], x, y)

    distance = discovery.expand_shapes(weights, blobs, frame)
    near = blobs.presence[..., None] * opacity(distance + 1)
    stands_out = jnp.abs(frame - known.colour).max(0) > _STANDS_OUT
    alone = (1 - (near.sum(0, keepdims=True) - near)).clip(min=0)
    own = (opacity(distance - 1) * alone * (stands_out * (1 - known.front))[None])[:, None]
    plain = blobs.colour[..., None, None]
    grids = Grids(blobs.position, spacing, POINTS, frame.shape[1:])
    sums = grids.sample(jnp.concatenate([own * (frame[None] - plain), own], 1))
    sums += 0.05 * blur(sums, _SPREAD_BLUR)
    colour = plain + sums[:, :-1] / (sums[:, -1:] + 1e-3)
    return Sprites(jnp.concatenate([tidy_outline(field, spacing), colour], 1), spacing)
