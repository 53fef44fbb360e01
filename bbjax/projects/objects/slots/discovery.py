"""Finds the objects in one frame, by iterative amortised inference (Marino et al., 2018).

A free slot starts where the picture is most wrong. A network then corrects every slot from a
glimpse of the error. It and the decoder of shapes are learnt by reconstructing frames, so they
come to expect the shapes of the training data, and can complete one that is partly hidden.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient

from bbjax.projects.objects.slots.background import Backdrop
from bbjax.projects.objects.slots.grids import Grids, blur, coordinates, einsum, pixel_centres
from bbjax.projects.objects.slots.networks import (
    Weights,
    concatenate,
    dense,
    init_dense,
    init_network,
    network,
    norm,
)

POINTS = 16
SPACING = 0.2  # Of a slot's grid, in sizes.
_CODE, _WIDTH, _PLANES = 10, 64, 5
_FIRST_SIZE, _SMALLEST, _LARGEST = 6.0, 1.5, 20.0  # Pixels, from the centre to the furthest edge.
_FREE = 0.3  # A slot of less presence is free to start elsewhere.
_FAINTEST = 0.04  # The least blurred error at which a slot starts.
_SEED_BLUR, _SEED_REACH = 2.0, 5.0  # Pixels.
_MOST_ROUNDS = 10  # With more slots than this, several start at once.
_COLOUR_VARIANCE = 0.05
_MOVED = 0.1  # A change of colour between frames, from which a pixel is of more interest.
_SLOT_PRICE, _AREA_PRICE, _CODE_PRICE = 1.0, 0.003, 0.1  # In wholly wrong pixels.


class Blobs(NamedTuple):
    """K slots of one colour each.

    Attributes:
        position: `[K, 2]`.
        size: `[K, 1]`, in pixels.
        code: `[K, _CODE]`: the shape. The first two numbers stretch a disc into an ellipse.
        presence: `[K, 1]`, from 0 to 1.
        colour: `[K, C]`.
    """

    position: jax.Array
    size: jax.Array
    code: jax.Array
    presence: jax.Array
    colour: jax.Array


def init_discovery(key: jax.Array) -> Weights:
    """Returns the weights of the decoder and of the correcting network."""
    keys = jax.random.split(key, 3)
    return {
        "shape": init_network(keys[0], _CODE + 1, 16, POINTS**2, depth=1),
        "glimpse": init_dense(keys[1], _PLANES * POINTS**2, _WIDTH, 2.0),
        "correct": init_network(keys[2], _WIDTH + _CODE + 3, _WIDTH, 4 + _CODE),
    }


def decode_shape(weights: Weights, blobs: Blobs) -> jax.Array:
    """Returns `[K, POINTS, POINTS]`: the distance to each outline in pixels, positive inside."""
    x, y = (SPACING * z for z in coordinates(POINTS))
    squared = x**2 + y**2
    stretch = norm(blobs.code[:, :2], 0.02)[..., None]
    cos, sin = (blobs.code[:, n, None, None] / stretch for n in (0, 1))
    along = (squared + cos * (x**2 - y**2) + sin * 2 * x * y) / 2
    across = squared - along
    aspect = jnp.exp(2 * stretch.clip(max=2.5))
    radius = jnp.sqrt(along + aspect * across)
    ellipse = (1 - radius) * radius / jnp.sqrt(along + aspect**2 * across)
    learnt = network(weights["shape"], concatenate(blobs.code, jnp.ones((1, 1))))
    field = ellipse + 0.3 * jnp.tanh(learnt.reshape(ellipse.shape))
    rim = np.maximum(np.abs(x), np.abs(y)) > SPACING * (POINTS / 2 - 1)
    return jnp.where(rim, -3 - blobs.size[..., None] / 4, blobs.size[..., None] * field)


def discover(
    weights: Weights, video: jax.Array, backdrop: Backdrop, slots: int, patience: int = 1
) -> tuple[Blobs, jax.Array]:
    """Explains a frame by slots in front of a backdrop.

    Args:
        weights: From `init_discovery`.
        video: `[T, C, H, W]`. The last frame is explained, first where it differs from the others.
        backdrop: What the frame would be without the slots.
        slots: K.
        patience: The corrections between one slot's start and the next.

    Returns:
        The slots, and the mean cost of the corrections, in wholly wrong pixels.
    """
    frame = video[-1]
    moving = jnp.abs(video - frame[None]).max((0, 1)) > _MOVED
    at_once = -(-slots // _MOST_ROUNDS)
    rounds = -(-slots // at_once) + (at_once > 1)
    seeding = np.arange(patience * (rounds + 2))
    seeding = (seeding % patience == 0) & (seeding < patience * rounds)

    def one_pass(carry: tuple, may_seed: jax.Array) -> tuple[tuple, jax.Array]:
        blobs, picture, cover, interest = stop_gradient(carry)
        blobs = blobs._replace(presence=jnp.where(blobs.presence < _FREE, 0, blobs.presence))
        old = blobs.presence > 0
        for _ in range(at_once):
            blobs, interest = _seed(blobs, frame, picture, interest, may_seed)
        new = (blobs.presence > 0) & ~old
        blobs = _correct(weights, blobs, new, frame, backdrop, picture, cover)
        picture, alpha, shown = _draw(weights, blobs, frame, backdrop)
        price = _SLOT_PRICE + _CODE_PRICE * jnp.square(blobs.code).sum(1, keepdims=True)
        cost = count_wrong_pixels(frame, picture) + (price * blobs.presence).sum()
        cost += _AREA_PRICE * alpha.sum()
        blobs = _recolour(blobs, frame, backdrop, shown)
        return (blobs, picture, alpha.sum(0), interest), cost

    empty = Blobs(*(jnp.zeros((slots, width)) for width in (2, 1, _CODE, 1, len(frame))))
    empty = empty._replace(size=empty.size + _FIRST_SIZE)
    start = empty, backdrop.colour, jnp.zeros(frame.shape[1:]), 0.5 + 0.5 * moving
    (blobs, *_), costs = jax.lax.scan(one_pass, start, seeding)
    return blobs, costs.mean()


def expand_shapes(weights: Weights, blobs: Blobs, frame: jax.Array) -> jax.Array:
    """Returns `[K, H, W]`: the distance to each outline, at every pixel of a frame."""
    return _place_grids(blobs, frame).expand(decode_shape(weights, blobs)[:, None])[:, 0]


def count_wrong_pixels(frame: jax.Array, picture: jax.Array) -> jax.Array:
    """Sums a smooth absolute error over the pixels of `[C, H, W]`, with the channels averaged."""
    return (jnp.sqrt(jnp.square(frame - picture) + 0.02**2) - 0.02).sum() / len(frame)


def _place_grids(blobs: Blobs, frame: jax.Array) -> Grids:
    return Grids(blobs.position, SPACING * blobs.size[:, 0], POINTS, frame.shape[1:])


def _match_colour(pixels: jax.Array, colour: jax.Array) -> jax.Array:
    """Returns how like each slot's colour `[K or 1, C, H, W]` pixels are, from 0 to 1."""
    squares = sum(jnp.square(pixels[:, c] - colour[:, c, None, None]) for c in range(len(colour.T)))
    return 1 / jnp.square(1 + squares / _COLOUR_VARIANCE)


