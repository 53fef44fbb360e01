"""Videos that are read piece by piece from wherever they are stored."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class Video:
    """A span of one video within an array, which may be mapped from disk.

    Attributes:
        array: Anything that slices like NumPy.
        layout: A letter for each axis: N, T, H, W, C, or F for flattened square frames.
        length: How many frames the span has.
        index: The video's place on the N axis.
        start: The span's first frame.
        as_colour: Repeat its one channel three times, to match videos that are stored in colour.
    """

    array: Any
    layout: str
    length: int
    index: int = 0
    start: int = 0
    as_colour: bool = False

    def span(self, start: int, length: int) -> "Video":
        return dataclasses.replace(self, start=self.start + start, length=length)

    def raw(self) -> np.ndarray:
        """The stored values, as `[T, H, W, C]`."""
        where = {"N": self.index, "T": slice(self.start, self.start + self.length)}
        values = np.asarray(self.array[tuple(where.get(a, slice(None)) for a in self.layout)])
        axes = self.layout.replace("N", "")
        values = values.transpose([axes.index(axis) for axis in "TFHWC" if axis in axes])
        if "F" in axes:
            side = math.isqrt(values.shape[1])
            values = values.reshape(len(values), side, side, -1)
        values = values.reshape(*values.shape[:3], -1)
        return values.repeat(3, axis=-1) if self.as_colour else values


def videos_in(array: Any, layout: str) -> list[Video]:
    """Every video of an array."""
    sizes = dict(zip(layout, array.shape, strict=True))
    return [Video(array, layout, sizes["T"], index) for index in range(sizes.get("N", 1))]


@dataclasses.dataclass(frozen=True)
class Videos:
    """Videos with frames of one shape.

    Attributes:
        items: The videos, which may differ in length.
        frame_shape: `(H, W, C)`. Stored channels past `C` are dropped.
        value_range: The stored values of black and of white.
        positions: `[N, T, balls, 2]` in box units, for simulated videos.
        velocities: The same, per frame.
    """

    items: Sequence[Video]
    frame_shape: tuple[int, ...]
    value_range: tuple[float, float] = (0, 255)
    positions: np.ndarray | None = None
    velocities: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.items)

    @property
    def lengths(self) -> np.ndarray:
        return np.array([video.length for video in self.items])

    def to_unit(self, raw: np.ndarray) -> np.ndarray:
        """Stored values `[..., C]` as float32 in [0, 1]."""
        black, white = self.value_range
        values = raw[..., : self.frame_shape[-1]].astype(np.float32)
        values -= black
        values /= white - black
        return np.clip(values, 0, 1, out=values)

    def read(self, first: int = 0, count: int | None = None) -> np.ndarray:
        """Some videos of equal length, as `[N, T, H, W, C]` floats in [0, 1]."""
        return self.to_unit(np.stack([video.raw() for video in self.items[first:][:count]]))

    def with_items(self, items: Sequence[Video]) -> "Videos":
        return Videos(items, self.frame_shape, self.value_range)

    def head(self, count: int) -> "Videos":
        """The first `count` videos."""
        states = [None if s is None else s[:count] for s in (self.positions, self.velocities)]
        return Videos(self.items[:count], self.frame_shape, self.value_range, *states)


def to_bytes(frames: np.ndarray) -> np.ndarray:
    """Floats in [0, 1] as uint8."""
    return np.rint(np.clip(frames, 0, 1) * 255).astype(np.uint8)


def add_noise(frames: np.ndarray, deviation: float, rng: np.random.Generator) -> np.ndarray:
    """Frames as a noisy camera would give them."""
    if not deviation:
        return frames
    return np.clip(frames + deviation * rng.standard_normal(frames.shape, np.float32), 0, 1)
