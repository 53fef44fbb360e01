"""Scores of an ensemble: whether its members are near the truth, and know how near."""

import collections
from typing import Any

import numpy as np

from bbjax.bars import bar
from bbjax.config.keys import EvalSettings
from bbjax.datasets.base import Dataset
from bbjax.datasets.trajectories import Trajectories, to_bytes
from bbjax.errors import require
from bbjax.evaluation.forecasters import Forecaster
from bbjax.evaluation.scoring import Scorer
from bbjax.metrics.averages import mean_and_error, pooled_ratio
from bbjax.metrics.base import Scores, joined
from bbjax.metrics.ensembles import crps_sums
from bbjax.metrics.fields import error_sums


def ensemble_sums(members: np.ndarray, truth: np.ndarray) -> Scores:
    """`[N, T, 2]` sums for `[members, N, T, H, W]`, and `member_errors` `[N, T, members, 2]`."""
    count, errors = len(members), error_sums(members, truth)["mse"]
    of_mean = error_sums(members.mean(0), truth)["mse"]
    # The members' squared error is that of their mean, plus their variance.
    variance = (errors.mean(0)[..., 0] - of_mean[..., 0]).clip(0) * (count + 1) / (count - 1)
    return {
        "crps": crps_sums(members, truth),
        "mse_of_mean": of_mean,
        "variance": np.stack([variance, of_mean[..., 1]], -1),
        "member_errors": np.moveaxis(errors, 0, 2),
    }


def rank_counts(members: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """How often 0, 1, 2 and so on members lie below the truth, all in [0, 1].

    Values are compared in 8 bits, and ties are drawn by lot. A pixel on which all agree is left
    out, or an empty background would make any histogram flat.
    """
    ours, theirs = to_bytes(members), to_bytes(truth)
    below, ties = (ours < theirs).sum(0), (ours == theirs).sum(0)
    telling = (ties < len(members)) & ~np.isnan(truth)
    return np.bincount(below[telling] + rng.integers(ties[telling] + 1), minlength=len(members) + 1)


def summarise(sums: Scores) -> dict[str, Any]:
    """`spread` allows for the ensemble's size, so it equals `error` if that is calibrated."""
    errors, over = sums["member_errors"], (sums["variance"], sums["mse_of_mean"])
    best = errors[..., 0].sum(1).argmin(1)
    return {
        "crps": pooled_ratio(sums["crps"]),
        "spread": pooled_ratio(sums["variance"], 0.5),
        "error": pooled_ratio(sums["mse_of_mean"], 0.5),
        "spread_over_error": pooled_ratio(np.stack([part[..., 0] for part in over], -1), 0.5),
        "mse_of_mean": pooled_ratio(sums["mse_of_mean"]),
        "mse_of_member": pooled_ratio(errors.mean(2)),
        "mse_of_best_member": pooled_ratio(errors[np.arange(len(best)), :, best]),
    }


def score_ensemble(
    model: Forecaster,
    source: Dataset,
    videos: Trajectories,
    scorer: Scorer,
    scoring: EvalSettings,
    seed: int,
) -> dict[str, Any]:
    """Of the rollout. A field is scored by channel, in its units; a picture as one, in [0, 1]."""
    rng, sums, ranks, looks = np.random.default_rng(seed), collections.defaultdict(list), [], []
    future = slice(scoring.context, scoring.clip_frames)
    for first, group in bar(list(videos.groups()), desc="ensemble", leave=False):
        whole = group.read()
        context, truth = source.shown(whole, first)[:, : scoring.context], whole[:, future]
        members = model.predict(context, scoring.horizon, int(rng.integers(2**31)), scoring.samples)
        require(
            first or np.ptp(members, axis=0).any(), "all samples are the same: set eval.samples=0"
        )
        ranks.append(rank_counts(members, truth, rng))
        each = [scorer.stretch(member, group.states) for member in members]
        looks.append({name: np.stack([one[name] for one in each], 1) for name in each[0]})
        if source.scale:
            pair = source.scale.from_unit(members), group.raw()[:, future]
            for channel, (name, _) in enumerate(source.scale.labels):
                sums[name].append(ensemble_sums(*(values[..., channel] for values in pair)))
        else:
            planes = (values.reshape(*values.shape[:-2], -1) for values in (members, truth))
            sums["pixels"].append(ensemble_sums(*planes))
    return {
        "samples": scoring.samples,
        "scores": {name: summarise(joined(parts)) for name, parts in sums.items()},
        "rank_histogram": np.sum(ranks, 0) / max(1, np.sum(ranks)),
        "by_member": {name: mean_and_error(values) for name, values in joined(looks).items()},
    }
