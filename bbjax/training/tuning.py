"""What a `NextFrame` model measures for itself: the data's statistics, and the noise it needs."""

import dataclasses
import logging

import numpy as np

from bbjax.config.keys import Settings
from bbjax.datasets.base import Dataset
from bbjax.datasets.trajectories import Trajectories
from bbjax.metrics.averages import finite_mean
from bbjax.models.base import Model
from bbjax.models.next_frame import TUNED, NextFrame
from bbjax.runs.predictor import Predictor
from bbjax.training.batches import Batches
from bbjax.training.devices import local_copy
from bbjax.training.step import TrainState

log = logging.getLogger(__name__)

_CLIPS = 128
_LEAST_SPREAD = 1e-3  # Of the data's range, for a channel that is all but constant.
_LEAST_INPUT_SPREAD = 0.05  # The clips may miss the few trajectories that span an input's range.
_LEAST_CHANGE = 1e-3  # Of the spread.
_ROLLOUTS, _STEPS = 2, 100
_ROUGHER = 3.0  # Than any true frame: the mark of an unstable rollout.
_RAISE, _MOST_GAIN = 3.0, 27.0


def calibrated(state: TrainState, model: Model, settings: Settings, source: Dataset) -> TrainState:
    """With each channel's mean, spread and usual change, from a sample of the training clips."""
    if not isinstance(model, NextFrame):
        return state
    pairs = {"batch_size": 1, "accumulate": 1, "context": 1, "horizon": 1, "by_change": False}
    train = dataclasses.replace(settings.train, clip_start="random", **pairs)  # type: ignore[arg-type]
    videos = source.training(0 if source.is_recorded else _CLIPS)
    batches, rows = Batches(videos, dataclasses.replace(settings, train=train)), []
    for number in range(_CLIPS):
        choice, _ = batches.choose(number)
        parts = videos.to_unit(batches.raw(choice)), batches.inputs(choice)
        rows.append(np.concatenate([_moments(part[0]) for part in parts if part is not None], 1))
    mean, square, change = np.nan_to_num(finite_mean(np.stack(rows), 0))
    least = [_LEAST_SPREAD] * model.frame_shape[-1] + [_LEAST_INPUT_SPREAD] * model.num_inputs
    spread = np.maximum(np.sqrt((square - mean**2).clip(0)), least)
    found = {"mean": mean, "spread": spread, "change": (change / spread).clip(_LEAST_CHANGE)}
    # A few violent steps raise the mean change, and noise of that size would drown the others.
    changes = (np.nan_to_num(np.stack(rows)[:, 2]) / spread)[:, : model.frame_shape[-1]].sum(1)
    calm = max(np.median(changes) / max(changes.mean(), 1e-30), 1 / _RAISE)
    return _with(state, **found, noise_gain=np.minimum(calm, 1))


def _moments(pair: np.ndarray) -> np.ndarray:
    first, second = pair.astype(float).reshape(2, -1, pair.shape[-1])
    parts = first, first**2, (second - first) ** 2
    mean, square, change = (finite_mean(part, 0) for part in parts)
    return np.stack([mean, square, np.sqrt(change)])


def retuned(model: Model, settings: Settings, held: Trajectories, state: TrainState) -> TrainState:
    """With more training noise, if a long rollout from validation frames is unstable."""
    if not (isinstance(model, NextFrame) and model.noise):
        return state
    variables, first = local_copy(state.variables), held.head(_ROLLOUTS)
    gain, change = (np.asarray(variables[TUNED][name]) for name in ("noise_gain", "change"))
    if _RAISE * gain > _MOST_GAIN:
        return state
    predictor = Predictor(model, variables, settings.precision, scale=held.scale)
    values, context = first.values(), settings.eval.context
    seen, found = ~np.isnan(values[:, :context]).all(1, keepdims=True), []
    pieces = predictor.stream_values(values[:, :context], _STEPS, inputs=first.inputs())
    with np.errstate(all="ignore"):
        for video, _, frames in pieces:
            rough = _roughness(np.where(seen[video : video + len(frames)], frames, np.nan))
            found.append(np.where(np.isfinite(frames).all(), rough, np.inf))
    unstable = np.max(found, 0) > _ROUGHER * _roughness(values)
    if not unstable[change[: len(unstable)] > _LEAST_CHANGE].any():
        return state
    gain = _RAISE * gain
    log.info("A validation rollout is unstable, so the noise rises to %.2g.", gain * model.noise)
    return _with(state, noise_gain=gain)


def _roughness(frames: np.ndarray) -> np.ndarray:
    """For each channel of `[N, T, H, W, C]`, the largest second difference along an axis."""
    bends = (np.abs(np.diff(frames, 2, axis)).reshape(-1, frames.shape[-1]) for axis in (2, 3))
    return np.fmax(*(np.array([np.fmax.reduce(c, initial=0) for c in bend.T]) for bend in bends))


def _with(state: TrainState, **values: np.ndarray) -> TrainState:
    found = {name: np.asarray(value, np.float32) for name, value in values.items()}
    variables = state.variables | {TUNED: state.variables[TUNED] | found}
    return dataclasses.replace(state, variables=variables)
