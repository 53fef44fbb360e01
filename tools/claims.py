"""The paper's claims, each put to a rule on the runs of the `claims` study."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from bbjax.report.cells import number
from bbjax.studies.comparisons import Records, means
from bbjax.studies.records import by_arm

HELD, FAILED, UNSETTLED = "held", "the opposite", "not settled"
RULE = (
    "A difference counts if Welch's test, or the F test for spreads, gives p < 0.05 over the seeds."
)

_SCORES = {
    "1-step MSE": ("one_step", "mse"),
    "20-step MSE": ("rollout", "mse"),
    "20-step centroid": ("rollout", "centroid_distance"),
}
# Each claim says that the first arm's error is the lower.
_LOWER = (
    ("`convlstm` wins at one step", "convlstm", "blind", ["1-step MSE"]),
    ("and loses to `seq2seq` over twenty", "blind", "convlstm", list(_SCORES)[1:]),
    ("a curriculum does not beat teacher forcing", "forced", "curriculum", list(_SCORES)[1:]),
    ("blind, as in its code, beats teacher forcing", "blind", "forced", list(_SCORES)[1:]),
    ("and beats a curriculum", "blind", "curriculum", list(_SCORES)[1:]),
)


class Verdict(NamedTuple):
    claim: str
    verdict: str
    evidence: str


def lower(first: np.ndarray, second: np.ndarray) -> str:
    """Whether the first errors, over seeds, are the lower."""
    if not stats.ttest_ind(first, second, equal_var=False).pvalue < 0.05:
        return UNSETTLED
    return HELD if first.mean() < second.mean() else FAILED


def varies_more(first: np.ndarray, second: np.ndarray) -> str:
    below = stats.f.cdf(first.var(ddof=1) / second.var(ddof=1), len(first) - 1, len(second) - 1)
    return HELD if below > 0.975 else FAILED if below < 0.025 else UNSETTLED


def verdicts(records: Records) -> list[Verdict]:
    arms, found = by_arm(records.values()), []
    for claim, first, second, scores in _LOWER:
        for row, score in enumerate(scores):
            a, b = (means(arms[arm], *_SCORES[score]) for arm in (first, second))
            evidence = f"{score}: {first} {number(a.mean())}, {second} {number(b.mean())}"
            found.append(Verdict("" if row else claim, lower(a, b), evidence))
    a, b = (means(arms[arm], "rollout", "mse") for arm in ("curriculum", "forced"))
    spreads = f"curriculum {number(a.std(ddof=1))}, forced {number(b.std(ddof=1))}"
    evidence = f"deviation of the 20-step MSE: {spreads}"
    return [*found, Verdict("a curriculum varies more with the seed", varies_more(a, b), evidence)]
