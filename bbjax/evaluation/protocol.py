"""The paper's two protocols, applied alike to a model and to the yardsticks beside it."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from bbjax.bars import bar
from bbjax.config.keys import EvalSettings
from bbjax.datasets.base import Dataset
from bbjax.datasets.trajectories import Trajectories
from bbjax.errors import require
from bbjax.evaluation.baselines import baselines, is_black
from bbjax.evaluation.ensembles import score_ensemble
from bbjax.evaluation.forecasters import Forecaster, FunctionForecaster
from bbjax.evaluation.long_run import long_run
from bbjax.evaluation.remembered import key_of, remembered
from bbjax.evaluation.scoring import Scorer, named_metrics
from bbjax.metrics.base import Forecast, MetricFunction, Scores, joined
from bbjax.metrics.field_set import FieldMetrics
from bbjax.metrics.pixels import mse
from bbjax.nn.machine import cores
from bbjax.runs.threads import in_order

Predicted = Iterator[tuple[str, str, list[int], np.ndarray]]  # A name, then as in `predictions`.

_CALL_VALUES = 2**25
_MOST_THREADS = 8  # Each holds a group of videos.
_SAMPLE_VIDEOS = 16
_VALIDATION_WINDOWS = 4
_RESERVED = (
    "model",
    "one_step",
    "rollout",
    "baselines",
    "long_run",
    "protocol",
    "references",
    "ensemble",
)


def one_step_targets(length: int, scoring: EvalSettings) -> list[int]:
    """The frames to predict one at a time. The paper stops one short of the last: 10 to 38."""
    return list(range(scoring.context, max(length - 1, scoring.context + 1), scoring.window_stride))


def predictions(
    forecast: Forecast, shown: np.ndarray, scoring: EvalSettings, together: bool = False
) -> Iterator[tuple[str, list[int], np.ndarray]]:
    """Yields each protocol's name, the numbers of the frames it predicts, and those frames.

    `together` puts many windows of a video into one call. That is quicker, and is only for a model
    that cannot let one clip of a batch see another: a later window holds an earlier one's answer.
    """
    targets = one_step_targets(shown.shape[1], scoring)
    windows = [shown[:, target - scoring.context : target] for target in targets]
    size = max(1, together * _CALL_VALUES // windows[0].size)
    calls = (np.concatenate(windows[at : at + size]) for at in range(0, len(windows), size))
    found = np.concatenate([forecast(call, 1) for call in calls])
    yield "one_step", targets, found.reshape(-1, len(shown), *found.shape[2:]).swapaxes(0, 1)
    future = forecast(shown[:, : scoring.context], scoring.horizon)
    yield "rollout", list(range(scoring.context, scoring.clip_frames)), future


def validate(
    model: Forecaster, source: Dataset, videos: Trajectories, scoring: EvalSettings, seed: int
) -> dict[str, Any]:
    """The two errors by which training picks its best checkpoint."""
    stride = max(1, (int(videos.lengths[0]) - scoring.context) // _VALIDATION_WINDOWS + 1)
    scoring, forecast = dataclasses.replace(scoring, window_stride=stride), _seeded(model, seed)
    errors = collections.defaultdict(list)
    for first, group in videos.groups():
        truth = group.read()
        for name, frames, predicted in predictions(forecast, source.shown(truth, first), scoring):
            errors[name].append(mse(predicted, truth[:, frames]))
            if name == "one_step":
                errors["light"].append(mse(predicted, 0 * truth[:, frames]))
                errors["true_light"].append(mse(np.zeros(1), truth[:, frames]))
    mean = {name: float(np.concatenate(values).mean()) for name, values in errors.items()}
    return {
        "one_step_mse": mean["one_step"],
        "rollout_mse": mean["rollout"],
        "stuck_on_black": is_black(mean["light"], mean["true_light"]),
    }


def scorer_for(
    source: Dataset, scoring: EvalSettings, metrics: Mapping[str, MetricFunction] | None = None
) -> Scorer:
    added = named_metrics(scoring.metrics) | dict(metrics or {})
    if scale := source.scale:
        return Scorer(FieldMetrics(scale.labels, scoring.thresholds, scoring.neighbourhood), added)
    require(not scoring.thresholds, "eval.thresholds is for fields: set data.scale")
    return Scorer(source.metrics(source.split(scoring.split, _SAMPLE_VIDEOS)), added)


def evaluate(
    model: Forecaster,
    source: Dataset,
    scoring: EvalSettings,
    seed: int = 0,
    metrics: Mapping[str, MetricFunction] | None = None,
) -> dict[str, Any]:
    """Scores a model, the baselines, and the references that the source offers."""
    videos = source.split(scoring.split, scoring.videos)
    scorer = scorer_for(source, scoring, metrics)
    simple, references = baselines(source), source.references(scoring.context)
    taken = [name for name in references if name in (*simple, *_RESERVED)]
    require(not taken, f"a reference cannot be named {', '.join(taken)}")
    rivals, light = _Yardsticks(references, simple), np.zeros(2)
    forecast = _seeded(model, seed)
    key = key_of(source, videos, scorer, scoring, simple["mean_frame"])
    together = getattr(model, "takes_clips_apart", False)
    # With no key, a user's code takes part, and it may not be safe on several threads.
    threads = min(cores(), _MOST_THREADS) if key else 1

    def of_model(group: Trajectories, truth: np.ndarray, shown: np.ndarray) -> Predicted:
        for protocol, frames, predicted in predictions(forecast, shown, scoring, together):
            if protocol == "one_step":
                light[:] += [np.square(predicted).sum(), np.nansum(np.square(truth[:, frames]))]
            yield "model", protocol, frames, predicted

    def of_rivals(wanted: Callable[[], bool]) -> dict[str, Any]:
        groups = itertools.takewhile(lambda _: wanted(), videos.groups())
        predict = functools.partial(rivals.predict, scoring)
        return _summaries(predict, groups, source, scorer, threads)

    extras: dict[str, Any] = {}
    with remembered(key, of_rivals, aside=not source.is_recorded) as of_yardsticks:
        groups = bar(list(videos.groups()), desc="scoring", leave=False)
        results: dict[str, Any] = _summaries(of_model, groups, source, scorer, threads)["model"]
        if scoring.long_videos and scoring.long_steps:
            extras["long_run"] = long_run(model, source, videos, scorer, scoring, seed)
        if scoring.samples:
            extras["ensemble"] = score_ensemble(model, source, videos, scorer, scoring, seed)
        others = of_yardsticks()
    results["baselines"] = {name: others.pop(name) for name in simple}
    extras = others | {"references": list(others)} | extras
    extras["stuck_on_black"] = is_black(*light.tolist())
    extras["protocol"] = _description(source, videos, scoring) | scorer.measures.description
    return results | extras


def _summaries(
    predict: Callable[[Trajectories, np.ndarray, np.ndarray], Predicted],
    groups: Iterable[tuple[int, Trajectories]],
    source: Dataset,
    scorer: Scorer,
    threads: int,
) -> dict[str, Any]:
    """By name and protocol, for what `predict(group, truth, shown)` yields."""

    def scored(name: str, protocol: str, predicted: np.ndarray, truth: Any, known: Scores) -> Any:
        if source.scale:
            known["forecast"] = source.scale.from_unit(predicted)
            predicted = predicted.clip(0, 1)
        return name, protocol, scorer.score(predicted, truth, known)

    def jobs() -> Iterator[Callable[[], Any]]:
        for first, group in groups:
            truth = group.read()
            facts, shown = scorer.measures.facts(truth, group.states), source.shown(truth, first)
            facts |= {"observed": group.raw()} if source.scale else {}
            for name, protocol, frames, predicted in predict(group, truth, shown):
                known = _at(facts, frames)
                yield functools.partial(scored, name, protocol, predicted, truth[:, frames], known)

    parts: dict[str, dict[str, list[Scores]]] = collections.defaultdict(dict)
    for name, protocol, scores in in_order(jobs(), threads):
        parts[name].setdefault(protocol, []).append(scores)
    return {
        name: {p: scorer.summarise(joined(scores), p == "rollout") for p, scores in part.items()}
        for name, part in parts.items()
    }


def _seeded(model: Forecaster, seed: int) -> Forecast:
    """Each call has a seed of its own, or all videos and windows would share their samples."""
    rng = np.random.default_rng(seed)
    return lambda context, horizon: model.predict(context, horizon, int(rng.integers(2**31)))


def _at(facts: Scores, frames: list[int]) -> Scores:
    return {name: values[:, frames] for name, values in facts.items()}


class _Yardsticks(NamedTuple):
    references: Mapping[str, Forecast]
    baselines: Mapping[str, Forecast]

    def predict(
        self, scoring: EvalSettings, group: Trajectories, truth: np.ndarray, shown: np.ndarray
    ) -> Predicted:
        # A baseline needs no scale, and so must not suffer from its limits.
        plain = shown + group.scale.to_unit(group.raw()) - truth if group.scale else shown
        for name, forecast in self.baselines.items():
            yield from ((name, *found) for found in predictions(forecast, plain, scoring))
        context, frames = (
            shown[:, : scoring.context],
            list(range(scoring.context, scoring.clip_frames)),
        )
        for name, forecast in self.references.items():
            yield (
                name,
                "rollout",
                frames,
                FunctionForecaster(forecast).predict(context, scoring.horizon),
            )
        if group.states:  # True frames against true states: what measuring itself costs.
            yield "floor", "rollout", frames, truth[:, frames]


def _description(source: Dataset, videos: Trajectories, scoring: EvalSettings) -> dict[str, Any]:
    whole = source.count(scoring.split)
    return {
        "split": scoring.split,
        "videos": len(videos),
        "videos_in_split": whole,
        "context": scoring.context,
        "horizon": scoring.horizon,
        "window_stride": scoring.window_stride,
        "one_step_targets": one_step_targets(int(videos.lengths[0]), scoring),
        "full": len(videos) == whole and scoring.window_stride == 1,
    }
