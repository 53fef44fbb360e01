"""A model's hidden states: how they look, and what a linear read-out finds in them."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from bbjax.data.physics import BOX
from bbjax.data.splits import load_split
from bbjax.data.videos import Videos
from bbjax.errors import require
from bbjax.models.base import Model, Variables
from bbjax.models.predictor import Predictor
from bbjax.settings import Settings

Layers = dict[str, np.ndarray]

_MOST_CHANNELS = 10
_MOST_TIMES = 10
_FITTED_VIDEOS, _SCORED_VIDEOS, _GROUP = 384, 192, 16
_POINTS_PER_BALL = 8
_GRID = np.arange(-2, 3)
_GRID_STEP = 0.6  # Radii; the grid then spans a ball and its rim.
_PENALTIES = 10.0 ** np.arange(-6, 2)


@functools.partial(jax.jit, static_argnums=0)
def _layers(model: Model, variables: Variables, context: jax.Array) -> Any:
    return model.apply(variables, context, method="inspect")


def _states(model: Model, variables: Variables, context: np.ndarray) -> Layers:
    return dict(jax.device_get(_layers(model, variables, context)))


def states_through_time(predictor: Predictor, settings: Settings) -> Layers:
    """One held-out video's `frames`, their `times`, and each layer as `[T, H, W, channels]`."""
    model, context = predictor.model, settings.eval.context
    video = load_split(settings, settings.eval.split, 1).read()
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
    predictor: Predictor, untrained: Variables, settings: Settings
) -> dict[str, Any]:
    """How well each layer gives a ball's position and velocity at the end of the context.

    Balls have no order, so the read-out is local, as a convolution is: at a point on a ball, it
    maps the state on a small grid around the point to that ball's offset and velocity. It is
    fitted on training videos and scored on held-out ones, as are pixels and untrained weights.
    """
    model = predictor.model

    def sources(context: np.ndarray) -> Layers:
        pixels = {
            "last frame": context[:, -1],
            "last two frames": np.concatenate(list(context[:, -2:].swapaxes(0, 1)), -1),
        }
        fresh = {f"{k}, untrained": v for k, v in _states(model, untrained, context).items()}
        return _states(model, predictor.variables, context) | fresh | pixels

    splits = ("train", _FITTED_VIDEOS), (settings.eval.split, _SCORED_VIDEOS)
    videos = [load_split(settings, *split) for split in splits]
    fitted, scored = (_examples(sources, part, settings) for part in videos)
    return {
        "fitted_videos": len(videos[0]),
        "scored_videos": len(videos[1]),
        "split": settings.eval.split,
        "layers": {name: read_out(fitted[name], scored[name]) for name in fitted},
    }


def _examples(
    sources: Callable[[np.ndarray], Layers], videos: Videos, settings: Settings
) -> dict[str, list[np.ndarray]]:
    assert videos.positions is not None and videos.velocities is not None
    context, pixels = settings.eval.context, settings.data.size / BOX
    rng, parts = np.random.default_rng(0), []
    for first in range(0, len(videos), _GROUP):
        balls = [
            pixels * s[first : first + _GROUP, context - 1]
            for s in (videos.positions, videos.velocities)
        ]
        found = sources(videos.read(first, _GROUP)[:, :context])
        radius, size = pixels * settings.data.radius, settings.data.size
        parts.append(
            {k: around_balls(v, balls[0], balls[1], radius, size, rng) for k, v in found.items()}
        )
    return {
        name: [np.concatenate(arrays) for arrays in zip(*(p[name] for p in parts), strict=True)]
        for name in parts[0]
    }


def around_balls(
    state: np.ndarray,
    positions: np.ndarray,
    velocities: np.ndarray,
    radius: float,
    size: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Features from `[N, H, W, C]` at random points on each ball, and the targets in pixels."""
    cell = size / state.shape[1]
    positions, velocities = (a.repeat(_POINTS_PER_BALL, 1) for a in (positions, velocities))
    points = positions + rng.uniform(-1, 1, positions.shape) * radius / np.sqrt(2)
    cells = (points / cell).astype(int).clip(0, state.shape[1] - 1)
    grid = _GRID * max(1, round(_GRID_STEP * radius / cell))
    padded = np.pad(state, ((0, 0), (grid[-1],) * 2, (grid[-1],) * 2, (0, 0)))
    columns, rows = (cells[..., axis, None] + grid + grid[-1] for axis in (0, 1))
    video = np.arange(len(state)).reshape(-1, 1, 1, 1)
    features = padded[video, rows[..., :, None], columns[..., None, :]]
    targets = np.concatenate([positions - (cells + 0.5) * cell, velocities], -1).reshape(-1, 4)
    return features.reshape(len(targets), -1), targets


def read_out(fitted: Any, scored: Any) -> dict[str, dict[str, float]]:
    """Ridge regression from `(features, targets)`; a quarter of `fitted` picks the penalty."""
    (x, y), (held_x, held_y) = ([np.asarray(a, float) for a in pair] for pair in (fitted, scored))
    part = 3 * len(x) // 4
    trial, final = _ridge(x[:part], y[:part]), _ridge(x, y)
    found = {}
    for name, axes in (("position", slice(0, 2)), ("velocity", slice(2, 4))):
        errors = [np.square(trial(x[part:], p) - y[part:])[:, axes].mean() for p in _PENALTIES]
        error = (
            np.square(final(held_x, _PENALTIES[np.argmin(errors)]) - held_y)[:, axes].mean(0).sum()
        )
        found[name] = {"r2": 1 - error / held_y[:, axes].var(0).sum(), "error": np.sqrt(error)}
    return found


def _ridge(x: Any, y: Any) -> Callable[[np.ndarray, float], np.ndarray]:
    mean, scale = x.mean(0), x.std(0) + 1e-6
    scaled = (x - mean) / scale
    values, vectors = np.linalg.eigh(scaled.T @ scaled / len(x))
    turned = vectors.T @ (scaled.T @ (y - y.mean(0))) / len(x)
    return lambda new, penalty: (
        (new - mean) / scale @ (vectors @ (turned / (values + penalty)[:, None])) + y.mean(0)
    )
