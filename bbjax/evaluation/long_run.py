"""A long free run, measured in stretches beside true videos of the same age."""

from typing import Any

import numpy as np
from tqdm import tqdm

from bbjax.data.physics import trajectory
from bbjax.data.rendering import render
from bbjax.data.videos import Videos
from bbjax.evaluation.physics import liveliness
from bbjax.evaluation.scoring import Scores, joined, mean_and_error
from bbjax.models.predictor import Predictor
from bbjax.settings import Settings

STRETCH = 40
_GROUP = 16


def stretch_ends(steps: int) -> list[int]:
    """The last step of each measured stretch: 40, 100, 200, 500, 1000 and so on, and `steps`."""
    marks = [STRETCH, *(digit * 10**power for power in range(2, 9) for digit in (1, 2, 5))]
    return [mark for mark in marks if mark + STRETCH <= steps] + [steps]


def long_run(
    predictor: Predictor, context: np.ndarray, videos: Videos, settings: Settings, balls: int | None
) -> dict[str, Any]:
    """Runs on from `context`, the start of `videos`, and returns each measure by stretch."""
    ends = stretch_ends(settings.eval.long_steps)
    found: dict[int, list[Scores]] = {end: [] for end in ends}
    recent = context[:, :0]
    pieces = predictor.stream(context, ends[-1], settings.seed)
    total = len(context) * ends[-1]
    with tqdm(desc="long run", total=total, unit="frame", leave=False, disable=None) as bar:
        for _, first, frames in pieces:
            recent = np.concatenate([recent[:, -STRETCH:], frames], axis=1) if first else frames
            last = first + frames.shape[1]
            for end in (end for end in ends if first < end <= last):
                stretch = recent[:, : recent.shape[1] - (last - end)][:, -STRETCH:]
                found[end].append(liveliness(stretch, balls))
            bar.update(frames.shape[0] * frames.shape[1])
    return {
        "videos": len(context),
        "steps": ends,
        "model": _curves([joined(found[end]) for end in ends]),
        "truth": _curves(_true_stretches(videos, ends, settings, balls)),
    }


def _true_stretches(
    videos: Videos, ends: list[int], settings: Settings, balls: int | None
) -> list[Scores]:
    groups = range(0, len(videos), _GROUP)
    if videos.positions is None or videos.velocities is None:
        # A user's videos cannot be continued, so their own frames stand for every age.
        parts = (liveliness(videos.read(first, _GROUP)[:, -STRETCH:], balls) for first in groups)
        return [joined(parts)] * len(ends)
    data, now = settings.data, settings.eval.context - 1
    state, age, stretches = (videos.positions[:, now], videos.velocities[:, now]), 0, []
    for end in ends:
        while age < end:  # Counted back from `end`, so that the last leg is the stretch.
            leg = (end - age - 1) % STRETCH + 1
            path, speeds = trajectory(*state, leg + 1, data.radius)
            state, age = (path[:, -1], speeds[:, -1]), age + leg
        frames = (render(path[i : i + _GROUP, 1:], data.radius, data.size) for i in groups)
        stretches.append(joined(liveliness(group, balls) for group in frames))
    return stretches


def _curves(stretches: list[Scores]) -> dict[str, Any]:
    return {
        name: mean_and_error(np.stack([stretch[name] for stretch in stretches], axis=1))
        for name in stretches[0]
    }
