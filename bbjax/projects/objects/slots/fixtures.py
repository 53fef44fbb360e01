"""What the dynamics sees of a video's fixtures: a map of the distance to the nearest one."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bbjax.projects.objects.slots.grids import pixel_centres

FAR = 32.0  # Pixels: the distance where there is no fixture.
_CELL = 2  # Pixels. A distance is smooth, so a coarse map loses little.
_LEAST_COVER = 0.3


class Clearance(NamedTuple):
    """The distance maps of S scenes, and which of them each of P objects is in.

    Attributes:
        maps: `[S, h, w]`, from `map_clearance`.
        scene: `[P]` integers.
    """

    maps: jax.Array
    scene: jax.Array

    def probe(self, places: jax.Array) -> jax.Array:
        """Returns `[P, n]`: the distance to a fixture at each of `[P, n, 2]` places."""
        _, height, width = self.maps.shape
        column, row = jnp.moveaxis(places / _CELL - 0.5, -1, 0)
        row = row.clip(0, height - 1) + height * self.scene[:, None]
        table = self.maps.reshape(-1, width)
        return jax.scipy.ndimage.map_coordinates(table, [row, column], order=1, mode="nearest")


def find_map_shape(frame: tuple[int, ...]) -> tuple[int, ...]:
    """Returns the shape of the map of a frame of this height and width."""
    return tuple(-(-side // _CELL) for side in frame)


def map_clearance(front: jax.Array) -> jax.Array:
    """Returns `[h, w]` distances in pixels, given the share of each pixel that a fixture covers."""
    # The edge of a pixel that is half covered runs through its centre.
    inset = jnp.where(front > _LEAST_COVER, 0.5 - front, FAR)
    down, across = (
        np.square(_CELL * pixel_centres(cells)[:, None] - pixel_centres(pixels))
        for cells, pixels in zip(find_map_shape(front.shape), front.shape, strict=True)
    )

    def one_row(squares: jax.Array) -> jax.Array:
        return (jnp.sqrt(squares[None, :, None] + across[:, None]) + inset[None]).min((1, 2))

    return jnp.minimum(jax.lax.map(one_row, down), FAR)
