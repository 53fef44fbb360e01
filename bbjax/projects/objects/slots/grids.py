"""Resampling between a frame's pixels and the small square grid that each slot carries.

Pictures are `[C, H, W]`, and positions are (x, y), with the first pixel's centre at (0.5, 0.5).
Shifting and scaling are separable, so they are two matrix products. Only turning needs a gather,
and it is done on the small grid.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

einsum = functools.partial(jnp.einsum, precision="highest")  # A GPU's rounding blurs positions.
_FILL_BLUR = 1.5  # Pixels.


class Grids(NamedTuple):
    """Where K upright grids lie in a frame.

    Attributes:
        centre: `[K, 2]`.
        spacing: `[K]`: the pixels from one point to the next.
        points: How many there are along a side.
        frame: The frame's height and width.
    """

    centre: jax.Array
    spacing: jax.Array
    points: int
    frame: tuple[int, ...]

    def expand(self, planes: jax.Array) -> jax.Array:
        """Interpolates `[K, C, points, points]` to `[K, C, H, W]`. A grid's rim goes on forever."""
        rows, columns = (self._interpolation(axis) for axis in (1, 0))
        return einsum("kchj,kjw->kchw", einsum("kih,kcij->kchj", rows, planes), columns)

    def sample(self, planes: jax.Array) -> jax.Array:
        """Averages pixels around each point, with zeros outside the frame.

        Args:
            planes: `[K, C, H, W]`, or `[C, H, W]` if all slots see the same.

        Returns:
            `[K, C, points, points]`.
        """
        rows, columns = (self._averaging(axis) for axis in (1, 0))
        pattern = "kchw,kjw->kchj" if planes.ndim == 4 else "chw,kjw->kchj"
        return einsum("kih,kchj->kcij", rows, einsum(pattern, planes, columns))

    def _offsets(self, axis: int) -> jax.Array:
        """Returns `[K, 1, pixels]`: each pixel's distance from the centre, in spacings."""
        pixels = pixel_centres(self.frame[1 - axis])
        return (pixels[None, None] - self.centre[:, axis, None, None]) / self.spacing[:, None, None]

    def _interpolation(self, axis: int) -> jax.Array:
        steps = centred_steps(self.points)
        offsets = self._offsets(axis).clip(steps[0], steps[-1])
        return jax.nn.relu(1 - jnp.abs(offsets - steps[None, :, None]))

    def _averaging(self, axis: int) -> jax.Array:
        spacing = self.spacing[:, None, None]
        width = jnp.maximum(spacing, 1)
        pixels_away = spacing * (self._offsets(axis) - centred_steps(self.points)[None, :, None])
        return jax.nn.relu(1 - jnp.abs(pixels_away) / width) / width


def pixel_centres(count: int) -> np.ndarray:
    """Returns 0.5, 1.5, and so on."""
    return np.arange(count, dtype=np.float32) + 0.5


def centred_steps(points: int) -> np.ndarray:
    """Returns the coordinates of a grid's points along one side, in spacings from its centre."""
    return pixel_centres(points) - points / 2


def coordinates(points: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns x and y of every point of a grid, each `[1, points, points]`, in spacings."""
    x, y = np.meshgrid(centred_steps(points), centred_steps(points))
    return x[None], y[None]


def interpolate(planes: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    """Reads grids between their points, bilinearly.

    Args:
        planes: `[K, C, points, points]`.
        x: `[K, P, P]`, in spacings from the centre.
        y: The same.

    Returns:
        `[K, C, P, P]`.
    """
    count, channels, points, _ = planes.shape
    x, y = ((z + (points - 1) / 2).clip(0, points - 1.001) for z in (x, y))
    right, down = ((z % 1)[..., None] for z in (x, y))
    corner = (jnp.arange(count)[:, None, None] * points + y.astype(int)) * points + x.astype(int)
    table = planes.transpose(0, 2, 3, 1).reshape(-1, channels)

    def row(start: jax.Array) -> jax.Array:
        first, second = (table.at[start + n].get(mode="promise_in_bounds") for n in (0, 1))
        return first + right * (second - first)

    return ((1 - down) * row(corner) + down * row(corner + points)).transpose(0, 3, 1, 2)


def turn(planes: jax.Array, angle: jax.Array) -> jax.Array:
    """Turns `[K, C, points, points]` about their centres by `[K]` radians, from x towards y."""
    x, y = coordinates(planes.shape[-1])
    cos, sin = (f(angle)[:, None, None] for f in (jnp.cos, jnp.sin))
    return interpolate(planes, cos * x + sin * y, cos * y - sin * x)


def blur(planes: jax.Array, deviation: float) -> jax.Array:
    """Blurs the last two axes with a Gaussian."""

    def kernel(side: int) -> np.ndarray:
        apart = np.subtract.outer(np.arange(side), np.arange(side)) / deviation
        weights = np.exp(-(apart**2) / 2) * (np.abs(apart) < 5)
        return (weights / weights.sum(1, keepdims=True)).astype(np.float32)

    rows, columns = (kernel(side) for side in planes.shape[-2:])
    return einsum("ih,...hj->...ij", rows, einsum("...hw,jw->...hj", planes, columns))


def dilate(mask: jax.Array) -> jax.Array:
    """Grows an `[H, W]` mask by one pixel on every side."""
    return jax.lax.reduce_window(mask, False, jax.lax.bitwise_or, (3, 3), (1, 1), "SAME")


def fill_in(planes: jax.Array, weights: jax.Array) -> jax.Array:
    """Returns the mean of `[C, H, W]` around each pixel, under `[H, W]` weights."""
    weights = weights[None].astype(jnp.float32)
    return blur(planes * weights, _FILL_BLUR) / (blur(weights, _FILL_BLUR) + 1e-6)
