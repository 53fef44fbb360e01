"""The errors by which training picks its best checkpoint."""

import collections
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from bbjax.config.keys import EvalSettings
from bbjax.datasets.base import Dataset
from bbjax.datasets.trajectories import Trajectories
from bbjax.evaluation.baselines import is_black
from bbjax.evaluation.clips import Clips, predictions, seeded
from bbjax.evaluation.forecasters import Forecaster, failed_frames
from bbjax.metrics.averages import finite_mean
from bbjax.metrics.pixels import PAPER_UNIT, mse

_WINDOWS = 4


def validate(
    model: Forecaster,
    dataset: Dataset,
    videos: Trajectories,
    scoring: EvalSettings,
    seed: int,
    clipped: bool = False,
    show: Callable[[np.ndarray, np.ndarray], None] = lambda predicted, truth: None,
) -> tuple[dict[str, Any], dict[str, float]]:
    """The figures for the log, and each protocol's error as checkpoints keep it.

    That is 900 times the MSE, of a field's scaled values, and NaN if any forecast failed.
    `clipped` holds those to [0, 1], as the earlier checkpoints of a stored run may have.
    `show` gets the first rollout and its truth, as pictures: of a field, its first channel.
    """
    stride = max(1, (int(videos.lengths[0]) - scoring.context) // _WINDOWS + 1)
    scoring, forecast = dataclasses.replace(scoring, window_stride=stride), seeded(model, seed)
    found: dict[str, list[np.ndarray]] = collections.defaultdict(list)
    failed, energy, scale = 0, np.zeros(2), dataset.scale
    for first, group in videos.groups():
        clips, lost = Clips.of(dataset, group, first), np.zeros(len(group), bool)
        for protocol, frames, predicted in predictions(forecast, clips, scoring, dataset.overlap):
            truth = clips.truth_at(frames, protocol, scoring.context)
            fails = failed_frames(predicted, truth, scale)
            lost |= fails.any(1)
            pair = [np.where(fails[..., None, None, None], 0, predicted), truth]
            pair = [scale.to_unit(values) for values in pair] if scale else pair
            pair = [values.clip(0, 1) for values in pair] if clipped else pair
            if protocol == "rollout" and not found[protocol]:
                show(*(values[0, ..., : 1 if scale else None] for values in pair))
            found[protocol].append(np.where(fails, np.inf, mse(*pair)))
            if protocol == "one_step":
                energy += [np.nansum(np.square(values + 0 * pair[1])) for values in pair]
        failed += int(lost.sum())
    means = {p: float(finite_mean(np.concatenate(parts))) for p, parts in found.items()}
    errors = {protocol: mean if np.isfinite(mean) else np.nan for protocol, mean in means.items()}
    of_field = "clipped_mse" if clipped else "scaled_mse", 1 / PAPER_UNIT
    name, factor = of_field if scale else dataset.metrics(videos).customary_mse
    row = {f"{protocol}_{name}": factor * error for protocol, error in errors.items()}
    stuck = not failed and is_black(*energy.tolist())
    return row | {"failed_videos": failed, "stuck_on_black": stuck}, errors
