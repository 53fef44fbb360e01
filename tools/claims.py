"""The paper's claims, each put to a rule on the measured runs."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from bbjax.studies.comparisons import Records, means
from bbjax.studies.records import Record, by_arm
from bbjax.tables import number

HELD, FAILED, UNSETTLED = "held", "did not hold", "not settled at this budget"
RULES = (
    "Between single runs, a difference counts if it is over two standard errors and over a fifth "
    "of the larger score, since one seed says nothing of the spread. Between regimes it counts if "
    "Welch's test, or the F test for spreads, gives p < 0.05 over the seeds."
)
_CONVOLUTIONAL = ("convlstm", "seq2seq", "multi_decoder")


class Verdict(NamedTuple):
    claim: str
    verdict: str
    evidence: str


def lower(first: Record, second: Record, protocol: str) -> str:
    """Whether the first run's MSE is below the second's."""
    a, b = (record[protocol]["mse"] for record in (first, second))
    error = np.hypot(a["standard_error"], b["standard_error"])
    if abs(a["mean"] - b["mean"]) <= max(2 * error, max(a["mean"], b["mean"]) / 5):
        return UNSETTLED
    return HELD if a["mean"] < b["mean"] else FAILED


def no_better(challenger: np.ndarray, standard: np.ndarray) -> str:
    """Whether the challenger's errors, over seeds, are the higher."""
    if not stats.ttest_ind(challenger, standard, equal_var=False).pvalue < 0.05:
        return UNSETTLED
    return HELD if challenger.mean() > standard.mean() else FAILED


def varies_more(challenger: np.ndarray, standard: np.ndarray) -> str:
    ratio = challenger.var(ddof=1) / standard.var(ddof=1)
    below = stats.f.cdf(ratio, len(challenger) - 1, len(standard) - 1)
    return HELD if below > 0.975 else FAILED if below < 0.025 else UNSETTLED


def verdicts(paper: Records, curriculum: Records) -> list[Verdict]:
    """Only the claims that have runs to compare."""
    return [*_of_models(paper), *_of_regimes(by_arm(curriculum.values()))]


def _of_models(runs: Records) -> list[Verdict]:
    def score(name: str, protocol: str = "one_step") -> float:
        return runs[name][protocol]["mse"]["mean"]

    def compared(claim: str, first: str, second: str, protocol: str) -> Verdict:
        pair = ", ".join(f"`{n}` {number(score(n, protocol))}" for n in (first, second))
        steps = "1-step" if protocol == "one_step" else "20-step"
        return Verdict(claim, lower(runs[first], runs[second], protocol), f"{steps} MSE: {pair}")

    found = []
    convolutional = sorted((name for name in _CONVOLUTIONAL if name in runs), key=score)
    dense = sorted((name for name in runs if name.startswith("lstm")), key=score)
    if convolutional and dense:
        found.append(compared("Convolution beats dense", convolutional[-1], dense[0], "one_step"))
    if len(convolutional) > 1:
        winner, *others = convolutional
        rival = min(others, key=lambda name: score(name, "rollout"))
        claim = f"The one-step winner, `{winner}`, loses over twenty"
        found.append(compared(claim, rival, winner, "rollout"))
    if {"seq2seq", "multi_decoder"} <= set(runs):
        claim = "The second decoder does not help"
        found.append(compared(claim, "seq2seq", "multi_decoder", "rollout"))
    return found


def _of_regimes(arms: dict[str, list[Record]]) -> list[Verdict]:
    found = []
    for challenger, standard in (("curriculum", "forced"), ("growing", "blind")):
        if min(len(arms.get(name, ())) for name in (challenger, standard)) < 3:
            continue
        a, b = (means(arms[name], "rollout", "mse") for name in (challenger, standard))
        level = f"20-step MSE: {number(a.mean())} against {number(b.mean())}"
        spread = (
            f"its deviation over seeds: {number(a.std(ddof=1))} against {number(b.std(ddof=1))}"
        )
        found.append(Verdict(f"`{challenger}` does not beat `{standard}`", no_better(a, b), level))
        found.append(Verdict(f"`{challenger}` varies more", varies_more(a, b), spread))
    return found
