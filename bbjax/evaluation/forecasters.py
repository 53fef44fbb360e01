"""What the protocol can score: a trained model, or any function."""

import math
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from bbjax.errors import require
from bbjax.metrics.base import Forecast

_CALL_VIDEOS = 16
_CALL_VALUES = 2**26


class Forecaster(Protocol):
    """The part of a `Predictor` that scoring uses."""

    def predict(
        self, context: np.ndarray, horizon: int, seed: int, samples: int | None = None
    ) -> np.ndarray: ...

    def stream(
        self, context: np.ndarray, horizon: int, seed: int
    ) -> Iterator[tuple[int, int, np.ndarray]]: ...


class FunctionForecaster:
    """A function `(context, horizon) -> frames`, whose result is clipped as a model's is."""

    def __init__(self, function: Forecast) -> None:
        self._function = function

    def predict(
        self, context: np.ndarray, horizon: int, seed: int = 0, samples: int | None = None
    ) -> np.ndarray:
        """For `samples`, the function gets so many copies of each video in one call."""
        if samples:
            copies = self.predict(np.concatenate([context] * samples), horizon)
            return copies.reshape(samples, -1, *copies.shape[1:])
        # A view would let the function change the truth, or reach its later frames.
        found = self._function(np.array(context, np.float32), horizon)
        future = np.asarray(found.detach().cpu() if hasattr(found, "detach") else found, np.float32)
        shape = (len(context), horizon, *context.shape[2:])
        require(
            future.shape == shape,
            f"asked for a horizon of {horizon}, the function must return {shape}, "
            f"as N, T, H, W, C; not {future.shape}",
        )
        future = np.where(np.isinf(future), np.nan, future)  # Clipping would hide the failure.
        low, high = future[:, 0].min(), future[:, 0].max()
        require(
            not (low <= -0.5 or high >= 2),
            f"the function must return frames in [0, 1], not from {low:g} to {high:g}",
        )
        return future.clip(0, 1)

    def stream(
        self, context: np.ndarray, horizon: int, seed: int = 0
    ) -> Iterator[tuple[int, int, np.ndarray]]:
        """A function keeps no state to go on from, so each call has the whole horizon."""
        fitting = _CALL_VALUES // (horizon * math.prod(context.shape[2:]))
        videos = min(_CALL_VIDEOS, max(1, fitting))
        for first in range(0, len(context), videos):
            yield first, 0, self.predict(context[first : first + videos], horizon)
