"""The paper's claims, each with a 95% interval over the seeds of the `claims` study."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

EXPERIMENTS = {
    "forced": "`seq2seq`, teacher forcing",
    "curriculum": "`seq2seq`, curriculum",
    "blind": "`seq2seq`, free running",
    "second_decoder": "`seq2seq`, free running, second decoder",
    "convlstm": "`convlstm`, teacher forcing",
    "dense": "dense LSTM, teacher forcing",
}
METRICS = ("mse", "centroid_distance")
# Each says that the first experiment's error is the lower.
_LOWER = (
    ("at one step, `convlstm` beats `seq2seq`", "convlstm", "blind", "one_step"),
    ("it does so if both have teacher forcing", "convlstm", "forced", "one_step"),
    ("over twenty, `seq2seq` beats `convlstm`", "blind", "convlstm", "rollout"),
    ("it does so if both have teacher forcing", "forced", "convlstm", "rollout"),
    ("teacher forcing is at least as good as a curriculum", "forced", "curriculum", "rollout"),
    ("free running, as in its code, beats teacher forcing", "blind", "forced", "rollout"),
    ("free running beats a curriculum", "blind", "curriculum", "rollout"),
    ("at one step, one decoder beats two", "blind", "second_decoder", "one_step"),
    ("over twenty, one decoder beats two", "blind", "second_decoder", "rollout"),
    ("at one step, convolution beats dense cells", "convlstm", "dense", "one_step"),
    ("over twenty, convolution beats dense cells", "convlstm", "dense", "rollout"),
)

Records = Mapping[str, Mapping[str, Any]]


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


def by_seed(
    records: Records, experiment: str, protocol: str, metric: str, part: str = "mean"
) -> np.ndarray:
    runs = (run for name, run in records.items() if name.startswith(f"{experiment}-seed"))
    return np.array([run[protocol][metric][part] for run in runs])


def difference(first: np.ndarray, second: np.ndarray) -> Interval:
    """Of the means, by Welch's t."""
    found = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    return Interval(first.mean() - second.mean(), *found)


def spread_ratio(first: np.ndarray, second: np.ndarray) -> Interval:
    """Of the standard deviations, by the F distribution."""
    ratio = first.std(ddof=1) / second.std(ddof=1)
    quantiles = stats.f.ppf([0.975, 0.025], len(first) - 1, len(second) - 1)
    return Interval(ratio, *ratio / np.sqrt(quantiles))


def is_lower(first: np.ndarray, second: np.ndarray) -> str:
    found = difference(first, second)
    word = "**held**" if found.high < 0 else "**the opposite**" if found.low > 0 else "a tie"
    return "{}: {:+.3g} ({:+.3g} to {:+.3g})".format(word, *found)


def varies_more(first: np.ndarray, second: np.ndarray) -> str:
    found = spread_ratio(first, second)
    word = "**held**" if found.low > 1 else "**the opposite**" if found.high < 1 else "a tie"
    return "{}: {:.2g} times ({:.2g} to {:.2g})".format(word, *found)


def verdicts(records: Records) -> Iterator[list[str]]:
    """Each claim, and its verdict by each of `METRICS`."""
    spread = "a curriculum varies more with the seed", "curriculum", "forced", "rollout"
    for judge, claims in ((is_lower, _LOWER), (varies_more, [spread])):
        for claim, *pair, protocol in claims:
            errors = ([by_seed(records, name, protocol, m) for name in pair] for m in METRICS)
            yield [claim, *(judge(*both) for both in errors)]
