"""Goes through all of a user's values once, a block at a time."""

import dataclasses
import hashlib
import logging
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bbjax.datasets.io.ranges import Values
from bbjax.datasets.io.stored import Request
from bbjax.datasets.manifest import BLANK, PLAIN, marked
from bbjax.datasets.trajectories import Trajectory
from bbjax.errors import require

log = logging.getLogger(__name__)

_SAMPLE = 2**14  # Pixels from each block, shared among the trajectories.


class Scan(NamedTuple):
    """What was found.

    Attributes:
        by_file: The type and the extremes of each file's values.
        ends: `[2, C]`: each channel's extremes.
        sample: `[pixels, C]`, drawn from all over.
        grey: Whether there are three or four channels, of which the first three are equal.
        has_gaps: Whether any value is missing.
    """

    items: list[Trajectory]
    by_file: dict[str, Values]
    ends: np.ndarray
    sample: np.ndarray
    grey: bool
    has_gaps: bool


def scanned(label: str, items: Sequence[Trajectory], request: Request) -> Scan:
    """A request to `cut` is one for a dataset, whose frames get their marks."""
    mark, cut = request.cut, request.cut and not request.takes_gaps
    channels, rng = items[0].frame_shape[2], np.random.default_rng(0)
    by_file, kept, ends, samples = dict[str, Values](), [], [], []
    grey, has_gaps = channels in (3, 4), False
    for item in items:
        marks = list[int]()
        for block in item.blocks(once=not request.last):
            planes = np.moveaxis(block, -1, 0)
            least, most = (
                np.array([f.reduce(p, (1, 2)) for p in planes], float) for f in (np.fmin, np.fmax)
            )
            require(not np.isinf([least, most]).any(), f"{label} holds values that are infinite")
            ends.append([np.fmin.reduce(least, 1), np.fmax.reduce(most, 1)])
            _, low, high = by_file.get(item.name, (None, math.inf, -math.inf))
            low, high = np.fmin.reduce([low, *ends[-1][0]]), np.fmax.reduce([high, *ends[-1][1]])
            by_file[item.name] = Values(item.dtype, float(low), float(high))
            for frame, lows, highs in zip(block, least.T, most.T, strict=True):
                is_varied = mark and (highs > lows).any()
                marks.append(
                    BLANK if np.isnan(lows).all() else _hash(frame) if is_varied else PLAIN
                )
            at = (
                rng.integers(side, size=max(16, _SAMPLE // len(items))) for side in block.shape[:3]
            )
            samples.append(block[tuple(at)])
            has_gaps = has_gaps or bool(np.isnan(block.max()))
            grey = grey and bool((block[..., 1:3] == block[..., :1]).all())
        item = dataclasses.replace(item, marks=marked(marks, item.dates))
        present = [not cut or found != BLANK for found in marks]
        edges = np.flatnonzero(np.diff([False, *present, False])).reshape(-1, 2).tolist()
        kept += [item.span(start, end - start) for start, end in edges]
    require(any(own.low <= own.high for own in by_file.values()), f"{label} holds nothing but NaN")
    if empty := sum(item.length for item in items) - sum(item.length for item in kept):
        log.info("%d frames of %s are all NaN, and each ends a recording.", empty, label)
    extremes = np.stack(
        [f.reduce(e) for f, e in zip((np.fmin, np.fmax), np.swapaxes(ends, 0, 1), strict=True)]
    )
    return Scan(kept, by_file, extremes, np.concatenate(samples).astype(float), grey, has_gaps)


def _hash(frame: np.ndarray) -> int:
    """Of 48 bits. A picture has the same in bytes as in floats from 0 to 1."""
    values = frame / np.float32(255) if frame.dtype == np.uint8 else frame
    return int.from_bytes(hashlib.sha256(np.asarray(values, np.float32).tobytes()).digest()[:6])
