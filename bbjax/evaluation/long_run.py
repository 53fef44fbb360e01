"""A long free run, measured in stretches beside true videos of the same age."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from bbjax.bars import bar
from bbjax.config.keys import EvalSettings
from bbjax.datasets.base import Dataset
from bbjax.datasets.trajectories import Trajectories, without_gaps
from bbjax.evaluation.forecasters import Forecaster
from bbjax.evaluation.scoring import Scorer
from bbjax.metrics.averages import mean_and_error
from bbjax.metrics.base import Scores, joined

STRETCH = 40


def stretch_ends(steps: int) -> list[int]:
    """The last step of each measured stretch: 40, 100, 200, 500, 1000 and so on, and `steps`."""
    marks = [STRETCH, *(digit * 10**power for power in range(2, 9) for digit in (1, 2, 5))]
    return [mark for mark in marks if mark + STRETCH <= steps] + [steps]


def long_run(
    model: Forecaster,
    source: Dataset,
    videos: Trajectories,
    scorer: Scorer,
    scoring: EvalSettings,
    seed: int,
) -> dict[str, Any]:
    """Runs on from the start of the first videos, and returns each measure by stretch."""
    videos, ends = videos.head(scoring.long_videos), stretch_ends(scoring.long_steps)
    shown = (source.shown(group.read(), first) for first, group in videos.groups())
    context = np.concatenate([frames[:, : scoring.context].copy() for frames in shown])
    found: dict[int, list[Scores]] = {end: [] for end in ends}
    recent = context[:, :0]
    with bar(desc="long run", total=len(context) * ends[-1], unit="frame", leave=False) as done:
        for video, first, frames in model.stream(context, ends[-1], seed):
            recent = np.concatenate([recent[:, -STRETCH:], frames], axis=1) if first else frames
            last = first + frames.shape[1]
            for end in (end for end in ends if first < end <= last):
                stretch = recent[:, : recent.shape[1] - (last - end)][:, -STRETCH:]
                found[end].append(scorer.stretch(stretch, videos.part(video, len(frames)).states))
            done.update(frames.shape[0] * frames.shape[1])
    true_ends = [scoring.context - 1 + end for end in ends]
    if later := source.continued(videos, true_ends, min(STRETCH, ends[-1])):
        truth = [_stretches(groups, videos, scorer) for groups in later]
    else:  # The videos' own last frames stand for every age.
        tails = (without_gaps(group.read())[:, -STRETCH:] for _, group in videos.groups())
        truth = [_stretches(tails, videos, scorer)] * len(ends)
    return {
        "videos": len(context),
        "failed_videos": int(np.isinf(joined(found[ends[-1]])["brightness"]).sum()),
        "steps": ends,
        "model": _curves([joined(found[end]) for end in ends]),
        "truth": _curves(truth),
    }


def _stretches(groups: Iterable[np.ndarray], videos: Trajectories, scorer: Scorer) -> Scores:
    found, first = [], 0
    for frames in groups:
        found.append(scorer.stretch(frames, videos.part(first, len(frames)).states))
        first += len(frames)
    return joined(found)


def _curves(stretches: list[Scores]) -> dict[str, Any]:
    return {
        name: mean_and_error(np.stack([stretch[name] for stretch in stretches], axis=1))
        for name in stretches[0]
    }
