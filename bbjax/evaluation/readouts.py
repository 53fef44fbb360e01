"""A model's hidden states: how they look, and what a linear read-out finds in them."""

import collections
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from bbjax.config.keys import EvalSettings
from bbjax.datasets.base import Dataset
from bbjax.datasets.trajectories import Trajectories
from bbjax.errors import require
from bbjax.metrics.base import MetricSet, joined
from bbjax.models.base import Model, Variables
from bbjax.runs.predictor import Predictor

Layers = dict[str, np.ndarray]
Examples = tuple[np.ndarray, dict[str, np.ndarray]]  # Features, and the targets by name.

_MOST_CHANNELS = 10
_MOST_TIMES = 10
_FITTED_VIDEOS, _SCORED_VIDEOS, _GROUP = 384, 192, 16
_PENALTIES = 10.0 ** np.arange(-6, 2)


@functools.partial(jax.jit, static_argnums=0)
def _layers(model: Model, variables: Variables, context: jax.Array) -> Any:
    return model.apply(variables, context, method="inspect")


def _states(model: Model, variables: Variables, context: np.ndarray) -> Layers:
    return dict(jax.device_get(_layers(model, variables, context)))


def states_through_time(predictor: Predictor, dataset: Dataset, scoring: EvalSettings) -> Layers:
    """One held-out video's `frames`, their `times`, and each layer as `[T, H, W, channels]`."""
    model, context = predictor.model, scoring.context
    video = dataset.split(scoring.split, 1).read()
    times = np.arange(model.min_context, context + 1)[-_MOST_TIMES:]
    found = []
    for time in times:
        found.append(_states(model, predictor.variables, video[:, :time]))
        require(found[0], "this model has no convolutional state to show")
    layers = {
        name: np.stack([at[name][0, ..., :_MOST_CHANNELS] for at in found]) for name in found[0]
    }
    return {"times": times, "frames": video[0, times - 1], **layers}


def linear_readouts(
    predictor: Predictor, untrained: Variables, dataset: Dataset, scoring: EvalSettings
) -> dict[str, Any]:
    """How well each layer gives the true states at the end of the context, if they are known.

    It is fitted on training videos and scored on held-out ones, as are pixels and fresh weights.
    """
    model = predictor.model

    def layers_of(context: np.ndarray) -> Layers:
        pixels = {
            "last frame": context[:, -1],
            "last two frames": np.concatenate(list(context[:, -2:].swapaxes(0, 1)), -1),
        }
        fresh = {f"{k}, untrained": v for k, v in _states(model, untrained, context).items()}
        return _states(model, predictor.variables, context) | fresh | pixels

    videos = dataset.split("train", _FITTED_VIDEOS), dataset.split(scoring.split, _SCORED_VIDEOS)
    metrics = dataset.metrics(videos[0])
    if not (videos[0].states and metrics.declared.readout):
        return {}
    fitted, scored = (_examples(layers_of, part, metrics, scoring.context) for part in videos)
    return {
        "fitted_videos": len(videos[0]),
        "scored_videos": len(videos[1]),
        "split": scoring.split,
        "layers": {name: read_out(fitted[name], scored[name]) for name in fitted},
    }


def _examples(
    layers_of: Callable[[np.ndarray], Layers],
    videos: Trajectories,
    metrics: MetricSet,
    context: int,
) -> dict[str, Examples]:
    rng, parts = np.random.default_rng(0), collections.defaultdict(list)
    for _, group in videos.groups(_GROUP):
        states = {name: values[:, context - 1] for name, values in group.states.items()}
        for name, layer in layers_of(group.read()[:, :context]).items():
            parts[name].append(metrics.readout_examples(layer, states, rng))
    return {
        name: (np.concatenate([x for x, _ in found]), joined(y for _, y in found))
        for name, found in parts.items()
    }


def read_out(fitted: Examples, scored: Examples) -> dict[str, dict[str, float]]:
    """Ridge regression to each target; a quarter of `fitted` picks the penalty."""
    x, held_x = (np.asarray(features, float) for features, _ in (fitted, scored))
    part, found = 3 * len(x) // 4, {}
    for name, y in fitted[1].items():
        trial, final, held_y = _ridge(x[:part], y[:part]), _ridge(x, y), scored[1][name]
        errors = [np.square(trial(x[part:], penalty) - y[part:]).mean() for penalty in _PENALTIES]
        error = np.square(final(held_x, _PENALTIES[np.argmin(errors)]) - held_y).mean(0).sum()
        found[name] = {"r2": 1 - error / held_y.var(0).sum(), "error": np.sqrt(error)}
    return found


def _ridge(x: Any, y: Any) -> Callable[[np.ndarray, float], np.ndarray]:
    mean, scale = x.mean(0), x.std(0) + 1e-6
    scaled = (x - mean) / scale
    values, vectors = np.linalg.eigh(scaled.T @ scaled / len(x))
    turned = vectors.T @ (scaled.T @ (y - y.mean(0))) / len(x)
    return lambda new, penalty: (
        (new - mean) / scale @ (vectors @ (turned / (values + penalty)[:, None])) + y.mean(0)
    )
