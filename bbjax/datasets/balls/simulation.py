"""Seeded bouncing-ball videos."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from bbjax.config.keys import MAX_DECODED_BYTES
from bbjax.datasets.balls import oracle
from bbjax.datasets.balls.dynamics import BOX, Box, initial_state, legs, trajectory
from bbjax.datasets.balls.metrics import BallMetrics
from bbjax.datasets.balls.rendering import render
from bbjax.datasets.trajectories import to_bytes
from bbjax.datasets.world import World, generators
from bbjax.errors import require
from bbjax.metrics.base import Forecast, MetricSet, Scores

_GROUP = 16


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


@dataclasses.dataclass(frozen=True)
class Balls(Box, World):
    """The paper's dataset."""

    dataset_name: ClassVar[str] = "bouncing_balls"

    def paths(self, rngs: Sequence[np.random.Generator], frames: int) -> tuple[np.ndarray, ...]:
        """Positions and velocities `[N, frames, balls, 2]`."""
        starts = np.array([initial_state(self, rng) for rng in rngs])
        return trajectory(starts[:, 0], starts[:, 1], frames, self.radius)

    def video(self, rng: np.random.Generator, frames: int, size: int) -> np.ndarray:
        return render(self.paths([rng], frames)[0][0], self.radius, size)

    def examples(
        self, rngs: Sequence[np.random.Generator], frames: int, size: int
    ) -> Iterator[Scores]:
        for positions, velocities in zip(*self.paths(rngs, frames), strict=True):
            pixels = to_bytes(render(positions, self.radius, size))
            yield {"frames": pixels, "positions": positions, "velocities": velocities}

    def metric_set(self, size: int) -> MetricSet:
        return BallMetrics(self.balls, self.radius * size / BOX, size)

    def references(self, context: int) -> dict[str, Forecast]:
        foresee = functools.partial(oracle.oracle_future, box=self)
        return {"oracle": foresee} if context >= oracle.MIN_CONTEXT else {}

    def continued(
        self, states: Scores, ends: Sequence[int], length: int, size: int
    ) -> Iterator[Iterator[np.ndarray]]:
        run = functools.partial(trajectory, radius=self.radius)
        for path in legs(run, states["positions"][:, 0], states["velocities"][:, 0], ends, length):
            groups = [path[at : at + _GROUP] for at in range(0, len(path), _GROUP)]
            yield (render(group, self.radius, size) for group in groups)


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
    states = Balls(balls, radius, speed).paths(generators(seed, "fresh", num_videos), num_frames)
    return Clips(render(states[0], radius, size), *states)
