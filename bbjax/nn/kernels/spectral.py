"""The convolution as three dense products, which a CPU computes quickly when channels are few.

A Fourier transform down the columns of a frame leaves a one-dimensional convolution along the rows
for each frequency. That halves the arithmetic of a 7 x 7 kernel, and every array then ends in one
long axis of columns and videos, which fills a CPU's vectors as ten channels cannot. Moving into
this layout costs as much as it saves, so a whole rollout stays in it.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from bbjax.nn.products import product

# Frames are cut into strips: a longer transform costs more for each pixel, and has more weights.
_TALLEST_STRIP = 16
_LARGEST_KERNEL = _TALLEST_STRIP + 1  # It must not reach past the neighbouring strip.
_VECTOR = 16  # A product with 64 columns takes two thirds as long as one with 60.
# Past these, the spectral weights outweigh the frames that they multiply.
_MOST_CHANNELS = 32
_LEAST_SIDE = 16


def suits_packing(widths: Sequence[int], kernels: Sequence[int], shape: Sequence[int]) -> bool:
    """Whether these layers are narrow enough, and inputs `[..., H, W, C]` large enough, to pack."""
    return (
        bool(kernels)
        and max(*widths, shape[-1]) <= _MOST_CHANNELS
        and max(kernels) <= _LARGEST_KERNEL
        and min(shape[-3:-1]) >= _LEAST_SIDE
    )


@dataclasses.dataclass(frozen=True)
class Packing:
    """Holds `[videos, ..., height, width, C]` as `[rows, ..., C, width * strips * videos]`."""

    videos: int
    height: int
    width: int

    @property
    def strips(self) -> int:
        return -(-self.height // _TALLEST_STRIP)

    @property
    def rows(self) -> int:
        return -(-self.height // self.strips)

    def pack(self, x: jax.Array) -> jax.Array:
        spare = self.strips * self.rows - self.height
        x = jnp.pad(x, [(0, 0)] * (x.ndim - 3) + [(0, spare), (0, 0), (0, 0)])
        x = x.reshape(*x.shape[:-3], self.strips, self.rows, *x.shape[-2:])
        return jax.lax.collapse(jnp.einsum("n...srwc->r...cwsn", x), -3)

    def unpack(self, x: jax.Array) -> jax.Array:
        x = jnp.einsum("r...cwsn->n...srwc", self._columns(x))
        return jax.lax.collapse(x, -4, -2)[..., : self.height, :, :]

    def layer(
        self, kernel: jax.Array, bias: jax.Array
    ) -> Callable[[Sequence[jax.Array]], jax.Array]:
        """A `Conv` or a `Dense` with these weights, of some packed arrays."""
        linear: Callable[[jax.Array], jax.Array]
        if kernel.ndim == 2:
            linear = functools.partial(
                product, jnp.broadcast_to(kernel.T, (self.rows, *kernel.T.shape))
            )
        else:
            linear = self.convolution(kernel)
        return lambda inputs: linear(jnp.concatenate(inputs, 1)) + bias[None, :, None]

    def convolution(self, kernel: jax.Array) -> Callable[[jax.Array], jax.Array]:
        """`plain_convolution` with this kernel, on packed frames."""
        size, reach = len(kernel), len(kernel) // 2
        margin = reach if self.strips > 1 else 0
        forward, inverse, cosine, sine = _transforms(self.rows, margin, reach)
        real, imaginary = (
            jnp.einsum("fy,yxio->foxi", wave, kernel, precision="highest")
            for wave in (cosine, sine)
        )
        # A complex product, as a real one on the real and imaginary parts stacked.
        halves = [jnp.stack([real, -imaginary], 3), jnp.stack([imaginary, real], 3)]
        weights = jnp.stack(halves, 1).reshape(len(real), 2 * kernel.shape[-1], -1)
        column = self.strips * self.videos
        spare = -column * self.width % _VECTOR

        @jax.checkpoint  # The shifted copies are cheaper to make again than to keep.
        def along_rows(weights: jax.Array, x: jax.Array) -> jax.Array:
            padded = jnp.pad(x, ((0, 0), (0, 0), (reach * column, reach * column + spare)))
            shifted = [padded[..., k * column :][..., : x.shape[2] + spare] for k in range(size)]
            return product(weights, jnp.concatenate(shifted, 1))

        def convolve(x: jax.Array) -> jax.Array:
            x = self._with_margins(x, margin) if self.strips > 1 else x
            spectrum = product(forward, x.reshape(len(x), -1)).reshape(len(weights), -1, x.shape[2])
            y = along_rows(weights, spectrum).reshape(len(forward), -1)
            return product(inverse, y).reshape(self.rows, kernel.shape[-1], -1)[..., : x.shape[2]]

        return convolve

    def _columns(self, x: jax.Array) -> jax.Array:
        return x.reshape(*x.shape[:-1], self.width, self.strips, self.videos)

    def _with_margins(self, x: jax.Array, margin: int) -> jax.Array:
        """Each strip between its neighbours' nearest rows, with zeros outside the frame."""
        strip = np.arange(x.shape[2]) // self.videos % self.strips
        x = x * (strip * self.rows + np.arange(self.rows)[:, None, None] < self.height)
        above = jnp.roll(x[self.rows - margin :], self.videos, 2) * (strip > 0)[None, None]
        below = jnp.roll(x[:margin], -self.videos, 2) * (strip < self.strips - 1)[None, None]
        return jnp.concatenate([above, x, below])


def _transforms(rows: int, margin: int, reach: int) -> tuple[jax.Array, ...]:
    """The real Fourier transform of a strip, its inverse, and the waves across a kernel."""
    # Long enough that nothing wraps round, and odd, so that only frequency 0 has no mirror image.
    length = (rows + reach + margin) | 1
    angle = 2 * np.pi / length * np.arange(length // 2 + 1)[:, None]

    def waves(places: np.ndarray) -> np.ndarray:
        return np.stack([np.cos(angle * places), -np.sin(angle * places)], 1)

    forward = waves(np.arange(-margin, rows + margin)).reshape(length + 1, -1)
    share = np.where(angle, 2, 1)[..., None] / length
    inverse = (share * waves(np.arange(rows))).reshape(length + 1, -1).T
    cosine, sine = waves(np.arange(reach, -reach - 1, -1)).swapaxes(0, 1)
    return tuple(jnp.float32(matrix) for matrix in (forward, inverse, cosine, sine))
