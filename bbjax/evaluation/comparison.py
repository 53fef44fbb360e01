"""Scores one file of predictions against another, whatever made them."""

import itertools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from bbjax.datasets.trajectories import Trajectories, without_gaps
from bbjax.errors import require
from bbjax.evaluation.scoring import Scorer
from bbjax.metrics.averages import finite_mean, mean_and_error
from bbjax.metrics.base import MetricSet, Scores, joined

_SAMPLE_FRAMES = 400
_LEAST_PIECE = 24  # Frames; enough for the longest lag at which motion is measured.
_LEAD = 2  # Frames before a piece, which show what leads up to its first.
_GROUP_VALUES = 1_500_000  # Larger groups fall out of the cache.


def compare(
    predicted: Trajectories, truth: Trajectories, recognise: Callable[[np.ndarray], MetricSet]
) -> dict[str, Any]:
    """Every metric that needs no more than the two sets of frames."""
    require(
        _shape(predicted) == _shape(truth),
        f"the prediction is {_shape(predicted)} but the truth is {_shape(truth)}, as N, T, H, W, C",
    )
    _, length, *frame_shape = _shape(truth)
    room = _GROUP_VALUES // math.prod(frame_shape)
    pieces, group = max(1, length // max(_LEAST_PIECE, room)), max(1, room // length)
    cuts = np.linspace(0, length, pieces + 1).astype(int).tolist()
    sample = _read(truth.head(max(1, min(room, _SAMPLE_FRAMES) // length)), 0, cuts[1])
    scorer = Scorer(recognise(sample))
    with ThreadPoolExecutor(1) as helper:  # The two halves of the work take about as long.
        pairs = zip(predicted.groups(group), truth.groups(group), strict=True)
        found = [_scored(ours, true, cuts, scorer, helper) for (_, ours), (_, true) in pairs]
    scores, *stretches = map(joined, zip(*found, strict=True))
    liveliness = {
        name: {key: mean_and_error(values) for key, values in side.items()}
        for name, side in zip(("predicted", "truth"), stretches, strict=True)
    }
    summary = scorer.summarise(scores, free_run=True)
    return summary | {"liveliness": liveliness, "shape": _shape(truth)}


def _scored(
    predicted: Trajectories,
    truth: Trajectories,
    cuts: list[int],
    scorer: Scorer,
    helper: ThreadPoolExecutor,
) -> tuple[Scores, ...]:
    """The scores of a few videos, and both sides' statistics. A long video is taken in pieces."""
    pieces = []
    for start, end in itertools.pairwise(cuts):
        lead = min(start, _LEAD)
        ours, true = _read(predicted, start, end), _read(truth, start - lead, end)
        facts = {name: values[:, lead:] for name, values in scorer.metrics.facts(true, {}).items()}
        errors = helper.submit(scorer.score, ours, true[:, lead:], facts)
        own = scorer.metrics.statistics(ours, {})
        own = {key: np.where(np.isnan(own["brightness"]), np.inf, v) for key, v in own.items()}
        theirs = scorer.metrics.statistics(without_gaps(true[:, lead:]), {})
        pieces.append((errors.result(), own, theirs))
    scores, *stretches = (
        {name: np.column_stack([piece[name] for piece in kind]) for name in kind[0]}
        for kind in zip(*pieces, strict=True)
    )
    return scores, *({k: finite_mean(v, 1) for k, v in side.items()} for side in stretches)


def _read(videos: Trajectories, start: int, end: int) -> np.ndarray:
    return videos.with_items([video.span(start, end - start) for video in videos.items]).read()


def _shape(videos: Trajectories) -> tuple[int, ...]:
    lengths = videos.lengths
    require(
        lengths.min() == lengths.max(),
        f"videos to score must be of one length, not {lengths.min()} to {lengths.max()} frames",
    )
    return (len(videos), int(lengths[0]), *videos.frame_shape)
