"""Pairs forecasts with what was then observed: by their times, if both have any."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bbjax.datasets.adapting import conversion
from bbjax.datasets.scaling import Channel
from bbjax.datasets.trajectories import Trajectories, Trajectory
from bbjax.errors import require


class Pair(NamedTuple):
    """One forecast `[members, leads, H, W, C]`, and its truth `[leads, H, W, C]`.

    Both are in the truth's units. The truth is NaN at a lead that either lacks.
    """

    members: np.ndarray
    truth: np.ndarray


@dataclasses.dataclass
class Matched:
    """Forecasts in the order of their starts. Each is read only as it is iterated over.

    Attributes:
        channels: The truth's.
        members: How many each forecast has.
        leads: Those of all forecasts: in minutes if `lead_unit` says so, or else in frames.
        overlap: How many forecasts in a row are valid at some of the same times; 1 if none are.
        absent_frames: Forecast frames whose time the truth lacks, among those iterated over.
    """

    channels: Sequence[Channel]
    members: int
    leads: list[float]
    lead_unit: str
    overlap: int
    _conversion: np.ndarray
    _forecasts: list[tuple[list[Trajectory], list[int], list[list[Trajectory]]]]
    absent_frames: int = 0

    def __len__(self) -> int:
        return len(self._forecasts)

    def __iter__(self) -> Iterator[Pair]:
        factor, offset = self._conversion
        for members, places, observed in self._forecasts:
            shape = len(self.leads), *members[0].frame_shape
            ours, truth = np.zeros((len(members), *shape), "f4"), np.full(shape, np.nan, "f4")
            for member, item in zip(ours, members, strict=True):
                member[places] = item.raw_once() * factor + offset
            for place, frames in zip(places, observed, strict=True):
                if frames:
                    truth[place] = np.mean([frame.raw()[0] for frame in frames], 0)
            yield Pair(ours, truth)


def matched(predicted: Trajectories, truth: Trajectories) -> Matched:
    """The truth's pixels have to be in the prediction's order already."""
    factors = _conversions(predicted, truth)
    forecasts, timed = _ensembles(predicted.items), _are_timed(predicted, truth)
    stamps = [_times(item) for item in truth.items] if timed else []
    # Trajectories that share their times are different ones, and pair up in their order.
    pooled = timed and len(np.unique(np.concatenate(stamps))) == truth.lengths.sum()
    if not pooled and len(forecasts) != len(truth):
        forecasts = [[item] for item in predicted.items]
        require(
            len(forecasts) == len(truth),
            f"the prediction has {len(predicted)} trajectories, but the truth {len(truth)}",
        )
    require(len({*map(len, forecasts)}) == 1, "the forecasts must all have as many members")
    leads = [_leads(members[0]) for members in forecasts]
    dated = all(own is not None for own in leads)
    leads = [
        own if dated else np.arange(m[0].length) + 1.0
        for own, m in zip(leads, forecasts, strict=True)
    ]
    every: np.ndarray = np.unique(np.concatenate(leads))
    found, finder = [], _Finder(predicted, truth.items, truth.channels) if pooled else None
    for number, (members, own) in enumerate(zip(forecasts, leads, strict=True)):
        if timed:
            observed = (finder or _Finder(predicted, [truth.items[number]], truth.channels)).at(
                members[0]
            )
        else:
            true = truth.items[number]
            lengths = members[0].length, true.length
            require(
                lengths[0] == lengths[1],
                "the prediction has {} frames, the truth {}".format(*lengths),
            )
            observed = [[true.span(at, 1)] for at in range(true.length)]
        found.append((members, np.searchsorted(every, own).tolist(), observed))  # type: ignore[arg-type]
    if timed:
        first, last = (
            m[0].data["time"].values[at] for m, at in ((forecasts[0], 0), (forecasts[-1], -1))
        )
        require(
            any(any(f[2]) for f in found), f"the truth has none of the times from {first} to {last}"
        )
    overlap = _overlap([_times(members[0]) for members in forecasts]) if pooled else 1
    absent = sum(not frames for *_, observed in found for frames in observed)
    found = [forecast for forecast in found if any(forecast[2])]
    unit = "minutes" if dated else "frames"
    return Matched(
        truth.channels, len(forecasts[0]), every.tolist(), unit, overlap, factors, found, absent
    )


def _conversions(predicted: Trajectories, truth: Trajectories) -> np.ndarray:
    """`[2, C]`: the factors and the offsets that bring the prediction into the truth's units."""
    shapes = predicted.frame_shape, truth.frame_shape
    require(
        shapes[0] == shapes[1], "the prediction's frames are {}, the truth's {}".format(*shapes)
    )
    ours, theirs = ([channel.name for channel in one.channels] for one in (predicted, truth))
    require(
        ours == theirs or sorted(ours) != sorted(theirs),
        f"the prediction has {', '.join(ours)} but the truth {', '.join(theirs)}",
    )
    data = [one.items[0].data for one in (predicted, truth)]
    if data[0] is not None and data[1] is not None:
        from bbjax.datasets.fields.geometry import are_one_grid, places_of

        require(are_one_grid(*map(places_of, data)), "the prediction's y or x is not the truth's")
    found = []
    for a, b in zip(predicted.channels, truth.channels, strict=True):
        found.append(conversion(a, b))
        require(found[-1], f"the prediction is in {a.unit} but the truth in {b.unit}")
    return np.array(found, np.float32).T


