"""Space-to-depth: squares of pixels become channels, which makes convolutions far cheaper."""

import jax
import jax.numpy as jnp


def space_to_depth(frames: jax.Array, patch: int) -> jax.Array:
    """`[..., H, W, C]` to `[..., H / patch, W / patch, patch^2 C]`, padding with zeros to fit."""
    *lead, height, width, _ = frames.shape
    padding = [(0, 0)] * len(lead) + [(0, -height % patch), (0, -width % patch), (0, 0)]
    rows, columns = -(-height // patch), -(-width // patch)
    squares = jnp.pad(frames, padding).reshape(*lead, rows, patch, columns, patch, -1)
    return squares.swapaxes(-3, -4).reshape(*lead, rows, columns, -1)


def depth_to_space(patches: jax.Array, patch: int, size: tuple[int, ...]) -> jax.Array:
    """Undoes `space_to_depth`, cropping to the height and width that `size` starts with."""
    *lead, rows, columns, _ = patches.shape
    squares = patches.reshape(*lead, rows, columns, patch, patch, -1).swapaxes(-3, -4)
    return squares.reshape(*lead, rows * patch, columns * patch, -1)[..., : size[0], : size[1], :]
