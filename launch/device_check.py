"""Whether the default device gives a model the loss, gradients and forecasts of the CPU."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

import bbjax
from bbjax.api.configs import load_settings
from bbjax.datasets.opening import open_dataset
from bbjax.models import build_model
from bbjax.models.paper.binary import BinaryModel
from bbjax.nn.machine import hardware
from bbjax.runs.predictor import Predictor
from bbjax.runs.trained import open_trained
from bbjax.training.gradient import make_gradient
from bbjax.training.regimes import lesson_for
from bbjax.training.step import fresh_variables
from benchmarks.case import TOLERANCE, largest_difference

# TF32 rounds the factors of a product to three digits, and a rollout makes that grow.
_TRAINED_TOLERANCE = 0.05

Gap = dict[str, float]


def untrained_gap(config: str, size: int) -> Gap:
    """The largest relative difference in a loss, its gradients and a forecast, in float32."""
    settings = load_settings(config)
    train = settings.train
    clips = bbjax.simulate(2, train.clip_frames, size=size).frames
    if settings.data.source == "digits":  # Balls are all alike, so rounding would pick the layers.
        clips = open_dataset(settings).split("validation", 2).read()
    model = build_model(settings.model, clips.shape[2:])

    def outcome(device: Any) -> Any:
        with jax.default_device(device), jax.default_matmul_precision("highest"):
            variables = jax.jit(lambda: fresh_variables(model, settings))()
            lesson = lesson_for(train, jax.numpy.int32(0), jax.random.key(0))
            found = jax.jit(make_gradient(model, train, None))(variables, clips, lesson)
            future = Predictor(model, variables, "highest").predict(clips[:, : train.context], 5)
            return jax.device_get(found[:2]), future

    ours, cpus = map(outcome, _devices())
    if isinstance(model, BinaryModel):  # Rounding may flip a sample, and all that follows from it.
        gap = largest_difference(ours[0][0], cpus[0][0])
        return {"difference": gap, "tolerance": _TRAINED_TOLERANCE}
    return {"difference": largest_difference(ours, cpus), "tolerance": TOLERANCE}


def trained_gap(source: str | Path, videos: int) -> Gap:
    """How far the MSE of trained weights, at the device's default precision, is from the CPU's."""
    trained = open_trained(source)
    settings = trained.config.settings
    if settings.data.source == "digits":  # Its model would make nothing of balls.
        frames = open_dataset(settings).extended("validation", videos, 30).read()
    else:
        frames = bbjax.simulate(videos, 30, size=trained.config.frame_shape[0]).frames

    def errors(device: Any, precision: str) -> np.ndarray:
        with jax.default_device(device):
            model = Predictor(trained.predictor().model, trained.variables, precision)
            by_step = bbjax.score(model.predict(frames[:, :10], 20), frames[:, 10:])["mse"].mean(0)
        return np.array([by_step[0], by_step.mean()])

    ours, cpus = map(errors, _devices(), ("default", "highest"))
    found = {"one_step_mse": ours[0], "rollout_mse": ours[1], "tolerance": _TRAINED_TOLERANCE}
    return found | {"difference": float(np.abs(ours / cpus - 1).max())}


def require_agreement(gaps: dict[str, Gap]) -> None:
    if wrong := [name for name, gap in gaps.items() if not gap["difference"] < gap["tolerance"]]:
        raise SystemExit(f"error: {hardware()} disagrees with the CPU on {', '.join(wrong)}")


def _devices() -> tuple[Any, Any]:
    return jax.devices()[0], jax.devices("cpu")[0]
