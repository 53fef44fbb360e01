"""Sutskever's bouncing-ball simulator, vectorised over videos.

It runs in NumPy's float64: the system is chaotic, and in float32 one video in eight is on
another path within a hundred frames. Coordinate 0 is the column, coordinate 1 the row.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from bbjax.errors import UserError, require

BOX = 10.0
SUBSTEPS = 2
_LOWEST_START = 2.0
_DRAWS_PER_ROUND = 64
_MAX_ROUNDS = 20_000
_LONGEST_LEG = 1000  # Frames whose states are held at once.


@dataclasses.dataclass(frozen=True)
class Box:
    """What is in the box.

    Attributes:
        balls: How many balls, all of mass 1.
        radius: Their radius, in a box of side 10.
        speed: The norm of the whole `[balls, 2]` velocity array, in box units per frame.
    """

    balls: int = 3
    radius: float = 1.2
    speed: float = 0.5

    def __post_init__(self) -> None:
        require(1 <= self.balls <= 1000, f"balls must be from 1 to 1,000, not {self.balls}")
        require(0 < self.radius < BOX / 2, f"radius must be between 0 and 5, not {self.radius}")
        require(0 <= self.speed < BOX, f"speed must be from 0 up to 10, not {self.speed}")
        # Random placement jams long before discs cover half of the box.
        if self.balls > 1 and self.balls * np.pi * self.radius**2 > BOX**2 / 2:
            raise self.too_crowded()

    def too_crowded(self) -> UserError:
        return UserError(
            f"{self.balls} balls of radius {self.radius} cannot fit in the 10 x 10 box at random; "
            "use fewer balls or a smaller radius"
        )


def initial_state(box: Box, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draws one video's positions and velocities, each `[balls, 2]`."""
    velocities = rng.standard_normal((box.balls, 2))
    velocities *= box.speed / np.linalg.norm(velocities)
    # Drawing inside the walls equals drawing on [2, 10) and rejecting balls that cross one.
    low, high = max(_LOWEST_START, box.radius), BOX - box.radius
    for _ in range(max(1, _MAX_ROUNDS // box.balls**2)):
        draws = rng.uniform(low, high, (_DRAWS_PER_ROUND, box.balls, 2))
        apart = np.all(pair_distances(draws) >= 2 * box.radius, axis=-1)
        if apart.any():
            return draws[apart.argmax()], velocities
    raise box.too_crowded()


def pair_distances(positions: np.ndarray) -> np.ndarray:
    """Distances between all pairs of balls: `[..., balls, 2]` to `[..., pairs]`."""
    first, second = np.tril_indices(positions.shape[-2], -1)
    return np.linalg.norm(positions[..., first, :] - positions[..., second, :], axis=-1)


def pairs(balls: int) -> Iterator[tuple[int, int]]:
    """In the order in which they collide: (1, 0), (2, 0), (2, 1) and so on."""
    return ((first, second) for first in range(balls) for second in range(first))


def substep(
    positions: np.ndarray, velocities: np.ndarray, radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """Advances `[N, balls, 2]` states by half a frame: move, bounce off walls, collide."""
    positions = positions + velocities / SUBSTEPS
    velocities = np.where(positions < radius, np.abs(velocities), velocities)
    velocities = np.where(positions > BOX - radius, -np.abs(velocities), velocities)
    for first, second in pairs(positions.shape[1]):
        offset = positions[:, first] - positions[:, second]
        distance = np.linalg.norm(offset, axis=-1, keepdims=True)
        normal = offset / np.maximum(distance, 1e-12)
        closing = np.sum((velocities[:, first] - velocities[:, second]) * normal, -1, keepdims=True)
        # Nothing checks that the pair approaches, so balls sometimes stick: that is the benchmark.
        impulse = np.where(distance < 2 * radius, closing * normal, 0.0)
        velocities[:, first] -= impulse
        velocities[:, second] += impulse
    return positions, velocities


def trajectory(
    positions: np.ndarray, velocities: np.ndarray, num_frames: int, radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """Runs `[N, balls, 2]` states; returns both as `[N, num_frames, balls, 2]`, start included."""
    return run(functools.partial(substep, radius=radius), positions, velocities, num_frames)


def run(
    advance: Callable[..., tuple[np.ndarray, np.ndarray]],
    positions: np.ndarray,
    velocities: np.ndarray,
    num_frames: int,
) -> tuple[np.ndarray, np.ndarray]:
    """`trajectory`, with any function for a substep."""
    shape = (len(positions), num_frames, *positions.shape[1:])
    all_positions, all_velocities = np.empty(shape), np.empty(shape)
    for frame in range(num_frames):
        all_positions[:, frame], all_velocities[:, frame] = positions, velocities
        for _ in range(SUBSTEPS):
            positions, velocities = advance(positions, velocities)
    return all_positions, all_velocities


def legs(
    onward: Callable[..., tuple[np.ndarray, np.ndarray]],
    positions: np.ndarray,
    velocities: np.ndarray,
    ends: Sequence[int],
    length: int,
) -> Iterator[np.ndarray]:
    """For each frame in `ends`, the last `length` positions of a `trajectory` up to it."""
    path, speeds, now = positions[:, None], velocities[:, None], 0
    for end in ends:
        while now < end:
            leg = min(end - now, _LONGEST_LEG)
            more, speeds = onward(path[:, -1], speeds[:, -1], leg + 1)
            path, now = np.concatenate([path, more[:, 1:]], 1)[:, -length:], now + leg
        yield path
