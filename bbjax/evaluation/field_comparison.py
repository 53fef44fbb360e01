"""Scores one file of forecast fields against the observed ones, in their own units."""

import logging
from typing import Any

import numpy as np

from bbjax.data.field_measures import FieldMeasures
from bbjax.data.measures import joined
from bbjax.data.videos import Video, Videos
from bbjax.errors import UserError, require

log = logging.getLogger(__name__)


def compare_fields(
    predicted: Videos, truth: Videos, thresholds: str, neighbourhood: int
) -> dict[str, Any]:
    """Files with times are matched by them. An observed pixel with no forecast is counted apart."""
    require(
        predicted.frame_shape == truth.frame_shape,
        f"the prediction's frames are {predicted.frame_shape}, the truth's {truth.frame_shape}",
    )
    units = [[unit for _, unit in videos.labels] for videos in (predicted, truth)]
    require(
        all(ours == theirs or not (ours and theirs) for ours, theirs in zip(*units, strict=True)),
        f"the prediction is in {', '.join(units[0])} but the truth in {', '.join(units[1])}",
    )
    measures = FieldMeasures(truth.labels, thresholds, neighbourhood)
    scores, unforecast = [], 0
    for video, true in zip(predicted.items, _counterparts(predicted, truth), strict=True):
        ours, theirs = (np.asarray(v.raw()[None], np.float32) for v in (video, true))
        unforecast += int((np.isnan(ours) & ~np.isnan(theirs)).sum())
        scores.append(
            measures.score(ours, theirs, {"values": np.where(np.isnan(ours), np.nan, theirs)})
        )
    if unforecast:
        log.warning("%d observed values have no forecast, and are left out.", unforecast)
    summary = measures.summarise(joined(scores), free_run=True) | measures.description
    shape = (len(predicted), int(predicted.lengths[0]), *predicted.frame_shape)
    return summary | {"observed_but_not_forecast": unforecast, "shape": shape}


def _counterparts(predicted: Videos, truth: Videos) -> list[Video]:
    require(np.ptp(predicted.lengths) == 0, "videos to score must be of one length")
    shapes = [(len(videos), *np.unique(videos.lengths).tolist()) for videos in (predicted, truth)]
    if all(_dates(video) for videos in (predicted, truth) for video in videos.items):
        # Each member of an ensemble has the same times; in the truth, they would be other videos.
        rivals = len(truth) == len(predicted) and _dates(truth.items[0]) == _dates(truth.items[-1])
        pools = [[video] for video in truth.items] if rivals else [truth.items] * len(predicted)
        return list(map(_at_the_times_of, predicted.items, pools))
    require(
        shapes[0] == shapes[1],
        f"the prediction is {shapes[0]} but the truth is {shapes[1]}, as N, T",
    )
    return list(truth.items)


def _dates(video: Video) -> list[Any]:
    times = video.grid and video.grid.times
    dated = times is not None and times.dtype.kind in "MO"
    return list(times[video.start :][: video.length]) if dated else []


def _at_the_times_of(video: Video, truths: Any) -> Video:
    wanted = _dates(video)
    for true in truths:
        dates = _dates(true)
        start = dates.index(wanted[0]) if wanted[0] in dates else len(dates)
        if dates[start:][: len(wanted)] == wanted:
            return true.span(start, len(wanted))  # type: ignore[no-any-return]
    raise UserError(f"the truth does not have the forecast's times, {wanted[0]} to {wanted[-1]}")
