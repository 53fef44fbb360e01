"""Ties weights so that a network treats a mirrored or turned video as it does the original.

Three reflections generate the square's eight symmetries: of the rows, of the columns, and across
the diagonal. A `Layout` is `[3, channels]`: the channel that each one moves to under each of them.
This is a group convolution (Cohen and Welling, 2016) at the cost of a plain one.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Layout = np.ndarray

_MOST_BY_PRODUCT = 256


def colours(count: int) -> Layout:
    """Channels that a reflection leaves where they are."""
    return np.tile(np.arange(count), (3, 1))


def folded(layout: Layout, side: int) -> Layout:
    """The channels of a square of pixels, ordered by row, then column, then channel."""
    index = np.arange(side * side * layout.shape[1]).reshape(side, side, -1)
    moved = (index[::-1], index[:, ::-1], index.swapaxes(0, 1))
    return np.stack([square[..., to].ravel() for square, to in zip(moved, layout, strict=True)])


def joined(*layouts: Layout) -> Layout:
    """The channels of a concatenation."""
    starts = np.cumsum([0, *(layout.shape[1] for layout in layouts)])
    return np.hstack([layout + start for layout, start in zip(layouts, starts, strict=False)])


def features(count: int) -> Layout:
    """Hidden channels in groups of eight: one feature in each of its orientations."""
    halves = np.array([[0, 1], [0, 1], [1, 0]])  # The diagonal cuts each quadrant in two.
    return joined(*[folded(halves, 2)] * (count // 8))


@jax.custom_vjp
def tied(matrix: jax.Array, rows: Layout, columns: Layout) -> jax.Array:
    """The mean of a matrix over the eight symmetries."""
    return _mean(matrix, rows, columns)  # type: ignore[no-any-return]


@jax.jit  # Layers of one shape then share a trace.
def _mean(matrix: jax.Array, rows: Layout, columns: Layout) -> Any:
    def moved(matrix: jax.Array, to: jax.Array, axis: int) -> jax.Array:
        numbers = jax.lax.GatherDimensionNumbers((1 - axis,), (axis,), (axis,))
        sizes = (1, matrix.shape[1]) if axis == 0 else (len(matrix), 1)
        return jax.lax.gather(matrix, to[:, None], numbers, sizes, mode="promise_in_bounds")

    for down, across in zip(rows, columns, strict=True):
        image = moved(matrix, down, 0)
        # A CPU is slow to gather columns, and to compile that.
        if jax.default_backend() == "cpu" and len(across) <= _MOST_BY_PRODUCT:
            image = jnp.matmul(image, jax.nn.one_hot(across, len(across)), precision="highest")
        else:
            image = moved(image, across, 1)
        matrix = (matrix + image) / 2
    return matrix


# The mean is its own transpose. Autodiff would use scatters, which are slow.
tied.defvjp(
    lambda matrix, *layouts: (_mean(matrix, *layouts), layouts),
    lambda layouts, slope: (_mean(slope, *layouts), None, None),
)


def tied_bias(bias: jax.Array, layout: Layout) -> jax.Array:
    """The same for one row, as a product, which leaves nothing to compile."""
    mean = np.eye(layout.shape[1], dtype=np.float32)
    for to in layout:
        mean = (mean + mean[:, to]) / 2
    return jnp.matmul(bias, mean, precision="highest")
