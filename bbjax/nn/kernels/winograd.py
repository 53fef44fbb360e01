"""A 3 x 3 convolution of small grids in a third of the arithmetic (Winograd; Lavin and Gray, 2016).

Along an axis, five outputs need 7 products in place of 15. Grids are held as `[H, W, N, C]`, so
that the transforms are dense products too, each with one long axis of videos and channels.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

_POINTS = (0, 1, -1, 2, -0.5, 0.5)  # And infinity. These keep the rounding near 1e-5.
_LONGEST_TILE = len(_POINTS) - 1
_LONGEST_SIDE = 16  # The transforms' cost grows with the square of the side.
_FEWEST_VIDEOS = 8  # The weights are five times as large, and fewer would not repay reading them.


def suits_winograd(videos: int, height: int, width: int) -> bool:
    exact = jax.config.values["jax_default_matmul_precision"] != "bfloat16"
    small = min(height, width) >= 4 and max(height, width) <= _LONGEST_SIDE
    return jax.default_backend() == "cpu" and exact and small and videos >= _FEWEST_VIDEOS


def winograd(kernel: jax.Array, height: int, width: int) -> Callable[[jax.Array], jax.Array]:
    """`plain_convolution` with this kernel, on `[height, width, N, C]`."""
    (down, down_taps, up), (across, across_taps, back) = _transforms(height), _transforms(width)
    # The rows of tiles each have a copy of the weights, which spares a transposition of the frames.
    taps = np.kron(down_taps.repeat(len(down) // len(down_taps), 0), across_taps)
    weights = (taps @ kernel.reshape(9, -1)).reshape(-1, *kernel.shape[2:])

    def for_each_row(matrix: np.ndarray, x: jax.Array) -> jax.Array:
        rows = x.reshape(len(down), matrix.shape[1], -1)
        return jnp.broadcast_to(matrix, (len(down), *matrix.shape)) @ rows

    def convolve(x: jax.Array) -> jax.Array:
        spread = for_each_row(across, down @ x.reshape(height, -1))
        mixed = spread.reshape(len(weights), -1, x.shape[-1]) @ weights
        return (up @ for_each_row(back, mixed).reshape(len(down), -1)).reshape(*x.shape[:3], -1)

    return convolve


@functools.cache
def _transforms(side: int) -> tuple[np.ndarray, ...]:
    """One axis's matrices for the input, the kernel and the output; by point, then by tile."""
    tiles = -(-side // _LONGEST_TILE)
    length = -(-side // tiles)

    def powers(count: int) -> np.ndarray:
        finite = np.vander(_POINTS[: length + 1], count, increasing=True)
        return np.vstack([finite, np.eye(count)[-1]])

    def tiled(matrix: np.ndarray, first: int) -> np.ndarray:
        places = [np.eye(matrix.shape[1], side, tile * length + first) for tile in range(tiles)]
        return np.stack([matrix @ place for place in places], 1).reshape(-1, side)

    inputs = tiled(np.linalg.inv(powers(length + 2)).T, -1)
    return tuple(m.astype(np.float32) for m in (inputs, powers(3), tiled(powers(length), 0).T))
