"""Reads a prediction and its truth, which may be stored on different scales."""

from pathlib import Path

from bbjax.datasets.io import netcdf
from bbjax.datasets.io.ranges import Range, parse_range, usual_range
from bbjax.datasets.io.reader import Opened, open_videos
from bbjax.datasets.io.stored import Request
from bbjax.datasets.trajectories import Trajectories
from bbjax.errors import require

_FLAGS = ("--input-", "--truth-")


def open_pair(
    predicted: str | Path, truth: str | Path, layout: str, key: str
) -> tuple[Opened, Opened]:
    if netcdf.is_field(Path(predicted)):  # The truth may hold more variables than were forecast.
        ours = open_videos(predicted, layout, Request(key))
        return ours, open_videos(
            truth, layout, Request(key, variables=ours.items[0].grid.variables)
        )
    true = open_videos(truth, layout, Request(key))
    # A blurred or blank prediction may say too little about its own axes and colours.
    return open_videos(predicted, layout, Request(key), like=true.items[0]), true


def as_pictures(
    pair: tuple[Opened, Opened], shared: str, own: tuple[str, str]
) -> tuple[Trajectories, Trajectories]:
    """`shared` is the range of both, and `own` each one's."""
    require(pair[1].has_gaps or not pair[0].has_gaps, f"{pair[0].label} holds values that are NaN")
    limits = [
        parse_range(given, flag) if given else _range_of(one, other, shared, flag)
        for one, other, given, flag in zip(pair, pair[::-1], own, _FLAGS, strict=True)
    ]
    colour = not all(one.grey or one.items[0].span(0, 1).raw().shape[-1] == 1 for one in pair)
    ours, theirs = map(Opened.scaled, pair, limits, _FLAGS, (colour, colour))
    return ours, theirs


def _range_of(one: Opened, other: Opened, shared: str, flag: str) -> Range:
    """`--range` is for a file that it suits. One that is plainly on its own scale keeps that."""
    values, overshoot = one.values, flag == _FLAGS[0]
    if not shared:
        return one.inferred_range(flag, overshoot)
    limits, usual = parse_range(shared, "--"), usual_range(values, overshoot)
    suits, other_suits = (o.values.lie_in(limits, overshoot=True) for o in (one, other))
    is_picture = values.kind in ("uint8", "bool") and other.values.kind != values.kind
    if usual and other_suits and (is_picture or not suits):
        return usual
    in_unit = [o.values.kind == "floats" and o.values.lie_in((0, 1), True) for o in (one, other)]
    require(
        in_unit != [True, False] or limits == (0, 1) or not (values.high or limits[0]),
        f"{one.label} may be in [0, 1] or on the scale of --range: give {flag}range",
    )
    return limits
