"""What a source of videos can measure beyond pixels, and the arrays in which scores travel."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from bbjax.errors import require

Scores = dict[str, np.ndarray]
MetricFunction = Callable[
    [np.ndarray, np.ndarray], np.ndarray
]  # Predicted and true frames, to [N, T].
Forecast = Callable[[np.ndarray, int], np.ndarray]  # The context and a horizon, to what follows.

_BLOCK_VALUES = 2**18  # Small blocks stay in the cache.


class MetricSet:
    """Named metrics of predicted frames. A subclass may also use what is known of the truth.

    Attributes:
        metrics: Functions of predicted and true `[N, T, H, W, C]`, which give `[N, T]`.
        description: What the results record of the videos, under `protocol`.
        units: Each metric to be averaged, with its unit.
        in_paper_unit: Whether MSE is customarily given in the paper's unit, and not per pixel.
        sums_frames: Whether it is customarily summed over a frame.
        has_readout: Whether it has `readout_examples`.
    """

    in_paper_unit = False
    sums_frames = False
    has_readout = False

    def __init__(
        self,
        metrics: Mapping[str, MetricFunction] | None = None,
        description: dict[str, Any] | None = None,
    ) -> None:
        self.metrics, self.description = dict(metrics or {}), description or {}
        self.units = dict.fromkeys(self.metrics, "")

    def facts(self, truth: np.ndarray, states: Scores) -> Scores:
        """`[N, T, ...]` arrays about whole true videos, given their states if those are known."""
        return {}

    def score(self, predicted: np.ndarray, truth: np.ndarray, facts: Scores) -> Scores:
        """`[N, T]` arrays for some frames, given the `facts` of those frames if there are any."""
        scores = {name: np.asarray(f(predicted, truth), float) for name, f in self.metrics.items()}
        for name, values in scores.items():
            require(
                values.shape == truth.shape[:2],
                f"the metric {name} must give one number for each frame, {truth.shape[:2]}, "
                f"not {values.shape}",
            )
        return scores

    def summarise(self, scores: Scores, free_run: bool) -> dict[str, Any]:
        """Figures that are not the plain mean of a metric."""
        return {}

    def stretch(self, frames: np.ndarray) -> Scores:
        """What a stretch of video looks like by itself: one number for each video."""
        return {}

    def kept(self, frames: np.ndarray, states: Scores) -> Scores:
        """Further such numbers, which need to know the true videos that it goes on from."""
        return {}

    def readout_examples(
        self, layer: np.ndarray, states: Scores, rng: np.random.Generator
    ) -> tuple[np.ndarray, Scores]:
        """Rows of features from a hidden `[N, H, W, C]`, and the states that each should give."""
        raise NotImplementedError


def joined(parts: Iterable[Scores]) -> Scores:
    """Concatenates the scores of several groups of videos."""
    listed = list(parts)
    return {name: np.concatenate([part[name] for part in listed]) for name in listed[0]}


def in_blocks(score: Callable[..., Scores], frames: np.ndarray, *others: np.ndarray) -> Scores:
    """Applies a function of single frames to `[N, T, ...]` arrays, a few frames at a time."""
    arrays = [array.reshape(-1, *array.shape[2:]) for array in (frames, *others)]
    block = max(1, _BLOCK_VALUES // math.prod(frames.shape[2:]))
    parts = (
        score(*(array[start : start + block] for array in arrays))
        for start in range(0, len(arrays[0]), block)
    )
    return {name: values.reshape(frames.shape[:2]) for name, values in joined(parts).items()}
