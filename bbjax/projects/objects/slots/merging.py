"""Joins slots that touch and move as one body, such as the parts of an object of two colours."""

import jax
import jax.numpy as jnp

from bbjax.projects.objects.slots.background import Backdrop
from bbjax.projects.objects.slots.fitting import tidy_outline
from bbjax.projects.objects.slots.grids import Grids, einsum, pixel_centres
from bbjax.projects.objects.slots.sprites import POINTS, Layout, Sprites, choose_spacing, render
from bbjax.projects.objects.slots.traits import describe

# The parts of one body may seem to slip by a root mean square of so many pixels, and this share of
# the way that they travel, up to a limit.
_LEAST_SLACK, _SLACK_SHARE, _MOST_SLACK = 0.2, 0.1, 1.2
_TOUCHING = 1.0  # Pixels from an outline.
_INSIDE = 0.9  # The share of a part's area that lies within another's, for it to be a marking.
_SAME_COLOUR = 0.12
_SEAM = 0.7  # Pixels, over which outlines are blended so that no gap shows between them.


def find_touching(fields: jax.Array) -> jax.Array:
    """Returns `[K, K]`: which outlines meet, given `[K, H, W]` distances to them."""
    near = (fields > -_TOUCHING).astype(jnp.float32)
    return einsum("ihw,jhw->ij", near, near) > 0


def find_bodies(
    sprites: Sprites, layouts: Layout, whole: jax.Array, backdrop: Backdrop
) -> jax.Array:
    """Groups the slots of a video into rigid bodies.

    Two slots are of one body if they touch at the end and have kept their distance, unless both
    look like whole objects, lie side by side, and are discs or differ in colour.

    Args:
        sprites: K of them.
        layouts: One for each of T frames.
        whole: `[K]`: true for a slot that looks like a whole object.
        backdrop: The still layer.

    Returns:
        `[K, K]` booleans. The row of a body's first slot marks all of its slots.
    """
    slots = len(whole)
    layers = render(sprites, jax.tree.map(lambda x: x[-1], layouts), backdrop)
    field, alpha = (z[jnp.argsort(layers.order)] for z in (layers.field, layers.alpha))
    inside = einsum("ihw,jhw->ij", alpha, alpha) > _INSIDE * jnp.square(alpha).sum((1, 2))[None]
    traits = describe(sprites)[1]
    alike = jnp.abs(traits.colour[:, None] - traits.colour[None]).max(-1) < _SAME_COLOUR
    discs = (traits.arm == 0) & (traits.arm == 0).T
    separate = whole[:, None] & whole[None] & ~inside & ~inside.T & (discs | ~alike)

    position = layouts.pose[..., :2]
    slip = jnp.linalg.norm(position[:, :, None] - position[:, None], axis=-1).std(0)
    travel = jnp.linalg.norm(jnp.diff(position, axis=0), axis=-1).sum(0)
    travel = jnp.minimum(travel[:, None], travel[None])
    rigid = slip < (_SLACK_SHARE * travel).clip(_LEAST_SLACK, _MOST_SLACK)
    joined = (find_touching(field) & rigid & ~separate) | jnp.eye(slots, dtype=bool)
    for _ in range(2):  # A chain of up to five parts.
        joined = (joined[:, :, None] & joined[None]).any(1)
    return joined.argmax(1)[None] == jnp.arange(slots)[:, None]


def merge(
    sprites: Sprites, layout: Layout, backdrop: Backdrop, bodies: jax.Array
) -> tuple[Sprites, Layout]:
    """Makes one upright sprite of each body, as it is in one frame.

    Args:
        sprites: K of them.
        layout: Where they are in that frame.
        backdrop: The still layer.
        bodies: From `find_bodies`.

    Returns:
        The sprite and the place of each row of `bodies`. An empty row is not present.
    """
    layers = render(sprites, layout, backdrop)
    members = bodies[:, layers.order].astype(jnp.float32)
    nearness = jnp.exp(layers.field.clip(-6, 6) / _SEAM)
    field = _SEAM * jnp.log(einsum("bk,khw->bhw", members, nearness) + 1e-6)
    claim = layers.alpha * layers.clear + 1e-3 * jnp.minimum(nearness, 1)
    colour = einsum("bk,kchw->bchw", members, claim[:, None] * layers.colour)
    colour /= einsum("bk,khw->bhw", members, claim)[:, None] + 1e-12

    inside = field > 0
    height, width = field.shape[1:]
    x = pixel_centres(width)[None, None]
    y = pixel_centres(height)[None, :, None]
    area = inside.sum((1, 2)) + 1e-6
    centre = jnp.stack([(inside * z).sum((1, 2)) / area for z in (x, y)], -1)
    distance = jnp.hypot(x - centre[:, :1, None], y - centre[:, 1:, None])
    spacing = choose_spacing((inside * distance).max((1, 2)))

    planes = jnp.concatenate([field[:, None], colour, jnp.ones_like(field[:, None])], 1)
    planes = Grids(centre, spacing, POINTS, (height, width)).sample(planes)
    in_frame = planes[:, -1:]
    planes = planes[:, :-1] / (in_frame + 1e-6)
    field = tidy_outline(jnp.where(in_frame > 0.1, planes[:, :1], -3), spacing)
    merged = Sprites(jnp.concatenate([field, planes[:, 1:]], 1), spacing)
    pose = jnp.pad(centre, ((0, 0), (0, 1)))
    return merged, Layout(pose, layout.depth, layout.present & bodies.any(1))
