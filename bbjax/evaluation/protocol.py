"""The paper's two protocols, applied alike to a model and to the yardsticks beside it."""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from tqdm import tqdm

from bbjax.data.physics import BOX
from bbjax.data.splits import load_split
from bbjax.data.videos import Videos, add_noise
from bbjax.evaluation import oracle, physics
from bbjax.evaluation.centroids import detect, shows_balls
from bbjax.evaluation.long_run import long_run
from bbjax.evaluation.pixels import mse
from bbjax.evaluation.scoring import Balls, Scores, joined, score_frames, summarise
from bbjax.models.predictor import Predictor
from bbjax.settings import EvalSettings, Settings

Forecast = Callable[[np.ndarray, int], np.ndarray]

STUCK_ON_BLACK = (
    "The model is stuck on black frames. If that lasts, try another seed, a smaller "
    "train.batch_size or train.learning_rate or, for an LSTM, model.readout=True."
)
BEHIND_LAST_FRAME = (
    "One step ahead, the model is no better than a copy of the last frame. Train longer or, if an "
    "LSTM's loss is flat, set model.readout=True."
)
_GROUP = 16
_MEAN_FRAME_VIDEOS = 256
_VALIDATION_WINDOWS = 4


@dataclasses.dataclass(frozen=True)
class _Group:
    """A few videos: their true frames, what a model is shown, and what the balls do."""

    truth: np.ndarray
    shown: np.ndarray
    positions: np.ndarray | None
    events: np.ndarray | None


def one_step_targets(length: int, scoring: EvalSettings) -> list[int]:
    """The frames to predict one at a time. The paper stops one short of the last: 10 to 38."""
    return list(range(scoring.context, max(length - 1, scoring.context + 1), scoring.window_stride))


