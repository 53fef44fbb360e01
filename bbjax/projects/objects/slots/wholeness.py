"""Tells a whole object from a part of one: only a whole one is ever seen touching nothing.

Two balls that roll side by side move as one body does. Their look must say that they are two.
"""

import jax
import jax.numpy as jnp
import optax

from bbjax.projects.objects.slots import discovery
from bbjax.projects.objects.slots.discovery import Blobs
from bbjax.projects.objects.slots.grids import coordinates
from bbjax.projects.objects.slots.merging import find_touching
from bbjax.projects.objects.slots.networks import Weights, concatenate, init_network, network

_RARELY_ALONE = 0.08  # Blobs of a look that is alone less often than this are parts.
_NOISE = 0.15  # Without it, the slight dent that a neighbour makes would give that neighbour away.


def init_wholeness(key: jax.Array, channels: int) -> Weights:
    """Returns the weights of the network that tells, from a blob's look, whether it is alone."""
    return init_network(key, 2 + channels, 16, 1, depth=1)


def find_whole(weights: Weights, blobs: Blobs) -> jax.Array:
    """Returns `[K]`: true for blobs whose like were seen alone in training."""
    odds = network(weights["wholeness"], _describe(weights["discovery"], blobs))[:, 0]
    return jax.nn.sigmoid(odds) > _RARELY_ALONE


def wholeness_loss(
    weights: Weights, blobs: Blobs, frame: jax.Array, zoom: jax.Array, key: jax.Array
) -> jax.Array:
    """Returns the cross entropy of which blobs are alone in a frame that was enlarged by `zoom`."""
    decoder, blobs = jax.lax.stop_gradient((weights["discovery"], blobs))
    found = blobs.presence[:, 0] > 0.5
    touching = find_touching(discovery.expand_shapes(decoder, blobs, frame))
    alone = (touching & found[None]).sum(1) <= 1
    features = _describe(decoder, blobs._replace(size=blobs.size / zoom))
    features += _NOISE * jax.random.normal(key, features.shape)
    odds = network(weights["wholeness"], features)[:, 0]
    return jnp.mean(found * optax.sigmoid_binary_cross_entropy(odds, alone))


def _describe(decoder: Weights, blobs: Blobs) -> jax.Array:
    """Returns `[K, 2 + C]`: the logarithm of the size, the elongation and the colour."""
    mask = jax.nn.sigmoid(3 * discovery.decode_shape(decoder, blobs)) + 1e-9
    area = mask.sum((1, 2), keepdims=True)
    x, y = coordinates(discovery.POINTS)
    place = x + 1j * y
    place -= (mask * place).sum((1, 2), keepdims=True) / area
    elongation = jnp.abs((mask * place**2).sum((1, 2))) / (mask * jnp.abs(place) ** 2).sum((1, 2))
    radius = discovery.SPACING * blobs.size * jnp.sqrt(area[:, 0] / jnp.pi)
    return concatenate(2 * jnp.log(radius / 5), 3 * elongation[:, None], 2 * blobs.colour - 1)
