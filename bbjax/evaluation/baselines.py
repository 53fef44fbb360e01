"""Predictions that need no learning, and what it means to do no better."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bbjax.datasets.base import Dataset
from bbjax.datasets.trajectories import Trajectories, Video, blocks, without_gaps
from bbjax.evaluation.optical_flow import extrapolate
from bbjax.metrics.base import Forecast

STUCK_ON_BLACK = (
    "The model is stuck on black frames. If that lasts, try another seed, or a smaller "
    "train.batch_size or train.learning_rate."
)
BEHIND_LAST_FRAME = "One step ahead, the model is no better than a copy of the last frame."
_MEAN_FRAME_VIDEOS = 256


def baselines(source: Dataset) -> dict[str, Forecast]:
    train = source.split("train", _MEAN_FRAME_VIDEOS)
    starts = (video.span(0, min(video.length, 1000)) for video in train.items)
    mean_frame = np.mean([_mean_frame(train, start) for start in starts], axis=0)

    def repeating(choose: Callable[[np.ndarray], np.ndarray]) -> Forecast:
        return lambda context, horizon: np.repeat(
            choose(without_gaps(context)[:, -1:]), horizon, axis=1
        )

    return {
        "blank": repeating(np.zeros_like),
        "mean_frame": repeating(lambda last: np.broadcast_to(mean_frame, last.shape)),
        "last_frame": repeating(lambda last: last),
        **({"optical_flow": extrapolate} if source.is_recorded or source.scale else {}),
    }


def _mean_frame(videos: Trajectories, video: Video) -> np.ndarray:
    parts = (videos.to_unit(part) for part in blocks(video, math.prod(videos.frame_shape)))
    return np.asarray(sum(without_gaps(part[None])[0].sum(0) for part in parts) / video.length)


def is_black(light: float, true_light: float) -> bool:
    return light < 0.02 * true_light


def failures(results: Mapping[str, Any]) -> str:
    """A sentence on the videos with a NaN in their predictions; empty if there are none."""
    parts = {
        "one_step": "one step ahead",
        "rollout": "in the rollout",
        "long_run": "in the long run",
    }
    counts = {words: results.get(part, {}).get("failed_videos") for part, words in parts.items()}
    found = ", ".join(f"{count} {words}" for words, count in counts.items() if count)
    return found and f"Videos on which it predicts NaN: {found}. Means over them have no value."


def beats_last_frame(results: Mapping[str, Any]) -> bool:
    """False for a model that is stuck in any way: on black, the mean frame or grey shapes."""
    ours, copied = (r["one_step"]["mse"] for r in (results, results["baselines"]["last_frame"]))
    return ours["mean"] is not None and ours["mean"] < copied["mean"]
