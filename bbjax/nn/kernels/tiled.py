"""The convolution in space-to-depth layout, which suits a GPU when channels are few.

A tile of 2 x 2 pixels counts as one pixel with four times the channels, so the paper's ten become
forty and fill a tensor core. A whole rollout stays in this layout, and widens its kernels once.
"""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from bbjax.nn.convolution import convolve
from bbjax.nn.kernels.deferred import Product
from bbjax.nn.patches import depth_to_space, space_to_depth

_SIDE = 2
_CHANNEL_MULTIPLE = 8  # What tensor cores take at once.


@dataclasses.dataclass(frozen=True)
class Tiling:
    """Holds `[..., height, width, C]` as `[..., height / 2, width / 2, 4 C]`, padded to fit."""

    height: int
    width: int

    def pack(self, x: jax.Array) -> jax.Array:
        return space_to_depth(x, _SIDE)

    def unpack(self, x: jax.Array) -> jax.Array:
        return depth_to_space(x, _SIDE, (self.height, self.width))

    def layer(
        self, kernel: jax.Array, bias: jax.Array, widths: Sequence[int], gates: int
    ) -> Product:
        """A `Conv` or a `Dense` of some packed arrays, which have these widths when unpacked.

        Its output is `gates` packed arrays, side by side.
        """
        size = len(kernel) if kernel.ndim == 4 else 1
        kernel, taps = kernel.reshape(size, size, sum(widths), gates, -1), _taps(size)
        parts = [
            # The tile's offset (s, t), the input's pixel (a, b) and the output's (c, d).
            jnp.einsum("sacy,tbdx,yxigo->stabigcdo", taps, taps, part, precision="highest")
            for part in jnp.split(kernel, np.cumsum(widths)[:-1], axis=2)
        ]
        wide = jnp.concatenate([jax.lax.collapse(jax.lax.collapse(p, 5), 2, 5) for p in parts], 2)
        # The bias is the weight of a channel of ones, which spares its gradient a pass of its own.
        spare, middle = -(wide.shape[2] + 1) % _CHANNEL_MULTIPLE + 1, len(wide) // 2
        wide = jnp.pad(wide, ((0, 0), (0, 0), (0, spare), (0, 0)))
        wide = wide.at[middle, middle, -1].set(jnp.tile(bias.reshape(gates, -1), _SIDE**2).ravel())

        def join(inputs: Sequence[jax.Array]) -> jax.Array:
            ones = jnp.ones((*inputs[0].shape[:-1], spare))
            return jnp.concatenate([*map(self._masked, inputs), ones], -1)

        return Product(join, convolve, wide)

    def _masked(self, x: jax.Array) -> jax.Array:
        """The pixels that pad an odd side lie outside the frame, where a convolution sees 0."""
        if self.height % _SIDE == self.width % _SIDE == 0:
            return x
        return x * self.pack(jnp.ones((1, self.height, self.width, x.shape[-1] // _SIDE**2)))


def _taps(size: int) -> np.ndarray:
    """`[offset, source, target, tap]`: 1 for the tap that joins two tiles' pixels, on one axis."""
    reach = -(-(size // 2) // _SIDE)
    offset, source, target, tap = np.indices((2 * reach + 1, _SIDE, _SIDE, size))
    return ((offset - reach) * _SIDE + source - target == tap - size // 2).astype(np.float32)