def _ensembles(items: Sequence[Trajectory]) -> list[list[Trajectory]]:
    """Members share their start, their times and their sample."""
    groups = collections.defaultdict(list)
    for item in items:
        attrs, dates = ({}, None) if item.data is None else (item.data.attrs, item.dates)
        start, when = attrs.get("reference_time"), None if dates is None else dates.tobytes()
        together = attrs.get("member") or start is not None
        file = attrs.get("file") if when is None else None
        groups[(start, when, attrs["sample"], file) if together else id(item)].append(item)
    return list(groups.values())


def _are_timed(predicted: Trajectories, truth: Trajectories) -> bool:
    data = [one.items[0].data for one in (predicted, truth)]
    if any(one is None or "time" not in one.coords for one in data):
        return False
    from bbjax.datasets.fields.times import kind_of

    kinds = [kind_of(one["time"]) for one in data]
    require(
        kinds[0] == kinds[1], "the prediction's times are {}, but the truth's {}".format(*kinds)
    )
    return True


def _times(item: Any) -> np.ndarray:
    return np.asarray(item.data["time"].values if item.dates is None else item.dates, float)


def _leads(item: Trajectory) -> np.ndarray | None:
    """In minutes, unless the forecast names no start or goes by months, whose lengths differ."""
    if item.dates is None or (start := item.data.attrs["reference_time"]) is None:
        return None
    from bbjax.datasets.fields.times import as_numbers

    minutes = np.round((item.dates - as_numbers(np.array([start]))) / 60, 3)
    return minutes if np.diff(minutes, prepend=0).max() < 28 * 1440 else None


def _overlap(valid: list[np.ndarray]) -> int:
    firsts, lasts = (np.sort([own[end] for own in valid]) for end in (0, -1))
    return int((np.searchsorted(firsts, lasts, "right") - np.arange(len(valid))).max())


class _Finder:
    """Finds the true frames at a forecast's times. Stamps may be off by a tenth of a step."""

    def __init__(
        self, predicted: Trajectories, truths: Sequence[Trajectory], channels: Sequence[Channel]
    ) -> None:
        self._frames = [(item, at) for item in truths for at in range(item.length)]
        self._times = np.concatenate([_times(item) for item in truths])
        steps = np.diff(np.unique(self._times))
        self._slack = steps.min() / 10 if len(steps) else 0
        # A depth over a longer period is compared with all the true ones that fill that period.
        ours, theirs = (c[0].hours * bool(c[0].rain_rate) for c in (predicted.channels, channels))
        count = ours / theirs if ours and theirs else 1
        require(
            round(count) >= 1 and abs(count - round(count)) < 0.05,
            f"the forecast's depths fall in {60 * ours:g} minutes, the truth's in {60 * theirs:g}",
        )
        self._back = 3600 * theirs * np.arange(round(count))

    def at(self, forecast: Trajectory) -> list[list[Trajectory]]:
        found = []
        for wanted in _times(forecast)[:, None] - self._back:
            nearest = np.abs(self._times - wanted[:, None]).argmin(1)
            there = (np.abs(self._times[nearest] - wanted) <= self._slack).all()
            found.append(
                [item.span(at, 1) for item, at in (self._frames[n] for n in nearest) if there]
            )
        return found
