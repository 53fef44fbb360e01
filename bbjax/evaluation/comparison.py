"""Scores one file of predictions against another, whatever made them."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from bbjax.averages import mean_and_error
from bbjax.data.measures import Measures, Scores, joined
from bbjax.data.videos import Videos
from bbjax.errors import require
from bbjax.evaluation.scoring import Scorer

_SAMPLE_FRAMES = 400
_GROUP_VALUES = 1_500_000  # Larger groups fall out of the cache.


def compare(
    predicted: Videos, truth: Videos, recognise: Callable[[np.ndarray], Measures]
) -> dict[str, Any]:
    """Every measure that needs no more than the two sets of frames."""
    require(
        _shape(predicted) == _shape(truth),
        f"the prediction is {_shape(predicted)} but the truth is {_shape(truth)}, as N, T, H, W, C",
    )
    sample = truth.read(0, max(1, _SAMPLE_FRAMES // truth.items[0].length))
    group = max(1, _GROUP_VALUES // sample[0].size)
    scorer, scores = Scorer(recognise(sample)), []
    looks: dict[str, list[Scores]] = {"predicted": [], "truth": []}
    with ThreadPoolExecutor(1) as helper:  # The two halves of the work take about as long.
        for first in range(0, len(truth), group):
            frames = {"predicted": predicted.read(first, group), "truth": truth.read(first, group)}
            facts = scorer.measures.facts(frames["truth"], {})
            errors = helper.submit(scorer.score, frames["predicted"], frames["truth"], facts)
            for name, videos in frames.items():
                looks[name].append(scorer.stretch(videos))
            scores.append(errors.result())
    liveliness = {
        name: {measure: mean_and_error(values) for measure, values in joined(parts).items()}
        for name, parts in looks.items()
    }
    summary = scorer.summarise(joined(scores), free_run=True)
    return summary | {"liveliness": liveliness, "shape": _shape(truth)}


def _shape(videos: Videos) -> tuple[int, ...]:
    lengths = videos.lengths
    require(
        lengths.min() == lengths.max(),
        f"videos to score must be of one length, not {lengths.min()} to {lengths.max()} frames",
    )
    return (len(videos), int(lengths[0]), *videos.frame_shape)
