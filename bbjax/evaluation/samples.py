"""A few predictions kept beside the scores, so that a report needs neither model nor data."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from bbjax.config.keys import EvalSettings
from bbjax.data.source import Source
from bbjax.data.videos import to_bytes
from bbjax.evaluation.forecasters import Forecaster
from bbjax.files import replacing

ANIMATION_STEPS = 200
_VIDEOS = 3
_LONGEST_SIDE = 128


class Samples(NamedTuple):
    """uint8 videos `[N, T, H, W, C]`, thinned if their frames are large.

    Attributes:
        context: What the model was shown.
        truth: What followed.
        rollout: The free run from `context`, for as long.
        one_step: The first frames of `truth`, each predicted from the true frames before it.
    """

    context: np.ndarray
    truth: np.ndarray
    rollout: np.ndarray
    one_step: np.ndarray


def take_samples(model: Forecaster, source: Source, scoring: EvalSettings, seed: int) -> Samples:
    context, horizon = scoring.context, scoring.horizon
    frames = context + max(ANIMATION_STEPS, horizon)
    truth = source.extended(scoring.split, _VIDEOS, frames).read()[:, :frames]
    shown, thin = source.shown(truth, 0), -(-max(source.frame_shape[:2]) // _LONGEST_SIDE)

    def kept(frames: np.ndarray) -> np.ndarray:
        return to_bytes(frames[:, :, ::thin, ::thin])

    windows = (shown[:, start : start + context] for start in range(horizon))
    return Samples(
        kept(shown[:, :context]),
        kept(truth[:, context:]),
        kept(model.predict(shown[:, :context], truth.shape[1] - context, seed)),
        np.concatenate([kept(model.predict(window, 1, seed)) for window in windows], axis=1),
    )


def save_samples(path: Path, samples: Samples) -> None:
    with replacing(path) as temporary:
        np.savez_compressed(temporary, **samples._asdict())


def load_samples(path: Path) -> Samples:
    with np.load(path, allow_pickle=False) as archive:
        samples = Samples(**archive)
    # A stored free run may outlast its video.
    return samples._replace(rollout=samples.rollout[:, : samples.truth.shape[1]])
