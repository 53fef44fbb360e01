"""Scores one file of forecast fields against the observed ones, in their own units."""

import logging
from typing import Any

import numpy as np

from bbjax.datasets.matching import Matched
from bbjax.evaluation.scoring import Scorer
from bbjax.metrics.base import joined
from bbjax.metrics.field_set import FieldMetrics

log = logging.getLogger(__name__)


def compare_fields(pairs: Matched, thresholds: str, neighbourhood: int) -> dict[str, Any]:
    """An observed pixel with no forecast is counted apart."""
    channels = [(c.name, c.unit, c.rain_rate) for c in pairs.channels]
    scorer = Scorer(FieldMetrics(channels, thresholds, neighbourhood))
    scores, unforecast = [], 0
    for members, truth in pairs:
        ours, theirs = members.mean(0)[None], truth[None]
        unforecast += int((np.isnan(ours) & ~np.isnan(theirs)).sum())
        scores.append(scorer.score(ours, np.where(np.isnan(ours), np.nan, theirs), {}))
    summary = scorer.summarise(joined(scores), free_run=True) | scorer.metrics.description
    return summary | {"observed_but_not_forecast": unforecast, "shape": (len(pairs), *truth.shape)}
