"""Ties weights so that a network treats a mirrored or turned video as it does the original.

Three reflections generate the square's eight symmetries: of the rows, of the columns, and across
the diagonal. A `Layout` is `[3, channels]`: the channel that each one moves to under each of them.
This is a group convolution (Cohen and Welling, 2016) at the cost of a plain one.
"""

import functools

import jax
import numpy as np

Layout = np.ndarray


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


def tied(matrix: jax.Array, rows: Layout, columns: Layout) -> jax.Array:
    """The mean of a matrix over the eight symmetries."""

    def mean(matrix: jax.Array) -> jax.Array:
        reflections = zip(rows, columns, strict=True)
        found = functools.reduce(lambda m, to: (m + m[to[0]][:, to[1]]) / 2, reflections, matrix)
        # Fused with a reshape, the gathers would take a CPU four times as long.
        return jax.lax.optimization_barrier(found)  # type: ignore[no-any-return]

    # The mean is its own transpose. Autodiff would use scatters, which are slow.
    return jax.custom_gradient(lambda matrix: (mean(matrix), mean))(matrix)  # type: ignore[no-any-return]
