"""Puts parts in the order of their times, as recordings with one even step."""

import collections
import dataclasses
import itertools
import logging
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xarray as xr

from bbjax.datasets.fields import times
from bbjax.datasets.io.numbering import unbroken
from bbjax.datasets.io.stored import Request
from bbjax.errors import require

log = logging.getLogger(__name__)

T = TypeVar("T")

_UNEVEN = 1.4  # Months differ by a tenth, and a missed frame doubles a step.
_MOST_MISSED = 3  # Scans in a row, for a model that can do without them.
_SAME = 1e-4  # Of a frame's range. Packing in 16 bits changes it by less.


class Frame(NamedTuple):
    """A place in a part, or None for a scan that was missed.

    Attributes:
        stamps: Its time, and its period's two ends if it has one; None if it has no time.
        number: Its time as a number.
    """

    part: xr.Dataset
    place: int | None
    stamps: np.ndarray | None
    number: float = 0.0

    def values(self) -> np.ndarray:
        return self.part[next(iter(self.part.data_vars))].variable[self.place].to_numpy()


@dataclasses.dataclass(frozen=True)
class Recording:
    """Frames in order, with the step from each to the next as `times.step_of` gives it."""

    frames: list[Frame]
    step: tuple[float, str] = (0.0, "")


def recordings(parts: list[xr.Dataset], request: Request) -> list[Recording]:
    """Each unbroken run of frames. For a forecast's context, only the latest of each series."""
    kinds = {
        times.kind_of(part["time"]) if "time" in part.coords else "none": part for part in parts
    }
    require(
        len(kinds) == 1,
        "these files' times cannot be compared: "
        + "; ".join(f"{part.attrs['file']} has {kind}" for kind, part in kinds.items()),
    )
    files = {file: n for n, file in enumerate(dict.fromkeys(p.attrs["file"] for p in parts))}
    found = []
    for own in _grouped(parts, _trajectory if not request.forecasts else _forecast):
        for series in _series(own, bool(request.last)):
            runs = [_whole(series)] if request.forecasts else _runs(series, request.takes_gaps)
            found += runs[-1:] if request.last else runs

    def order(recording: Recording) -> tuple[float, int]:
        first = recording.frames[0]
        return first.number * ("dates" in next(iter(kinds))), files[first.part.attrs["file"]]

    return sorted(found, key=order)


def _trajectory(part: xr.Dataset) -> Hashable:
    return id(part) if part.attrs["is_whole"] else (part.attrs["member"], part.attrs["sample"])


def _forecast(part: xr.Dataset) -> Hashable:
    """Files that name no start are a forecast each, unless they have but one frame."""
    alone = part.attrs["reference_time"] is None and part.sizes["time"] > 1
    return _trajectory(part), part.attrs["file"] if alone else part.attrs["reference_time"]


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _frames_of(part: xr.Dataset) -> list[Frame]:
    if "time" not in part.coords:
        return [Frame(part, place, None) for place in range(part.sizes["time"])]
    stamps = np.column_stack([part[name] for name in ("time", "time_bnds") if name in part.coords])
    numbers = times.as_numbers(stamps[:, 0])
    require(np.isfinite(numbers).all(), f"{part.attrs['file']} has a frame whose time is missing")
    return [Frame(part, n, *when) for n, when in enumerate(zip(stamps, numbers, strict=True))]


def _series(parts: list[xr.Dataset], latest: bool = False) -> Iterator[list[Frame]]:
    """All frames as one series if they make one; or else each folder's, or else each file's."""
    folders = _grouped(parts, lambda part: part.attrs["file"].parent)
    singles = all(part.sizes["time"] == 1 for part in parts)
    if "time" not in parts[0].coords:
        for own in folders if singles else [[part] for part in parts]:
            by_file = {part.attrs["file"]: part for part in own}
            for runs in unbroken(list(by_file)):
                for run in runs[-1:] if latest else runs:
                    yield [frame for file in run for frame in _frames_of(by_file[file])]
        return
    clips = [_sorted(own) for own in (folders if singles else [[part] for part in parts])]
    if whole := _joined(clips):
        yield whole
    elif len(folders) > 1:
        yield from itertools.chain(*map(_series, folders))
    else:
        _require_apart(clips)
        yield from clips


