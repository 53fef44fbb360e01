"""Scores predicted frames against true ones, and summarises the scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bbjax import plugins
from bbjax.datasets import open as worlds
from bbjax.errors import require
from bbjax.metrics import pixels
from bbjax.metrics.averages import finite_mean, mean_and_error
from bbjax.metrics.base import MetricFunction, MetricSet, Scores, in_blocks


class Scorer:
    """The pixel metrics, a source's measures, and a user's metrics."""

    def __init__(
        self, measures: MetricSet, metrics: Mapping[str, MetricFunction] | None = None
    ) -> None:
        self.measures, self._added = measures, MetricSet(metrics)
        self.has_added = bool(metrics)
        names = [*pixels.UNITS, *measures.units, *self._added.units]
        twice = sorted({name for name in names if names.count(name) > 1})
        require(not twice, f"there is a metric named {', '.join(twice)} already")
        self._units = pixels.UNITS | measures.units | self._added.units

    def score(self, predicted: np.ndarray, truth: np.ndarray, facts: Scores) -> Scores:
        """`[N, T]` arrays for `[N, T, H, W, C]` frames. A frame with a NaN fails every metric."""
        if np.isnan(truth.max()):  # Where nothing was seen, anything may be predicted.
            predicted = np.where(np.isnan(truth), np.nan_to_num(predicted), predicted)
        failed = np.isnan(predicted.max((2, 3, 4)))
        predicted = np.nan_to_num(predicted) if failed.any() else predicted
        scores = in_blocks(pixels.pixel_metrics, predicted, truth)
        scores |= self.measures.score(predicted, truth, facts)
        scores |= self._added.score(predicted, truth, facts)
        return scores | {name: np.where(failed, np.nan, scores[name]) for name in self._units}

    def summarise(self, scores: Scores, free_run: bool) -> dict[str, Any]:
        """Each metric over all frames and by step, and what the source makes of them.

        A mean over a failed frame has no value: leaving the frame out would reward the failure.
        A measure that does not apply to every frame says to which, under `NAME counts`.
        """
        summary: dict[str, Any] = {}
        for name, unit in self._units.items():
            values = np.where(np.isnan(scores[name]), np.inf, scores[name])
            values = np.where(scores.get(f"{name} counts", True), values, np.nan)
            steps = mean_and_error(values)
            summary[name] = mean_and_error(finite_mean(values, 1)) | {
                "unit": unit,
                "by_step": steps["mean"],
                "by_step_standard_error": steps["standard_error"],
            }
        summary["failed_videos"] = int(np.isnan(scores["mse"]).any(1).sum())
        return summary | self.measures.summarise(scores, free_run)

    def stretch(self, frames: np.ndarray, states: Scores | None = None) -> Scores:
        """What a stretch of video looks like by itself: one number for each video.

        `states` are those of the true videos that it goes on from, if they are known.
        """
        found = pixels.liveliness(frames) | self.measures.stretch(frames)
        found |= self.measures.kept(frames, states) if states else {}
        failed = np.isnan(found["brightness"])
        return {name: np.where(failed, np.inf, values) for name, values in found.items()}


def named_metrics(names: str) -> dict[str, MetricFunction]:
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
        truth: The same, with NaN for a pixel that is missing.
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
        seen = frames[~np.isnan(truth)] if np.isnan(truth.max()) else frames
        require(seen.size, "the truth is all NaN")
        low, high = seen.min(), seen.max()
        # A little overshoot is a model's error, and is scored. Much more is another scale.
        require(low > -0.5 and high < 2, f"{name} must be in [0, 1], not from {low} to {high}")
    return Scorer(worlds.recognise(truth, balls)).score(predicted, truth, {})
