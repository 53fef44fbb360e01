"""A few predictions kept beside the scores, so that a report needs neither model nor data."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bbjax.config.keys import EvalSettings
from bbjax.datasets.base import Dataset
from bbjax.datasets.scaling import Scale
from bbjax.datasets.trajectories import never_seen, to_bytes
from bbjax.evaluation.forecasters import Forecaster
from bbjax.files import replacing

ANIMATION_STEPS = 200
FIELD_WHITE = 254
_VIDEOS = 3
_LONGEST_SIDE = 128


class Samples(NamedTuple):
    """uint8 videos `[N, T, H, W, C]`, thinned if their frames are large.

    Attributes:
        context: What the model was shown.
        truth: What followed.
        rollout: The free run from `context`, for as long.
        one_step: The first frames of `truth`, each predicted from the true frames before it.
        members: Samples of the first video's future, if an ensemble was scored.
        scale: A field's. Its values then end at `FIELD_WHITE`, and one more is a missing pixel.
    """

    context: np.ndarray
    truth: np.ndarray
    rollout: np.ndarray
    one_step: np.ndarray
    members: np.ndarray = np.zeros(0, np.uint8)
    scale: Scale | None = None


def take_samples(model: Forecaster, source: Dataset, scoring: EvalSettings, seed: int) -> Samples:
    context, horizon = scoring.context, scoring.horizon
    # A model of a field is not meant to run far beyond its horizon.
    frames = context + (horizon if source.scale else max(ANIMATION_STEPS, horizon))
    truth = source.extended(scoring.split, _VIDEOS, frames).read()[:, :frames]
    shown, thin = source.shown(truth, 0), -(-max(source.frame_shape[:2]) // _LONGEST_SIDE)
    unseen = never_seen(shown[:, :context, ::thin, ::thin])

    def kept(frames: np.ndarray, missing: np.ndarray | bool = False) -> np.ndarray:
        frames = frames[:, :, ::thin, ::thin]
        if not source.scale:
            return to_bytes(frames)
        return to_bytes(np.where(missing | np.isnan(frames), 1, frames * FIELD_WHITE / 255))

    windows = (shown[:, start : start + context] for start in range(horizon))
    samples = Samples(
        kept(shown[:, :context]),
        kept(truth[:, context:]),
        kept(model.predict(shown[:, :context], truth.shape[1] - context, seed), unseen),
        np.concatenate([kept(model.predict(window, 1, seed), unseen) for window in windows], 1),
        scale=source.scale,
    )
    if not scoring.samples:
        return samples
    members = model.predict(shown[:1, :context], horizon, seed, scoring.samples)
    return samples._replace(members=kept(members[:, 0], unseen[:1]))


def save_samples(path: Path, samples: Samples) -> None:
    arrays: Any = samples._asdict() | {
        "scale": json.dumps(samples.scale and samples.scale.to_list())
    }
    with replacing(path) as temporary:
        np.savez_compressed(temporary, **arrays)


def load_samples(path: Path) -> Samples:
    with np.load(path, allow_pickle=False) as archive:
        channels = json.loads(str(archive.get("scale", "null")))
        arrays: Any = dict(archive) | {"scale": channels and Scale.from_list(channels)}
    samples = Samples(**arrays)
    # A stored free run may outlast its video.
    return samples._replace(rollout=samples.rollout[:, : samples.truth.shape[1]])
