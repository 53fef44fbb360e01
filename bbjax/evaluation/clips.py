"""The paper's two protocols on a few held-out clips: one step ahead, and a rollout."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bbjax.config.keys import EvalSettings
from bbjax.datasets.base import Dataset
from bbjax.datasets.trajectories import Trajectories
from bbjax.evaluation.forecasters import Forecaster
from bbjax.metrics.base import Forecast

_CALL_VALUES = 2**25


class Clips(NamedTuple):
    """Arrays `[N, T, H, W, C]`. Fields are in their units, and pictures in [0, 1].

    Attributes:
        shown: The truth as a model sees it, with any `data.noise`.
        inputs: The given inputs, if there are any.
    """

    truth: np.ndarray
    shown: np.ndarray
    inputs: np.ndarray | None = None

    @classmethod
    def of(cls, dataset: Dataset, group: Trajectories, first: int) -> "Clips":
        truth = group.values()
        return cls(truth, dataset.shown(truth, first), group.inputs())

    def truth_at(self, frames: list[int], protocol: str, context: int) -> np.ndarray:
        """A frame counts as missing if all of its context is: no forecast could be made."""
        truth = self.truth[:, frames]
        if np.isnan(self.shown.max()):
            empty = np.isnan(self.shown).all((2, 3, 4))
            for step, end in enumerate(
                frames if protocol == "one_step" else [context] * len(frames)
            ):
                truth[empty[:, end - context : end].all(1), step] = np.nan
        return truth


def one_step_targets(length: int, scoring: EvalSettings, overlap: int = 1) -> list[int]:
    """The frames to predict one at a time. The paper stops one short of the last: 10 to 38.

    Where clips overlap, a later window is the first of another clip.
    """
    end = scoring.context + 1 if overlap > 1 else max(length - 1, scoring.context + 1)
    return list(range(scoring.context, end, scoring.window_stride))


def predictions(
    forecast: Forecast,
    clips: Clips,
    scoring: EvalSettings,
    overlap: int = 1,
    together: bool = False,
) -> Iterator[tuple[str, list[int], np.ndarray]]:
    """Yields each protocol's name, the numbers of the frames that it predicts, and those frames.

    `together` puts many windows of a clip into one call. That is quicker, and is only for a model
    that cannot let one clip of a batch see another: a later window holds an earlier one's answer.
    """

    def from_frames(ends: list[int], horizon: int) -> np.ndarray:
        def windows(array: np.ndarray, after: int) -> np.ndarray:
            return np.concatenate([array[:, end - scoring.context : end + after] for end in ends])

        given = [] if clips.inputs is None else [windows(clips.inputs, horizon)]
        return forecast(windows(clips.shown, 0), horizon, *given)

    count, length = clips.shown.shape[:2]
    targets = one_step_targets(length, scoring, overlap)
    if overlap == 1:
        size = max(1, together * _CALL_VALUES // clips.shown[:, : scoring.context].size)
        calls = (from_frames(targets[at : at + size], 1) for at in range(0, len(targets), size))
        found = np.concatenate(list(calls))
        yield "one_step", targets, found.reshape(-1, count, *found.shape[2:]).swapaxes(0, 1)
    future = from_frames([scoring.context], scoring.horizon)
    if overlap > 1:
        yield "one_step", targets, future[:, :1]
    yield "rollout", list(range(scoring.context, scoring.clip_frames)), future


def seeded(model: Forecaster, seed: int) -> Forecast:
    """Each call has a seed of its own, or all clips and windows would share their samples."""
    rng = np.random.default_rng(seed)
    return lambda context, horizon, inputs=None: model.predict_values(
        context, horizon, int(rng.integers(2**31)), None, inputs
    )
