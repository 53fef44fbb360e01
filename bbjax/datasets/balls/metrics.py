"""What is measured in videos of balls, beyond their pixels."""

from typing import Any

import numpy as np

from bbjax.datasets.balls import tracking
from bbjax.datasets.balls.detector import Blobs, centroid_distance, detect, shows_balls
from bbjax.datasets.balls.dynamics import BOX
from bbjax.datasets.balls.readout import around_balls
from bbjax.errors import require
from bbjax.metrics.averages import finite_mean, mean_and_error
from bbjax.metrics.base import MetricSet, Scores, in_blocks

# The area under exp(-(d / r)^8) is pi r^2 Gamma(5 / 4).
_AREA_PER_RADIUS_SQUARED = np.pi * 0.9064025


class BallMetrics(MetricSet):
    """For videos of `count` balls of `radius` pixels, in frames of side `size`."""

    in_paper_unit = has_readout = True

    def __init__(self, count: int, radius: float, size: int) -> None:
        super().__init__(description={"balls": {"count": count, "radius": radius}})
        self.count, self.radius, self.size = count, radius, size
        self.units = {"centroid_distance": "pixels", "position_error": "pixels"}

    def facts(self, truth: np.ndarray, states: Scores) -> Scores:
        blobs = detect(np.asarray(truth, np.float32))
        positions = states["positions"] * self.size / BOX if states else blobs.centres
        event = tracking.event_kinds(positions, self.radius)
        return {"positions": positions, "event": event, "centroids": blobs.centroids}

    def score(self, predicted: np.ndarray, truth: np.ndarray, facts: Scores) -> Scores:
        if not facts:
            return in_blocks(_distances, predicted, truth)
        found = in_blocks(_from_known, predicted, facts["centroids"], facts["positions"])
        return found | {"event": facts["event"]}

    def summarise(self, scores: Scores, free_run: bool) -> dict[str, Any]:
        summary, events = {}, scores["event"]
        if free_run:
            within = tracking.steps_within(scores["position_error"], self.radius)
            summary["steps_within_radius"] = mean_and_error(within) | {"of": events.shape[1]}
            # An error outlives its cause, so a frame takes the hardest event so far.
            events = np.maximum.accumulate(events, axis=1)
        by_event = {name: _within(scores, events == n) for n, name in enumerate(tracking.EVENTS)}
        return summary | {"by_event": by_event}

    def stretch(self, frames: np.ndarray) -> Scores:
        blobs = detect(frames)
        energy = tracking.kinetic_energy(blobs.centres, frames.shape[3])
        return {
            "ball_count": blobs.count.mean(1),
            "right_count": (blobs.count == self.count).mean(1),
            "kinetic_energy": finite_mean(energy, 1),
        }

    def readout_examples(
        self, layer: np.ndarray, states: Scores, rng: np.random.Generator
    ) -> tuple[np.ndarray, Scores]:
        places, speeds = (self.size / BOX * states[name] for name in ("positions", "velocities"))
        features, targets = around_balls(layer, places, speeds, self.radius, self.size, rng)
        return features, {"position": targets[:, :2], "velocity": targets[:, 2:]}


def seen_in(truth: np.ndarray, balls: bool | None = None) -> MetricSet:
    """The measures of the balls that true videos show, or are said to; without balls, none."""
    if not (shows_balls(truth) if balls is None else balls):
        return MetricSet(description={"balls": None})
    require(truth.shape[-1] == 1, "the ball metrics need frames of one channel")
    sample = truth[:16, :20]
    count = max(1, int(np.bincount(detect(sample).count.ravel()).argmax()))
    area = sample.sum((2, 3, 4), dtype=np.float64).mean() / count
    return BallMetrics(count, float(np.sqrt(area / _AREA_PER_RADIUS_SQUARED)), truth.shape[2])


def _distances(predicted: np.ndarray, truth: np.ndarray) -> Scores:
    blobs = detect(np.asarray(truth, np.float32))
    return _from_known(predicted, blobs.centroids, blobs.centres)


def _from_known(predicted: np.ndarray, centroids: np.ndarray, centres: np.ndarray) -> Scores:
    """The true frames' `centroids` are the detector's; their `centres` may be the simulator's."""
    found, size = detect(np.asarray(predicted, np.float32)), predicted.shape[1:3]
    true_blobs = Blobs(centroids, centroids, centroids[..., 0])  # Enough to place and count.
    error = tracking.position_error(found.centres, centres)
    lost = (found.count > 0) != np.isfinite(centres).any((-2, -1))
    return {
        "centroid_distance": centroid_distance(found, true_blobs, size),
        "position_error": np.where(lost, np.hypot(*size), np.nan_to_num(error)),
    }


def _within(scores: Scores, chosen: np.ndarray) -> dict[str, float]:
    values = {name: scores[name][chosen] for name in ("mse", "position_error")}
    means = {name: float(v.mean()) if v.size else np.nan for name, v in values.items()}
    return {"share_of_frames": float(chosen.mean()), **means}
