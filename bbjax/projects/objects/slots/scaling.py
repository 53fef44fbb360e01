"""Large frames are perceived at a lower resolution, and rendered at their own."""

import jax
import jax.numpy as jnp

from bbjax.projects.objects.slots.background import Backdrop

USUAL_SIDE = 64
_SAME_COLOUR = 0.03


def choose_zoom(height: int, width: int) -> int:
    """Returns the whole factor that shrinks a frame to about `USUAL_SIDE` pixels a side."""
    return max(1, int((height * width) ** 0.5 / USUAL_SIDE + 0.25))


def shrink(frames: jax.Array, zoom: int) -> jax.Array:
    """Averages blocks of `[T, C, H, W]`. A block that overhangs repeats the frame's edge."""
    count, channels, height, width = frames.shape
    frames = jnp.pad(frames, ((0, 0), (0, 0), (0, -height % zoom), (0, -width % zoom)), "edge")
    return frames.reshape(count, channels, -(-height // zoom), zoom, -1, zoom).mean((3, 5))


def enlarge_backdrop(backdrop: Backdrop, video: jax.Array, zoom: int) -> Backdrop:
    """Returns a backdrop at the size of `[T, C, H, W]` frames, with their detail where it shows."""
    if zoom == 1:
        return backdrop
    height, width = video.shape[2:]

    def enlarge(planes: jax.Array) -> jax.Array:
        return planes.repeat(zoom, -2).repeat(zoom, -1)[..., :height, :width]

    colour = enlarge(backdrop.colour)
    for frame in (video[0], video[-1]):
        difference = jnp.abs(shrink(frame[None], zoom)[0] - backdrop.colour).max(0, keepdims=True)
        colour = jnp.where(enlarge(difference < _SAME_COLOUR), frame, colour)
    return backdrop._replace(colour=colour, front=enlarge(backdrop.front))
