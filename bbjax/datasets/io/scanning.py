"""Goes through all of a user's values once, a block at a time."""

import logging
import math
from typing import NamedTuple

import numpy as np

from bbjax.datasets.io.ranges import Values
from bbjax.datasets.trajectories import Video, blocks, frame_size
from bbjax.errors import require

log = logging.getLogger(__name__)


class Scan(NamedTuple):
    """The fields of `Opened` that follow its label."""

    items: list[Video]
    by_file: dict[str, Values]
    grey: bool
    lowest_fourth: float
    has_gaps: bool


def scanned(label: str, items: list[Video], cut: bool) -> Scan:
    """With `cut`, a frame that is missing as a whole is a gap in time, and ends its video."""
    size, by_file, kept = frame_size(items[0]), dict[str, Values](), list[Video]()
    lowest_fourth, grey, has_gaps = math.inf, size[2] in (3, 4), False
    for video in items:
        dtype, low, high = by_file.get(video.name, (video.array.dtype, math.inf, -math.inf))
        present = list[bool]()
        for block in blocks(video, math.prod(size)):
            least, most = (end.reduce(block, (1, 2, 3)) for end in (np.fmin, np.fmax))
            present += (~(np.isnan(least) & cut)).tolist()
            low, high = float(np.fmin.reduce([low, *least])), float(np.fmax.reduce([high, *most]))
            require(low > -math.inf and high < math.inf, f"{label} holds values that are infinite")
            has_gaps = has_gaps or bool(np.isnan(block.max()))
            grey = grey and bool((block[..., 1:3] == block[..., :1]).all())
            if size[2] == 4:
                lowest_fourth = min(lowest_fourth, float(block[..., 3].min()))
        by_file[video.name] = Values(dtype, low, high)
        edges = np.flatnonzero(np.diff([False, *present, False])).reshape(-1, 2).tolist()
        kept += [video.span(start, end - start) for start, end in edges]
    require(any(own.low <= own.high for own in by_file.values()), f"{label} holds nothing but NaN")
    if empty := sum(video.length for video in items) - sum(video.length for video in kept):
        log.warning("%d frames of %s are all NaN, and each ends a video.", empty, label)
    return Scan(kept, by_file, grey, lowest_fourth, has_gaps)
