"""Seeded bouncing-ball videos."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bbjax.data.physics import World, initial_state, trajectory
from bbjax.data.rendering import render
from bbjax.data.videos import to_bytes
from bbjax.errors import require
from bbjax.settings import MAX_DECODED_BYTES, DataSettings

SPLITS = ("train", "validation", "test")
# Each video has its own generator, so it does not depend on how many are made, and no stream
# can repeat another's videos.
_STREAMS = ("fresh", *SPLITS)


class Clips(NamedTuple):
    """Videos with the states that they show.

    Attributes:
        frames: `[N, T, H, W, 1]`.
        positions: `[N, T, balls, 2]` as (column, row), in a box of side 10.
        velocities: `[N, T, balls, 2]`, in box units per frame.
    """

    frames: np.ndarray
    positions: np.ndarray
    velocities: np.ndarray


def simulate(
    num_videos: int = 8,
    num_frames: int = 40,
    seed: int = 0,
    *,
    balls: int = 3,
    radius: float = 1.2,
    speed: float = 0.5,
    size: int = 60,
) -> Clips:
    """Simulates videos with float32 frames in [0, 1]. None is in any split of the dataset."""
    require(min(num_videos, num_frames, size) >= 1, "num_videos, num_frames and size must be >= 1")
    require(seed >= 0, f"seed must be at least 0, not {seed}")
    require(
        4 * num_videos * num_frames * size**2 <= MAX_DECODED_BYTES,
        f"those videos would take more than the limit of {MAX_DECODED_BYTES >> 30} GiB",
    )
    states = _states(World(balls, radius, speed), seed, "fresh", num_videos, num_frames)
    return Clips(render(states[0], radius, size), *states)


def simulate_split(data: DataSettings, split: str, count: int) -> Iterator[dict[str, np.ndarray]]:
    """Yields the first `count` videos of a split, one by one, with uint8 frames."""
    states = _states(data.world, data.seed, split, count, data.frames)
    for positions, velocities in zip(*states, strict=True):
        frames = to_bytes(render(positions, data.radius, data.size))
        yield {"frames": frames, "positions": positions, "velocities": velocities}


def _states(
    world: World, seed: int, stream: str, count: int, frames: int
) -> tuple[np.ndarray, np.ndarray]:
    seeds = ([seed, _STREAMS.index(stream), index] for index in range(count))
    starts = np.array([initial_state(world, np.random.default_rng(s)) for s in seeds])
    return trajectory(starts[:, 0], starts[:, 1], frames, world.radius)