def validate(predictor: Predictor, videos: Videos, settings: Settings) -> dict[str, Any]:
    """The two errors by which training picks its best checkpoint."""
    forecast = _forecast_of(predictor, settings)
    length = int(videos.lengths[0])
    stride = max(1, (length - settings.eval.context) // _VALIDATION_WINDOWS + 1)
    scoring = dataclasses.replace(settings.eval, window_stride=stride)
    errors = collections.defaultdict(list)
    for group in _groups(videos, settings, None):
        for protocol, frames, predicted in _predictions(forecast, group, scoring):
            errors[protocol].append(mse(predicted, group.truth[:, frames]))
            if protocol == "one_step":
                errors["light"].append(mse(predicted, np.zeros(1)))
                errors["true_light"].append(mse(group.truth[:, frames], np.zeros(1)))
    mean = {name: float(np.concatenate(values).mean()) for name, values in errors.items()}
    return {
        "one_step_mse": mean["one_step"],
        "rollout_mse": mean["rollout"],
        "stuck_on_black": _is_black(mean["light"], mean["true_light"]),
    }


def _is_black(light: float, true_light: float) -> bool:
    return light < 0.02 * true_light


def beats_last_frame(results: Mapping[str, Any]) -> bool:
    """False for a model that is stuck in any way: on black, the mean frame or grey balls."""
    ours, copied = (r["one_step"]["mse"] for r in (results, results["baselines"]["last_frame"]))
    return ours["mean"] is not None and ours["mean"] < copied["mean"]


def evaluate(predictor: Predictor, settings: Settings) -> dict[str, Any]:
    """Scores a model, the baselines and, for simulated videos, the floor and the oracle."""
    scoring = settings.eval
    videos = load_split(settings, scoring.split, scoring.videos)
    predictor.require_fitting((len(videos), scoring.context, *videos.frame_shape))
    balls, yardsticks = _balls_in(videos, settings), _baselines(settings)
    forecasts = {"model": _forecast_of(predictor, settings), **yardsticks}
    parts: dict[str, dict[str, list[Scores]]] = collections.defaultdict(
        lambda: collections.defaultdict(list)
    )
    light = []
    groups = _groups(videos, settings, balls)
    for group in tqdm(groups, "scoring", -(-len(videos) // _GROUP), leave=False, disable=None):
        for name, protocol, frames, predicted in _all_predictions(forecasts, group, settings):
            parts[name][protocol].append(_scores(predicted, group, frames, protocol))
            if (name, protocol) == ("model", "one_step"):
                light.append([np.square(predicted).sum(), np.square(group.truth[:, frames]).sum()])
    radius = balls.radius if balls else 0
    summaries = {
        name: {p: summarise(joined(s), radius if p == "rollout" else 0) for p, s in found.items()}
        for name, found in parts.items()
    }
    results = summaries.pop("model") | {"baselines": {n: summaries.pop(n) for n in yardsticks}}
    results |= summaries
    if scoring.long_videos and scoring.long_steps:
        chosen = videos.head(scoring.long_videos)
        context = shown_context(chosen, settings)
        count = balls.count if balls else None
        results["long_run"] = long_run(predictor, context, chosen, settings, count)
    return results | {
        "stuck_on_black": _is_black(*np.sum(light, axis=0).tolist()),
        "protocol": _description(videos, settings, balls),
    }


def shown_context(videos: Videos, settings: Settings) -> np.ndarray:
    """The frames from which a free run starts."""
    groups = _groups(videos, settings, None)
    return np.concatenate([group.shown[:, : settings.eval.context].copy() for group in groups])


def _forecast_of(predictor: Predictor, settings: Settings) -> Forecast:
    return lambda context, horizon: predictor.predict(context, horizon, settings.seed)


def _baselines(settings: Settings) -> dict[str, Forecast]:
    train = load_split(settings, "train", _MEAN_FRAME_VIDEOS)
    starts = (video.span(0, min(video.length, 1000)) for video in train.items)
    mean_frame = np.mean([train.to_unit(start.raw()).mean(0) for start in starts], axis=0)

    def repeating(choose: Callable[[np.ndarray], np.ndarray]) -> Forecast:
        return lambda context, horizon: np.repeat(choose(context[:, -1:]), horizon, axis=1)

    return {
        "blank": repeating(np.zeros_like),
        "mean_frame": repeating(lambda last: np.broadcast_to(mean_frame, last.shape)),
        "last_frame": repeating(lambda last: last),
    }


def _balls_in(videos: Videos, settings: Settings) -> Balls | None:
    data = settings.data
    if not data.path:
        return Balls(data.balls, data.radius * data.size / BOX)
    sample = videos.read(0, _GROUP)
    return Balls.seen_in(sample) if shows_balls(sample) else None


def _groups(videos: Videos, settings: Settings, balls: Balls | None) -> Iterator[_Group]:
    for first in range(0, len(videos), _GROUP):
        truth, positions, events = videos.read(first, _GROUP), None, None
        shown = add_noise(
            truth, settings.data.noise, np.random.default_rng([settings.data.seed, first])
        )
        if balls:
            if videos.positions is None:
                positions = detect(truth).centres
            else:
                positions = videos.positions[first : first + _GROUP] * truth.shape[2] / BOX
            events = physics.event_kinds(positions, balls.radius)
        yield _Group(truth, shown, positions, events)


def _predictions(
    forecast: Forecast, group: _Group, scoring: EvalSettings
) -> Iterator[tuple[str, list[int], np.ndarray]]:
    """Yields each protocol's name, the numbers of the frames it predicts, and those frames."""
    targets = one_step_targets(group.truth.shape[1], scoring)
    windows = (group.shown[:, target - scoring.context : target] for target in targets)
    yield "one_step", targets, np.concatenate([forecast(window, 1) for window in windows], axis=1)
    future = forecast(group.shown[:, : scoring.context], scoring.horizon)
    yield "rollout", list(range(scoring.context, scoring.clip_frames)), future


def _all_predictions(
    forecasts: dict[str, Forecast], group: _Group, settings: Settings
) -> Iterator[tuple[str, str, list[int], np.ndarray]]:
    scoring = settings.eval
    for name, forecast in forecasts.items():
        for protocol, frames, predicted in _predictions(forecast, group, scoring):
            yield name, protocol, frames, predicted
    if not settings.data.path:
        frames = list(range(scoring.context, scoring.clip_frames))
        yield "floor", "rollout", frames, group.truth[:, frames]
        if scoring.context >= oracle.MIN_CONTEXT:
            context = group.shown[:, : scoring.context]
            future = oracle.oracle_future(context, scoring.horizon, settings.data.world)
            yield "oracle", "rollout", frames, future


def _scores(predicted: np.ndarray, group: _Group, frames: list[int], protocol: str) -> Scores:
    if group.positions is None or group.events is None:
        return score_frames(predicted, group.truth[:, frames], balls=False)
    scores = score_frames(predicted, group.truth[:, frames], True, group.positions[:, frames])
    events = group.events[:, frames]
    # In a free run an error outlives its cause, so a frame takes the hardest event so far.
    return scores | {"event": np.maximum.accumulate(events, 1) if protocol == "rollout" else events}


def _description(videos: Videos, settings: Settings, balls: Balls | None) -> dict[str, Any]:
    scoring, data = settings.eval, settings.data
    whole = len(load_split(settings, scoring.split)) if data.path else data.videos_in(scoring.split)
    return {
        "split": scoring.split,
        "videos": len(videos),
        "videos_in_split": whole,
        "context": scoring.context,
        "horizon": scoring.horizon,
        "window_stride": scoring.window_stride,
        "one_step_targets": one_step_targets(int(videos.lengths[0]), scoring),
        "full": len(videos) == whole and scoring.window_stride == 1,
        "balls": balls and dataclasses.asdict(balls),
    }
