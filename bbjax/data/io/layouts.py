"""Works out what an array's axes and values mean, or says which flag has to."""

import itertools
import math
from typing import Any

import numpy as np

from bbjax.data.io.formats import MIN_FRAME_SIDE, is_flat_frame
from bbjax.data.videos import videos_in
from bbjax.errors import UserError, require

_CHANNEL_COUNTS = (1, 2, 3, 4)
# Neighbours in time must differ this much less than neighbouring videos for us to be sure.
_CLEARLY_SMOOTHER = 0.75
_ROUNDING = 1e-3


def checked_layout(layout: str, shape: tuple[int, ...], flag: str) -> str:
    """A user's layout, if it can describe `shape`."""
    layout = layout.upper()
    frame_axes = sorted(layout.replace("N", "", 1).replace("C", "", 1))
    require(
        frame_axes in (["H", "T", "W"], ["F", "T"]),
        f"{flag}layout needs T, and H and W (or F, flat square frames), and may have N and C, "
        f"as in TNHW; not {layout!r}",
    )
    require(len(layout) == len(shape), f"{flag}layout={layout} does not fit the shape {shape}")
    flat = shape[layout.index("F")] if "F" in layout else 1
    require(math.isqrt(flat) ** 2 == flat, f"{flat} values are not a flattened square frame")
    return layout


def infer_layout(array: Any, flag: str) -> str:
    """The one layout that the array's shape and content allow."""
    options = _layouts_for(array.shape)
    require(options, f"the shape {array.shape} is not a video's; if it is one, give {flag}layout")
    if len(options) == 1 and options[0].startswith("NT") and array.shape[0] > 1:
        options = _orders_for(array, options[0])
    if len(options) > 1:
        choices = " or ".join(f"{flag}layout={option}" for option in options)
        raise UserError(f"the axes of {array.shape} are ambiguous: give {choices}")
    return options[0]


def _layouts_for(shape: tuple[int, ...]) -> list[str]:
    if len(shape) == 2:
        return ["TF"] if is_flat_frame(shape[1]) and shape[0] != shape[1] else []
    if len(shape) == 3:
        if is_flat_frame(shape[2]) and shape[2] > 4 * shape[1]:
            return ["NTF"]
        # MATLAB keeps time last, which shows as two equal sides first.
        time_last = ["HWT"] if shape[0] == shape[1] != shape[2] else []
        return ["THW", *time_last] if min(shape[1:]) >= MIN_FRAME_SIDE else []
    layouts = {4: ["THWC", "TCHW"], 5: ["NTHWC", "NTCHW", "NCTHW"]}.get(len(shape), [])
    fitting = [
        layout
        for layout in layouts
        if shape[layout.index("C")] in _CHANNEL_COUNTS
        and min(shape[layout.index("H")], shape[layout.index("W")]) >= MIN_FRAME_SIDE
    ]
    if len(shape) == 4 and min(shape[2:]) >= MIN_FRAME_SIDE and shape[1] not in (1, 3):
        return ["NTHW", *fitting]
    return fitting


def _orders_for(array: Any, layout: str) -> list[str]:
    """Tells `[N, T, ...]` from `[T, N, ...]`: frames follow each other smoothly, videos do not."""
    swapped = "TN" + layout[2:]
    if array.shape[1] == 1:
        return [layout]
    spans = [video.span(0, min(video.length, 8)) for video in videos_in(array, layout)[:8]]
    sample = np.nan_to_num(np.array([_coarse(span.raw()) for span in spans]))
    across_first, across_second = (np.square(np.diff(sample, axis=a)).mean() for a in (0, 1))
    if across_first < _CLEARLY_SMOOTHER * across_second:
        return [swapped]
    # With no sign against it, five axes are taken to be in bbjax's own order.
    clear = across_second <= _CLEARLY_SMOOTHER * across_first or layout == "NTHWC"
    return [layout] if clear else [layout, swapped]


def _coarse(frames: np.ndarray) -> np.ndarray:
    """Sums over an 8 x 8 grid, in which a small motion is a small change."""
    for axis in (1, 2):
        starts = np.arange(0, frames.shape[axis], max(1, frames.shape[axis] // 8))
        frames = np.add.reduceat(frames, starts, axis, dtype=np.float64)
    return frames


def parse_range(text: str, flag: str) -> tuple[float, float]:
    """Reads "black,white"."""
    try:
        black, white = map(float, text.strip("()[]").split(","))
        require(black < white and math.isfinite(white - black), "not a range")
    except ValueError:
        raise UserError(f"{flag}range takes black,white such as 0,255; not {text!r}") from None
    return black, white


def infer_range(dtype: np.dtype[Any], low: float, high: float, flag: str) -> tuple[float, float]:
    """The values of black and white, from the type and the extremes of the stored values."""
    unit, byte, signed, word = (0, 1), (0, 255), (-1, 1), (0, 65535)
    if dtype.kind == "b" or low == high == 0:
        return unit
    # Each range comes with the evidence for it that no narrower range would give.
    if dtype.kind == "f":
        evidence = {unit: True, signed: low < -0.5, byte: high > 2}
    elif (dtype.kind, dtype.itemsize) == ("u", 2):
        evidence = {word: high > 255}
    else:
        evidence = {byte: high > 1}
    for black, white in itertools.compress(evidence, evidence.values()):
        if black - _ROUNDING <= low and high <= white + _ROUNDING:
            return black, white
    raise UserError(
        f"{dtype} values from {low:g} to {high:g} leave black and white unclear: "
        f"give them, as in {flag}range=0,1"
    )
