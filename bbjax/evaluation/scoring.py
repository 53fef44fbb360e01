"""Scores predicted frames against true ones, and summarises the scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bbjax import plugins, worlds
from bbjax.averages import mean_and_error
from bbjax.data.measures import Measures, Metric, Scores, in_blocks
from bbjax.errors import require
from bbjax.evaluation import pixels


class Scorer:
    """The pixel metrics, a source's measures, and a user's metrics."""

    def __init__(self, measures: Measures, metrics: Mapping[str, Metric] | None = None) -> None:
        self.measures, self._added = measures, Measures(metrics)
        names = [*pixels.UNITS, *measures.units, *self._added.units]
        twice = sorted({name for name in names if names.count(name) > 1})
        require(not twice, f"there is a metric named {', '.join(twice)} already")
        self._units = pixels.UNITS | measures.units | self._added.units

    def score(self, predicted: np.ndarray, truth: np.ndarray, facts: Scores) -> Scores:
        """`[N, T]` arrays for `[N, T, H, W, C]` frames."""
        scores = in_blocks(pixels.pixel_metrics, predicted, truth)
        scores |= self.measures.score(predicted, truth, facts)
        return scores | self._added.score(predicted, truth, facts)

    def summarise(self, scores: Scores, free_run: bool) -> dict[str, Any]:
        """Each metric over all frames and by step, and what the source makes of them."""
        summary: dict[str, Any] = {}
        for name, unit in self._units.items():
            steps = mean_and_error(scores[name])
            summary[name] = mean_and_error(scores[name].mean(1)) | {
                "unit": unit,
                "by_step": steps["mean"],
                "by_step_standard_error": steps["standard_error"],
            }
        return summary | self.measures.summarise(scores, free_run)

    def stretch(self, frames: np.ndarray) -> Scores:
        """What a stretch of video looks like by itself: one number for each video."""
        return pixels.liveliness(frames) | self.measures.stretch(frames)


def named_metrics(names: str) -> dict[str, Metric]:
    """The functions that `eval.metrics` lists, as `module:function,module:function`."""
    metrics = {}
    for name in filter(None, map(str.strip, names.split(","))):
        function: Any = plugins.find("metric", name) if ":" in name else None
        require(callable(function), f"eval.metrics takes module:function, and {name!r} is none")
        metrics[name.partition(":")[2]] = function
    return metrics


def score(predicted: np.ndarray, truth: np.ndarray, balls: bool | None = None) -> Scores:
    """Scores each predicted frame.

    Args:
        predicted: `[N, T, H, W, C]` floats in [0, 1].
        truth: The same.
        balls: Whether to add that world's metrics. By default, whenever `truth` shows it.

    Returns:
        `[N, T]` arrays: `mse` (900 times the mean over pixels, the paper's unit),
        `mse_per_pixel`, `mse_per_frame`, `mae`, `psnr` and `ssim`; and the world's metrics.
    """
    predicted, truth = np.asarray(predicted), np.asarray(truth)
    require(
        predicted.shape == truth.shape and truth.ndim == 5 and truth.size,
        f"predicted {predicted.shape} and truth {truth.shape} must be one shape, [N, T, H, W, C]",
    )
    for name, frames in (("predicted", predicted), ("truth", truth)):
        low, high = frames.min(), frames.max()
        # A little overshoot is a model's error, and is scored. Much more is another scale.
        require(low > -0.5 and high < 2, f"{name} must be in [0, 1], not from {low} to {high}")
    return Scorer(worlds.recognise(truth, balls)).score(predicted, truth, {})
