"""Works out what an array's axes mean, or offers the readings for a flag to choose from."""

import math
from typing import Any

import numpy as np

from bbjax.datasets.io.stored import MIN_FRAME_SIDE, is_flat_frame
from bbjax.datasets.trajectories import videos_in
from bbjax.errors import UserError, require

MAX_CHANNELS = 64
_COLOURS = 4
# Neighbours in time must differ this much less than neighbouring videos for us to be sure.
_CLEARLY_SMOOTHER = 0.75
_ALIKE = 0.5  # A correlation that frames of one video have, and those of different videos lack.
_MUCH_ALIKE = 0.75
_TALL = 16  # A first axis that is shorter is not taken for a frame's height.
_EVERY = {
    3: ("THW", "HWT"),
    4: ("NTHW", "TNHW", "TCHW", "CTHW", "THWC", "HWTN", "HWCT"),
    5: ("NTHWC", "TNHWC", "NTCHW", "TNCHW", "NCTHW", "HWCTN"),
}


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


def infer_layout(array: Any, flag: str, matlab: bool = False) -> str:
    """The one layout that the array's shape and content allow. MATLAB's custom is time last."""
    shape = array.shape
    if len(shape) == 2:
        options = ["TF"] if is_flat_frame(shape[1]) and shape[0] != shape[1] else []
    elif len(shape) == 3 and is_flat_frame(shape[2]) and shape[2] > 4 * shape[1]:
        options = _orders(array, "NTF")
    elif len(shape) == 3:
        options = _of_three_axes(array, matlab)
    else:
        options = _of_more_axes(array)
    require(options, f"the shape {shape} is not a video's; if it is one, give {flag}layout")
    if len(options) > 1:
        choices = " or ".join(f"{flag}layout={option}" for option in options)
        raise UserError(f"the axes of {shape} are ambiguous: give {choices}")
    return options[0]


def _fitting(shape: tuple[int, ...], channels: int) -> list[str]:
    """The layouts that the sizes allow, with at most so many channels."""
    sizes = {name: dict(zip(name, shape, strict=True)) for name in _EVERY.get(len(shape), ())}
    return [
        name
        for name, size in sizes.items()
        if min(size["H"], size["W"]) >= (_TALL if name[0] == "H" else MIN_FRAME_SIDE)
        and size.get("C", 1) <= (_COLOURS if name[0] == "H" else channels)
    ]


def _of_three_axes(array: Any, matlab: bool) -> list[str]:
    """A frame's two axes are about as rough as each other, and time is rougher or smoother."""
    (first, middle, last), options = array.shape, _fitting(array.shape, 1)
    if first == middle != last and middle >= MIN_FRAME_SIDE:
        return ["THW", "HWT"]
    if len(options) < 2 or middle == last:
        return options[:1]
    block = np.nan_to_num(array[:64, :256, :256].astype(np.float32))
    rough = np.log([np.square(np.diff(block, axis=axis)).mean() + 1e-12 for axis in range(3)])
    front, back = np.abs(np.diff(rough))
    squarer = abs(math.log(first / middle)) < abs(math.log(middle / last))
    time_last = front < 2 * back if matlab else squarer and front < 0.2 and back > 0.7
    return options if time_last else ["THW"]


def _of_more_axes(array: Any) -> list[str]:
    shape, every = array.shape, _fitting(array.shape, MAX_CHANNELS)
    usual = [name for name in _fitting(shape, _COLOURS) if name[0] == "N" or "N" not in name]
    if len(shape) == 4 and shape[1] in (1, 3) and "TCHW" in usual:
        # If just one of the first two axes joins frames that are alike, the other may part videos.
        alike = tuple(value > _ALIKE for value in _likeness(array, "NTHW"))
        doubts = {(False, True): ["NTHW"], (True, False): ["TNHW"]} if shape[1] == 3 else {}
        return ["TCHW", *doubts.get(alike, [])]  # type: ignore[arg-type]
    usual = [name for name in usual if name != "CTHW"]
    if not usual:  # Many channels, where their axis is anyone's guess.
        return every if len(every) > 1 else []
    if len(usual) > 1:
        return usual + [name for name in every if name[:2] in ("TN", "CT") and name not in usual]
    (layout,) = usual
    if not layout.startswith("NT") or shape[0] == 1:
        return usual
    options = _orders(array, layout)
    look, move = (min(_likeness(array, layout, of_changes)) for of_changes in (False, True))
    if (look > _MUCH_ALIKE and move > _ALIKE) or len(options) > 1:
        # Neither first axis clearly parts videos: one may be channels, or the two a frame's.
        few = {"CTHW": shape[0] <= _COLOURS, "TCHW": "TNHW" in options or shape[1] < _TALL}
        framed = [name for name in every if name[:2] in ("HW", "TH") and min(shape[:2]) >= _TALL]
        options += [name for name, plausible in few.items() if plausible and name in every] + framed
    return options


def _sample(array: Any, layout: str) -> np.ndarray:
    """The first few places on the first two axes, each as sums over an 8 x 8 grid.

    There a small motion is a small change.
    """
    spans = [video.span(0, min(video.length, 8)) for video in videos_in(array, layout)[:8]]
    frames = np.nan_to_num(np.array([span.raw() for span in spans]))
    for axis in (2, 3):
        starts = np.arange(0, frames.shape[axis], max(1, frames.shape[axis] // 8))
        frames = np.add.reduceat(frames, starts, axis, dtype=np.float64)
    return frames.reshape(*frames.shape[:2], -1)


def _likeness(array: Any, layout: str, of_changes: bool = False) -> list[float]:
    """The correlation of neighbours on each of the first two axes.

    With `of_changes` it is that of their changes along the other one, which a background that they
    share does not raise.
    """
    sample, found = _sample(array, layout), []
    for pairs in (sample, sample.swapaxes(0, 1)):
        pairs = np.diff(pairs, axis=1) if of_changes else pairs
        pairs = pairs - pairs.mean(-1, keepdims=True)
        scale = np.sum(np.linalg.norm(pairs[1:], axis=-1) * np.linalg.norm(pairs[:-1], axis=-1))
        found.append(float(np.sum(pairs[1:] * pairs[:-1]) / scale) if scale else 0.0)
    return found


def _orders(array: Any, layout: str) -> list[str]:
    """Tells `[N, T, ...]` from `[T, N, ...]`: frames follow each other smoothly, videos do not."""
    if 1 in array.shape[:2]:
        return [layout]
    swapped, sample = "TN" + layout[2:], _sample(array, layout)
    across_first, across_second = (np.square(np.diff(sample, axis=a)).mean() for a in (0, 1))
    if across_first < _CLEARLY_SMOOTHER * across_second:
        return [swapped]
    # With no sign against it, five axes are taken to be in bbjax's own order.
    clear = across_second <= _CLEARLY_SMOOTHER * across_first or layout == "NTHWC"
    return [layout] if clear else [layout, swapped]