def _sorted(parts: list[xr.Dataset]) -> list[Frame]:
    frames = sorted(itertools.chain(*map(_frames_of, parts)), key=lambda frame: frame.number)
    kept = frames[:1]
    for frame in frames[1:]:
        if frame.number != kept[-1].number:
            kept.append(frame)
            continue
        where = " and ".join({str(f.part.attrs["file"]): 0 for f in (kept[-1], frame)})
        require(
            _agree(kept[-1], frame),
            f"the time {frame.stamps[0]} is there twice, with different values, in {where}",  # type: ignore[index]
        )
    return kept


def _agree(first: Frame, second: Frame) -> bool:
    a, b = first.values(), second.values()
    spread = np.nan_to_num(np.fmax.reduce(a, None) - np.fmin.reduce(a, None))
    return a.shape == b.shape and np.allclose(a, b, 0, _SAME * spread, equal_nan=True)


def _joined(clips: list[list[Frame]]) -> list[Frame] | None:
    """None if clips that overlap in time disagree there."""
    first, *others = sorted(clips, key=lambda clip: clip[0].number)
    whole = {frame.number: frame for frame in first}
    for clip in others:
        shared = [frame for frame in clip if frame.number in whole]
        # A restart repeats a frame, though not always to the last digit.
        restarts = len(clip) > 1 and clip[0].number == max(whole) > min(whole)
        ends = () if restarts else shared[-1:] + shared[:1]
        if not all(_agree(whole[frame.number], frame) for frame in ends):
            return None
        if not shared and min(whole) < clip[0].number < max(whole) and len(clip) > 1:
            earlier = np.array(sorted(whole))
            if len({*np.searchsorted(earlier, [frame.number for frame in clip])}) > 1:
                return None  # Interleaved, as two runs with their own steps are.
        whole |= {frame.number: frame for frame in clip if frame.number not in whole}
    return [whole[number] for number in sorted(whole)]


def _require_apart(clips: list[list[Frame]]) -> None:
    """Runs of a simulation share all their dates, and forecasts name their starts. Others clash."""
    observed = [clip for clip in clips if clip[0].part.attrs["reference_time"] is None]
    if observed and times.are_dates(np.array(observed[0][0].stamps)):
        for one, other in itertools.pairwise(sorted(observed, key=lambda clip: clip[0].number)):
            require(
                not one[0].number < other[0].number < one[-1].number or _joined([one, other]),
                f"{one[0].part.attrs['file']} and {other[0].part.attrs['file']} overlap in time, "
                "but differ there: keep one of each time, or give each record a folder of its own",
            )


def _whole(frames: list[Frame]) -> Recording:
    if frames[0].stamps is None or len(frames) < 2:
        return Recording(frames)
    stamps = np.array([frame.stamps[0] for frame in frames])  # type: ignore[index]
    return Recording(frames, times.step_of(stamps, frames[0].part["time"].attrs["units"]))


def _runs(frames: list[Frame], takes_gaps: bool) -> list[Recording]:
    """The stretches that keep to the usual step."""
    if frames[0].stamps is None or len(frames) < 2:
        return [Recording(frames)]
    step = times.usual_step(np.array([frame.number for frame in frames]))
    runs = [frames[:1]]
    for before, frame in itertools.pairwise(frames):
        steps = (frame.number - before.number) / step
        if takes_gaps and 1 < round(steps) <= _MOST_MISSED + 1 and abs(steps - round(steps)) < 0.2:
            runs[-1] += [_between(before, frame, n / round(steps)) for n in range(1, round(steps))]
        elif not 1 / _UNEVEN <= steps <= _UNEVEN:
            runs.append([])
        runs[-1].append(frame)
    if len(runs) > 1:
        end: Any = runs[0][-1].stamps
        log.info("%d gaps in time each end a recording, the first at %s.", len(runs) - 1, end[0])
    usual = _whole(max(runs, key=len)).step
    return [Recording(run, usual) for run in runs]


def _between(before: Frame, after: Frame, share: float) -> Frame:
    assert before.stamps is not None and after.stamps is not None
    stamps = before.stamps + (after.stamps[0] - before.stamps[0]) * share
    return Frame(before.part, None, stamps, before.number + share * (after.number - before.number))
