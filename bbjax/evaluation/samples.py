"""A few forecasts kept beside the scores, so that a report needs neither model nor data."""

import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from bbjax import plugins
from bbjax.config.keys import EvalSettings
from bbjax.datasets.base import Dataset
from bbjax.datasets.trajectories import to_bytes
from bbjax.evaluation.forecasters import isolate_clips
from bbjax.files import replacing, to_json
from bbjax.models.base import Model, Variables
from bbjax.nn.kernels.compiler import quick_to_compile
from bbjax.runs.folder import read_samples
from bbjax.runs.forecaster import Forecaster, Query, collect
from bbjax.runs.predictor import Predictor

_ANIMATION_STEPS = 200
_TRACKED_STEPS = 60
_VIDEOS = 3
_LONGEST_SIDE = 128
_EMPTY = np.zeros(0, np.uint8)


class Samples(NamedTuple):
    """`[N, T, H, W, C]`, thinned if frames are large: bytes, or a field's floats in its units.

    Attributes:
        context: What the model was shown.
        truth: What followed.
        rollout: The free run from `context`, for as long.
        one_step: Of pictures: the first frames of `truth`, each from the true frames before it.
        members: Samples of the first future, if an ensemble was scored.
        field: For data that is not pictures, what its scorer says of its channels and coordinates.
        tracks: For a model that has objects, their (x, y) `[T, K, 2]` in the first frames of the
            first rollout, in the thinned pixels. It is NaN where one is not present.
        masks: Their masks, as bytes `[T, K, H, W]`.
    """

    context: np.ndarray
    truth: np.ndarray
    rollout: np.ndarray
    one_step: np.ndarray = _EMPTY
    members: np.ndarray = _EMPTY
    field: Any = None
    tracks: np.ndarray = _EMPTY
    masks: np.ndarray = _EMPTY

    @property
    def horizon(self) -> int:
        """How many steps of the rollout were scored."""
        frames = self.one_step if self.one_step.size else self.truth
        return int(frames.shape[1])


def take_samples(model: Forecaster, dataset: Dataset, scoring: EvalSettings, seed: int) -> Samples:
    """Makes the few forecasts that a report shows, in the way of the dataset's scorer.

    Args:
        model: What was scored.
        dataset: What it was scored on.
        scoring: The protocol.
        seed: Fixes the forecasts of a model that samples.
    """
    return plugins.load(dataset.domain.scorer).take_samples(model, dataset, scoring, seed)


def sample_pictures(
    model: Forecaster, dataset: Dataset, scoring: EvalSettings, seed: int
) -> Samples:
    """Does `take_samples` for pictures. Simulated videos run on, to give a longer animation."""
    context = scoring.context
    length = context + max(_ANIMATION_STEPS, scoring.horizon)
    videos = dataset.extended(scoring.split, _VIDEOS, length)
    truth = videos.values()[:, :length]
    shown = dataset.shown(truth, 0)
    inputs = videos.inputs()
    stride = math.ceil(max(dataset.frame_shape[:2]) / _LONGEST_SIDE)
    forecaster = isolate_clips(model, videos)

    def thin(frames: np.ndarray) -> np.ndarray:
        return to_bytes(frames[..., ::stride, ::stride, :])

    def predict(start: int, horizon: int, count: int, samples: int | None = None) -> np.ndarray:
        window = shown[:count, start : start + context]
        given = None if inputs is None else inputs[:count, start:]
        return thin(collect(forecaster, Query(window, horizon, seed, samples, given)))

    count = len(videos)
    samples = Samples(
        context=thin(shown[:, :context]),
        truth=thin(truth[:, context:]),
        rollout=predict(0, truth.shape[1] - context, count),
        one_step=np.concatenate([predict(at, 1, count) for at in range(scoring.horizon)], axis=1),
    )
    if scoring.samples:
        samples = samples._replace(members=predict(0, scoring.horizon, 1, scoring.samples)[:, 0])
    if isinstance(model, Predictor) and type(model.model).objects is not Model.objects:
        steps = min(samples.rollout.shape[1], max(scoring.horizon, _TRACKED_STEPS))
        objects = _follow_objects(model, Query(shown[:, :context], steps, seed, inputs=inputs))
        samples = samples._replace(
            tracks=np.where(objects.present[..., None], objects.position / stride, np.nan),
            masks=to_bytes(objects.mask[..., ::stride, ::stride]),
        )
    return samples


def _follow_objects(model: Predictor, query: Query) -> Any:
    """Returns the first video's `Objects` after each step, with time in place of the batch."""
    length = query.context.shape[1]
    past = None
    future = None
    if query.inputs is not None and model.model.num_inputs:
        past = query.inputs[:, :length]
        future = query.inputs[:, length : length + query.horizon].swapaxes(0, 1)

    def follow(variables: Variables, context: jax.Array) -> Any:
        traced = model.with_variables(variables)

        def step(state: Any, inputs: Any) -> tuple[Any, Any]:
            state, _ = traced.step(state, inputs=inputs)
            return state, jax.tree.map(lambda values: values[0], traced.objects(state))

        state = traced.start(context, key=jax.random.key(query.seed), inputs=past)
        return jax.lax.scan(step, state, future, length=query.horizon)[1]

    compiled = jax.jit(follow, compiler_options=quick_to_compile())
    return jax.device_get(compiled(model.variables, query.context))


def save_samples(path: Path, samples: Samples) -> None:
    """Writes samples to an `.npz`."""
    arrays: Any = samples._asdict() | {"field": to_json(samples.field, None)}
    with replacing(path) as temporary:
        np.savez_compressed(temporary, **arrays)


def load_samples(path: Path) -> Samples:
    """Reads what `save_samples` wrote."""
    arrays = read_samples(path)
    return Samples(**arrays | {"field": json.loads(str(arrays["field"]))})
