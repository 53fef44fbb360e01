"""The metrics of videos of balls."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bbjax.datasets.balls import tracking
from bbjax.datasets.balls.detector import Blobs, centroid_distance, detect, shows_balls
from bbjax.datasets.balls.dynamics import BOX
from bbjax.datasets.balls.published import PUBLISHED, PUBLISHED_AT_30
from bbjax.datasets.balls.readout import around_balls
from bbjax.errors import require
from bbjax.metrics.averages import finite_mean, mean_and_error
from bbjax.metrics.base import Metric, MetricSet, Scores, TableOf, in_blocks
from bbjax.metrics.pixels import PixelMetrics

# The area under exp(-(d / r)^8) is pi r^2 Gamma(5 / 4).
_AREA_PER_RADIUS_SQUARED = np.pi * 0.9064025
_PAPERS_DATA = {"path": "", "balls": 3, "radius": 1.2, "speed": 0.5, "noise": 0}
_PROTOCOLS = {"one_step": "1-step", "rollout": "rollout"}
POSITION_ERROR = Metric("position error", "pixels", axis="symlog")


class InPapersUnit(PixelMetrics):
    """What all videos of balls declare."""

    def __init__(self, own: Mapping[str, Metric]) -> None:
        super().__init__(None, own, "mse", 1)
        declared = self.declared
        declared.note = "The paper's unit is 900 x the mean squared error of a pixel in [0, 1]."
        declared.labels = {"oracle": "oracle (true simulator)", "floor": "floor (true frames)"}
        declared.long_run = {
            "right_count": ("share of frames with the right ball count", 1),
            "ball_count": ("balls", 1),
            "kinetic_energy": ("kinetic energy (box units² / frame²)", 1),
            **declared.long_run,
        }


class BallMetrics(InPapersUnit):
    """For videos of `count` balls of `radius` pixels, in frames of side `size`."""

    def __init__(self, count: int, radius: float, size: int) -> None:
        centroid = Metric("centroid distance", "pixels", axis="symlog")
        super().__init__({"centroid_distance": centroid, "position_error": POSITION_ERROR})
        self.count, self.radius, self.size, declared = count, radius, size, self.declared
        self.description = {"balls": {"count": count, "radius": radius}}
        declared.headline = ["mse", "centroid_distance"]
        declared.credit = "Published figures are from Cenzato, Testolin and Zorzi (2019)."
        declared.metrics["steps_within_radius"] = Metric("steps within one radius", "", 1)
        columns = declared.of_rollout("position_error", "steps_within_radius")
        note = "Steps within one radius cannot exceed the horizon."
        declared.tables["physics"] = TableOf("Physics", columns, note)
        columns = {
            f"{words}, {event.replace('_', ' ')}": (protocol, "by_event", event, "mse")
            for protocol, words in _PROTOCOLS.items()
            for event in tracking.EVENTS
        }
        note = "In a rollout a frame counts under the hardest event so far."
        declared.tables["events"] = TableOf("MSE by event", columns, note)
        declared.readout = {
            "units": {"position": "pixels", "velocity": "pixels / frame"},
            "method": "A linear map from a 5 x 5 grid of the state around a point on a ball",
        }

    def published(self, data: Mapping[str, Any], context: int, horizon: int) -> dict[str, Any]:
        same = (context, horizon) == (10, 20) and data.items() >= _PAPERS_DATA.items()
        rows = {60: PUBLISHED, 30: PUBLISHED_AT_30}.get(data["size"], {}) if same else {}
        return {
            model: {
                protocol: dict(zip(("mse", "centroid_distance"), row[at:], strict=False))
                for protocol, at in (("one_step", 0), ("rollout", 2))
            }
            for model, row in rows.items()
        }

    def facts(self, truth: np.ndarray, states: Scores) -> Scores:
        blobs = detect(np.asarray(truth, np.float32))
        positions = states["positions"] * self.size / BOX if states else blobs.centres
        event = tracking.event_kinds(positions, self.radius)
        return {"positions": positions, "event": event, "centroids": blobs.centroids}

    def score(self, predicted: np.ndarray, truth: np.ndarray, facts: Scores) -> Scores:
        scores = super().score(predicted, truth, facts)
        if not facts:
            return scores | in_blocks(_distances, predicted, truth)
        found = in_blocks(_from_known, predicted, facts["centroids"], facts["positions"])
        return scores | found | {"event": facts["event"]}

    def summarise(self, scores: Scores, free_run: bool, overlap: int) -> dict[str, Any]:
        summary, events = {}, scores["event"]
        if free_run:
            within = tracking.steps_within(scores["position_error"], self.radius)
            summary["steps_within_radius"] = mean_and_error(within, overlap)
            summary["steps_within_radius"]["of"] = events.shape[1]
            # An error outlives its cause, so a frame takes the hardest event so far.
            events = np.maximum.accumulate(events, axis=1)
        by_event = {name: _within(scores, events == n) for n, name in enumerate(tracking.EVENTS)}
        return summary | {"by_event": by_event}

    def statistics(self, frames: np.ndarray, states: Scores) -> Scores:
        blobs = detect(frames)
        energy = tracking.kinetic_energy(blobs.centres, frames.shape[3])
        return super().statistics(frames, states) | {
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
    """The metrics of the balls that true videos show, or are said to; or else of any pictures."""
    if not (shows_balls(truth) if balls is None else balls):
        return PixelMetrics()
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
