"""Scores one file of predictions against another, whatever made them."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from bbjax.data.videos import Videos
from bbjax.errors import require
from bbjax.evaluation import physics
from bbjax.evaluation.centroids import detect, shows_balls
from bbjax.evaluation.scoring import Balls, Scores, joined, mean_and_error, score_frames, summarise

_SAMPLE_FRAMES = 400
_GROUP_VALUES = 1_500_000  # Larger groups fall out of the cache.


def compare(predicted: Videos, truth: Videos, balls: bool | None) -> dict[str, Any]:
    """Every measure that needs no more than the two sets of frames."""
    require(
        _shape(predicted) == _shape(truth),
        f"the prediction is {_shape(predicted)} but the truth is {_shape(truth)}, as N, T, H, W, C",
    )
    sample = truth.read(0, max(1, _SAMPLE_FRAMES // truth.items[0].length))
    group = max(1, _GROUP_VALUES // sample[0].size)
    require(not balls or sample.shape[-1] == 1, "the ball metrics need frames of one channel")
    seen = Balls.seen_in(sample) if (shows_balls(sample) if balls is None else balls) else None
    scores: list[Scores] = []
    looks: dict[str, list[Scores]] = {"predicted": [], "truth": []}
    with ThreadPoolExecutor(1) as helper:  # The two halves of the work take about as long.
        for first in range(0, len(truth), group):
            frames = {"predicted": predicted.read(first, group), "truth": truth.read(first, group)}
            errors = helper.submit(score_frames, frames["predicted"], frames["truth"], bool(seen))
            for name, videos in frames.items():
                looks[name].append(physics.liveliness(videos, seen.count if seen else None))
            events = {}
            if seen:
                kinds = physics.event_kinds(detect(frames["truth"]).centres, seen.radius)
                events["event"] = np.maximum.accumulate(kinds, axis=1)
            scores.append(errors.result() | events)
    liveliness = {
        name: {measure: mean_and_error(values) for measure, values in joined(parts).items()}
        for name, parts in looks.items()
    }
    summary = summarise(joined(scores), seen.radius if seen else 0)
    return summary | {"liveliness": liveliness, "shape": _shape(truth)}


def _shape(videos: Videos) -> tuple[int, ...]:
    lengths = videos.lengths
    require(
        lengths.min() == lengths.max(),
        f"videos to score must be of one length, not {lengths.min()} to {lengths.max()} frames",
    )
    return (len(videos), int(lengths[0]), *videos.frame_shape)
