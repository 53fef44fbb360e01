"""Training regimes, as masks computed from the step: a new level never recompiles."""

import jax
import jax.numpy as jnp

from bbjax.config.keys import TrainSettings
from bbjax.models.base import Lesson


def lesson_for(train: TrainSettings, step: jax.Array, key: jax.Array) -> Lesson:
    """Which inputs are the model's own at this step, and which predictions count."""
    placement_key, model_key = jax.random.split(key)
    frame = jnp.arange(train.clip_frames - 1)  # Each input frame; it predicts `frame + 1`.
    level = step // train.level_steps
    own_input, counted = frame >= train.context, jnp.ones(len(frame), bool)
    if train.regime == "forced":
        own_input = jnp.zeros(len(frame), bool)
    elif train.regime == "curriculum":
        length = jnp.minimum(level, train.horizon - 1)
        start = len(frame) - length
        if train.placement == "random":
            start = jax.random.randint(placement_key, (), train.context, start + 1)
        own_input = (frame >= start) & (frame < start + length)
    elif train.regime == "sampled":
        own_input &= jax.random.uniform(placement_key, frame.shape) < step / train.level_steps
    elif train.regime == "growing":
        counted = frame < train.context + level
    return Lesson(
        own_input, counted.astype(jnp.float32), step, model_key, train.context, train.remat
    )