def _draw(
    weights: Weights, blobs: Blobs, frame: jax.Array, backdrop: Backdrop
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns the picture, each slot's opacity, and the share of each pixel that shows it.

    No order of depth is known yet, so a shared pixel goes to the slot whose colour it has.
    """
    field = expand_shapes(weights, blobs, frame)
    alpha = blobs.presence[..., None] * (0.5 + 0.5 * jnp.tanh(2 * field))
    cover = (1 - functools.reduce(jnp.multiply, list(1 - alpha))) * (1 - backdrop.front)
    claim = alpha * (_match_colour(frame[None], blobs.colour) + 1e-3)
    shown = claim * (cover / (claim.sum(0) + 1e-6))[None]
    picture = einsum("khw,kc->chw", shown, blobs.colour) + (1 - cover[None]) * backdrop.colour
    return picture, alpha, shown


def _seed(
    blobs: Blobs, frame: jax.Array, picture: jax.Array, interest: jax.Array, allowed: jax.Array
) -> tuple[Blobs, jax.Array]:
    """Starts a free slot at the largest error, and lowers the interest of that place."""
    error = jnp.abs(frame - picture).max(0)
    salience = blur(error, _SEED_BLUR) * interest * (error > _FAINTEST)
    row, column = jnp.divmod(salience.argmax(), error.shape[1])
    position = jnp.stack([column, row]) + 0.5
    free = blobs.presence == 0
    allowed &= salience.max() > _FAINTEST
    new = allowed & free & (free.cumsum(0) == 1)
    seed: tuple[Any, ...] = position[None], _FIRST_SIZE, 0.0, 0.5, frame[None, :, row, column]
    across, down = (pixel_centres(error.shape[1 - n]) - position[n] for n in (0, 1))
    near = jnp.exp(-(across[None] ** 2 + down[:, None] ** 2) / (2 * _SEED_REACH**2))
    blobs = Blobs(*(jnp.where(new, first, old) for first, old in zip(seed, blobs, strict=True)))
    return blobs, interest * (1 - 0.8 * allowed * near)


def _correct(
    weights: Weights,
    blobs: Blobs,
    new: jax.Array,
    frame: jax.Array,
    backdrop: Backdrop,
    picture: jax.Array,
    cover: jax.Array,
) -> Blobs:
    """Moves each slot by the network's answer to glimpses, which name no colour."""
    channels = len(frame)
    visible = 1 - backdrop.front[None]
    planes = jnp.concatenate([frame, picture, backdrop.colour, cover[None], visible])
    views = _place_grids(blobs, frame).sample(planes)
    seen, drawn, behind = jnp.split(views[:, : 3 * channels], 3, 1)
    contrast = blobs.colour[..., None, None] - behind
    # The change of a slot's opacity that would mend the picture.
    wanted = ((seen - drawn) * contrast).sum(1) / (jnp.square(contrast).sum(1) + 0.02)
    own = jax.nn.sigmoid(2 * decode_shape(stop_gradient(weights), blobs))
    own *= (blobs.presence * ~new)[..., None]
    others = views[:, -2] - own
    views_of_slot = [2 * wanted.clip(-1.5, 1.5), own, others, _match_colour(seen, blobs.colour)]
    glimpses = jnp.stack([*views_of_slot, 1 - views[:, -1]], 1).reshape(len(own), -1)
    state = blobs.code, blobs.presence, jnp.log(blobs.size / _FIRST_SIZE), new
    change = network(weights["correct"], concatenate(dense(weights["glimpse"], glimpses), *state))
    move, grow, appear, recode = jnp.split(change * (blobs.presence > 0), [2, 3, 4], -1)
    return blobs._replace(
        position=blobs.position + blobs.size * jnp.tanh(move),
        size=(blobs.size * jnp.exp(0.7 * jnp.tanh(grow))).clip(_SMALLEST, _LARGEST),
        code=(blobs.code + recode).clip(-4, 4),
        presence=(blobs.presence + appear).clip(0, 1),
    )


def _recolour(blobs: Blobs, frame: jax.Array, backdrop: Backdrop, shown: jax.Array) -> Blobs:
    """Gives each slot the mean colour of the pixels that are surely its own."""
    contrast = jnp.square(frame - backdrop.colour).sum(0, keepdims=True)
    sure = shown**3 * contrast * _match_colour(frame[None], blobs.colour)
    totals = einsum("khw,chw->kc", sure, jnp.concatenate([frame, jnp.ones_like(contrast)]))
    return blobs._replace(colour=(totals[:, :-1] + 1e-3 * blobs.colour) / (totals[:, -1:] + 1e-3))
