"""A few predictions kept beside the scores, so that a report needs neither model nor data."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bbjax.data.simulation import SPLITS
from bbjax.data.splits import load_split
from bbjax.data.videos import to_bytes
from bbjax.evaluation.protocol import shown_context
from bbjax.files import replacing
from bbjax.models.predictor import Predictor
from bbjax.settings import Settings

ANIMATION_STEPS = 200
_VIDEOS = 3
_LONGEST_SIDE = 128


class Samples(NamedTuple):
    """uint8 videos `[N, T, H, W, C]`, thinned if their frames are large.

    Attributes:
        context: What the model was shown.
        truth: What followed. A user's video may end before the animation does.
        rollout: The free run from `context`.
        one_step: The first frames of `truth`, each predicted from the true frames before it.
    """

    context: np.ndarray
    truth: np.ndarray
    rollout: np.ndarray
    one_step: np.ndarray


def save_samples(path: Path, predictor: Predictor, settings: Settings) -> None:
    context, horizon = settings.eval.context, settings.eval.horizon
    steps = max(ANIMATION_STEPS, horizon)
    if not settings.data.path:  # The same test videos, run on for longer.
        frames = max(settings.data.frames, context + steps)
        few: dict[str, Any] = {f"{split}_videos": _VIDEOS for split in SPLITS}
        data = dataclasses.replace(settings.data, source="simulate", frames=frames, **few)
        settings = dataclasses.replace(settings, data=data)
    videos = load_split(settings, settings.eval.split, _VIDEOS)
    truth, shown = videos.read(), shown_context(videos, settings)
    thin = -(-max(videos.frame_shape[:2]) // _LONGEST_SIDE)

    def kept(frames: np.ndarray) -> np.ndarray:
        return to_bytes(frames[:, :, ::thin, ::thin])

    windows = (truth[:, start : start + context] for start in range(horizon))
    samples = Samples(
        kept(shown),
        kept(truth[:, context : context + steps]),
        kept(predictor.predict(shown, steps, settings.seed)),
        np.concatenate([kept(predictor.predict(w, 1, settings.seed)) for w in windows], axis=1),
    )
    with replacing(path) as temporary:
        np.savez_compressed(temporary, **samples._asdict())


def load_samples(path: Path) -> Samples:
    with np.load(path, allow_pickle=False) as archive:
        return Samples(**archive)
