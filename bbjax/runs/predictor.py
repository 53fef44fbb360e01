"""A model with its weights: NumPy videos in, NumPy videos out."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bbjax.errors import require
from bbjax.models.base import Carry, Model, Variables
from bbjax.nn.cpu.compiler import jit_for, pass_clips

_CHUNK_FRAMES = 100
_BATCH_VIDEOS = 16
_LARGE_BATCH_VIDEOS = 64
_CHUNK_VALUES = 2**24


def _read(model: Model, variables: Variables, context: jax.Array, key: jax.Array) -> Carry:
    return model.apply(variables, context, key, method="read", rngs=key)


def _advance(
    model: Model, steps: int, variables: Variables, carry: Carry, key: jax.Array, frame: int
) -> Any:
    key = jax.random.fold_in(key, frame)  # For layers that always sample, as dropout may.
    carry, frames = model.apply(variables, carry, steps, method="advance", rngs=key)
    return carry, jnp.where(jnp.isinf(frames), jnp.nan, frames).clip(0, 1)  # type: ignore[arg-type]


@functools.lru_cache(maxsize=32)  # Each checkpoint's Predictor finds its model compiled.
def _programs(model: Model) -> tuple[jax.stages.Wrapped, jax.stages.Wrapped]:
    return jit_for(model, _read, static_argnums=0), jit_for(model, _advance, static_argnums=(0, 1))


class Predictor:
    """A trained model, as `bbjax.load` returns it.

    Attributes:
        model: The Flax module.
        variables: Its weights.
        precision: The precision of matrix products: "default", "highest" or "bfloat16".
        origin: The config and the record of its training, if it was loaded.
    """

    def __init__(
        self, model: Model, variables: Variables, precision: str = "default", origin: Any = None
    ) -> None:
        self.origin = origin
        self.model, self.variables, self.precision = model, jax.device_put(variables), precision

    def predict(self, context: np.ndarray, horizon: int = 20, seed: int = 0) -> np.ndarray:
        """Predicts the frames that follow.

        Args:
            context: `[N, T, H, W, C]` floats in [0, 1].
            horizon: How many frames to predict.
            seed: Fixes the prediction of a model that samples.

        Returns:
            `[N, horizon, H, W, C]` float32 in [0, 1].
        """
        pieces = self.stream(context, horizon, seed)
        future = np.empty((len(context), horizon, *self.model.frame_shape), np.float32)
        for video, frame, frames in pieces:
            future[video : video + len(frames), frame : frame + frames.shape[1]] = frames
        return future

    def stream(
        self, context: np.ndarray, horizon: int, seed: int = 0, offset: int = 0
    ) -> Iterator[tuple[int, int, np.ndarray]]:
        """`predict` in bounded memory: yields `(first video, first frame, frames)` in order.

        If the context is part of a larger one, `offset` is the number of its first video there.
        """
        context = np.asarray(context)
        self.require_fitting(context.shape)
        require(horizon >= 1, f"the horizon must be at least 1, not {horizon}")
        require(0 <= seed < 2**31, f"the seed must be from 0 up to 2^31, not {seed}")
        require(
            context.min() >= -1e-3 and context.max() <= 1 + 1e-3,
            f"the context must be in [0, 1], but runs from {context.min()} to {context.max()}",
        )
        return self._pieces(context.astype(np.float32, copy=False), horizon, seed, offset)

    def require_fitting(self, shape: tuple[int, ...]) -> None:
        """Refuses a context shape that the model cannot read."""
        require(len(shape) == 5 and shape[0], f"the context must be [N, T, H, W, C], not {shape}")
        sizes = [" x ".join(map(str, size)) for size in (self.model.frame_shape, shape[2:])]
        require(sizes[0] == sizes[1], f"the model takes frames of {sizes[0]}, not {sizes[1]}")
        least = self.model.min_context
        require(shape[1] >= least, f"the model needs {least} or more frames, not {shape[1]}")

    def _batch_videos(self) -> int:
        if not self.model.averages_clips:
            return _BATCH_VIDEOS  # What a model samples for a seed depends on this.
        return pass_clips(self.model) or _LARGE_BATCH_VIDEOS

    def _pieces(
        self, context: np.ndarray, horizon: int, seed: int, offset: int
    ) -> Iterator[tuple[int, int, np.ndarray]]:
        batch = min(len(context), self._batch_videos())
        room = max(1, _CHUNK_VALUES // (batch * math.prod(self.model.frame_shape)))
        chunk = min(horizon, _CHUNK_FRAMES, room)
        precision = functools.partial(jax.default_matmul_precision, self.precision)
        read, advance = _programs(self.model)
        for first in range(0, len(context), batch):
            # The last batch and the last chunk run at full size too, so each compiles once.
            videos = context.take(range(first, first + batch), axis=0, mode="clip")
            key = jax.random.key(seed)
            key = jax.random.fold_in(key, offset + first) if offset + first else key
            with precision():
                carry = read(self.model, self.variables, videos, key)
            for frame in range(0, horizon, chunk):
                with precision():
                    carry, frames = advance(self.model, chunk, self.variables, carry, key, frame)
                yield first, frame, np.asarray(frames)[: len(context) - first, : horizon - frame]
