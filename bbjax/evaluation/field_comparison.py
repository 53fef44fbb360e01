"""Scores one file of forecast fields against the observed ones, in their own units."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from bbjax.datasets.trajectories import Trajectories, Video, frame_size
from bbjax.datasets.units import are_alike
from bbjax.errors import require
from bbjax.evaluation.scoring import Scorer
from bbjax.metrics.base import joined
from bbjax.metrics.field_set import FieldMetrics

log = logging.getLogger(__name__)


def compare_fields(
    predicted: Trajectories, truth: Trajectories, thresholds: str, neighbourhood: int
) -> dict[str, Any]:
    """Files with times are matched by them. An observed pixel with no forecast is counted apart."""
    _require_comparable(predicted, truth)
    scorer = Scorer(
        FieldMetrics([(*label, 0) for label in truth.labels], thresholds, neighbourhood)
    )
    scores, unforecast = [], 0
    for video, true in zip(predicted.items, _counterparts(predicted, truth), strict=True):
        ours, theirs = (np.asarray(values[None], np.float32) for values in (video.raw(), true))
        unforecast += int((np.isnan(ours) & ~np.isnan(theirs)).sum())
        scores.append(scorer.score(ours, np.where(np.isnan(ours), np.nan, theirs), {}))
    if unforecast:
        log.warning("%d observed values have no forecast, and are left out.", unforecast)
    summary = scorer.summarise(joined(scores), free_run=True) | scorer.metrics.description
    shape = (len(predicted), int(predicted.lengths[0]), *predicted.frame_shape)
    return summary | {"observed_but_not_forecast": unforecast, "shape": shape}


def _require_comparable(predicted: Trajectories, truth: Trajectories) -> None:
    shapes = predicted.frame_shape, truth.frame_shape
    require(
        shapes[0] == shapes[1], "the prediction's frames are {}, the truth's {}".format(*shapes)
    )
    (names, units), (true_names, true_units) = (
        zip(*v.labels, strict=True) for v in (predicted, truth)
    )
    require(
        all(map(are_alike, units, true_units)),
        f"the prediction is in {', '.join(units)} but the truth in {', '.join(true_units)}",
    )
    require(
        names == true_names or sorted(names) != sorted(true_names),
        f"the prediction has {', '.join(names)} but the truth {', '.join(true_names)}",
    )
    ours, theirs = predicted.items[0].grid, truth.items[0].grid
    require(
        not (ours and theirs) or ours.matches(theirs), "the prediction's y or x is not the truth's"
    )
    require(np.ptp(predicted.lengths) == 0, "videos to score must be of one length")


def _counterparts(predicted: Trajectories, truth: Trajectories) -> Iterator[np.ndarray]:
    if all(_dates(video) for videos in (predicted, truth) for video in videos.items):
        # Each member of an ensemble has the same times; in the truth, they would be other videos.
        rivals = len(truth) == len(predicted) and _dates(truth.items[0]) == _dates(truth.items[-1])
        pools = (
            [[video] for video in truth.items] if rivals else [list(truth.items)] * len(predicted)
        )
        return map(_at_the_times_of, predicted.items, pools)
    shapes = [(len(videos), *np.unique(videos.lengths).tolist()) for videos in (predicted, truth)]
    require(
        shapes[0] == shapes[1], "the prediction is {} but the truth {}, as N, T".format(*shapes)
    )
    return (video.raw() for video in truth.items)


def _dates(video: Video) -> list[Any]:
    times = video.grid and video.grid.times
    return list(times) if times is not None and times.dtype.kind in "MO" else []


def _at_the_times_of(video: Video, truths: list[Video]) -> np.ndarray:
    """A time that the truth lacks is missing. Stamps may be off by a tenth of a step."""
    known = [(date, true, n) for true in truths for n, date in enumerate(_dates(true))]
    dates, wanted = np.array([date for date, *_ in known]), _dates(video)
    steps = [grid.step for grid in (truths[0].grid, video.grid) if grid.step is not None]
    frames = np.full((video.length, *frame_size(video)), np.nan, np.float32)
    for frame, time in zip(frames, wanted, strict=True):
        date, true, number = known[np.abs(dates - time).argmin()]
        if date == time or (steps and abs(date - time) <= min(steps) / 10):
            frame[:] = true.span(number, 1).raw()[0]
    absent = int(np.isnan(frames).all((1, 2, 3)).sum())
    require(
        absent < len(frames), f"the truth has none of the times from {wanted[0]} to {wanted[-1]}"
    )
    if absent:
        log.warning("The truth lacks %d of the forecast's %d times.", absent, len(frames))
    return frames
