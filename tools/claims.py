"""The paper's claims, each put to a test over the seeds of the `claims` study."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy import stats

HELD, FAILED, UNSETTLED = "held", "the opposite", "not settled"

_SCORES = {
    "1-step MSE": ("one_step", "mse"),
    "20-step MSE": ("rollout", "mse"),
    "20-step centroid": ("rollout", "centroid_distance"),
}
_ROLLOUT = list(_SCORES)[1:]
# Each claim says that the first experiment's error is the lower.
_LOWER = (
    ("`convlstm` wins at one step", "convlstm", "blind", ["1-step MSE"]),
    ("`seq2seq` wins over twenty", "blind", "convlstm", _ROLLOUT),
    ("a curriculum does not beat teacher forcing", "forced", "curriculum", _ROLLOUT),
    ("free running, as in its code, beats teacher forcing", "blind", "forced", _ROLLOUT),
    ("free running beats a curriculum", "blind", "curriculum", _ROLLOUT),
)

Records = Mapping[str, Mapping[str, Any]]


def by_seed(records: Records, experiment: str, protocol: str, metric: str) -> np.ndarray:
    runs = (run for name, run in records.items() if name.startswith(f"{experiment}-seed"))
    return np.array([run[protocol][metric]["mean"] for run in runs])


def lower(first: np.ndarray, second: np.ndarray) -> str:
    """Whether the first errors are the lower, by Welch's test."""
    if not stats.ttest_ind(first, second, equal_var=False).pvalue < 0.05:
        return UNSETTLED
    return HELD if first.mean() < second.mean() else FAILED


def varies_more(first: np.ndarray, second: np.ndarray) -> str:
    """By the F test."""
    below = stats.f.cdf(first.var(ddof=1) / second.var(ddof=1), len(first) - 1, len(second) - 1)
    return HELD if below > 0.975 else FAILED if below < 0.025 else UNSETTLED


def verdicts(records: Records) -> Iterator[tuple[str, dict[str, str]]]:
    """Each claim, with its verdict by each score."""
    for claim, *pair, scores in _LOWER:
        errors = {s: [by_seed(records, name, *_SCORES[s]) for name in pair] for s in scores}
        yield claim, {score: lower(*both) for score, both in errors.items()}
    both = (by_seed(records, name, "rollout", "mse") for name in ("curriculum", "forced"))
    yield "a curriculum varies more with the seed", {"20-step MSE": varies_more(*both)}
