"""What is measured in fields: errors in their own units, channel by channel."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bbjax.errors import UserError, require
from bbjax.metrics import fields as field_scores
from bbjax.metrics.averages import pooled_ratio
from bbjax.metrics.base import MetricSet, Scores

_SPECTRA = "spectra "


def thresholds_by_channel(text: str, names: Sequence[str]) -> dict[str, list[float]]:
    """Reads `1,5`, which holds for every channel, or `rain=1,rain=5,wind=20`."""
    found: dict[str, list[float]] = {name: [] for name in names}
    for item in filter(None, map(str.strip, text.strip("()").split(","))):
        name, _, number = item.rpartition("=")
        require(name in ("", *names), f"no channel {name!r}; there is {', '.join(names)}")
        try:
            require(math.isfinite(float(number)), "not finite")
        except ValueError:
            raise UserError(f"thresholds are like 1,5 or {names[0]}=1; not {text!r}") from None
        for channel in [name] if name else names:
            found[channel].append(float(number))
    return found


class FieldMetrics(MetricSet):
    """Its scores are named for their channel: `rain rmse`, `rain csi 1`.

    Args:
        labels: Each channel's name and unit.
        thresholds: For the CSI and the FSS, as `thresholds_by_channel` reads them.
        neighbourhood: The side of the FSS's squares, in pixels.
    """

    def __init__(
        self,
        labels: Sequence[tuple[str, str]],
        thresholds: str,
        neighbourhood: int,
    ) -> None:
        self._levels = thresholds_by_channel(thresholds, [name for name, _ in labels])
        require(neighbourhood >= 1, "the neighbourhood must be at least 1 pixel")
        self._side = neighbourhood
        fields = [{"name": n, "unit": u, "thresholds": self._levels[n]} for n, u in labels]
        super().__init__(description={"fields": fields, "neighbourhood": neighbourhood})

    def score(self, predicted: np.ndarray, truth: np.ndarray, facts: Scores) -> Scores:
        """The facts are both in their units, where no scale has clipped them."""
        return self.in_units(facts["forecast"], facts["observed"])

    def in_units(self, predicted: np.ndarray, truth: np.ndarray) -> Scores:
        scores: Scores = {}
        for channel, (name, levels) in enumerate(self._levels.items()):
            pair = predicted[..., channel], truth[..., channel]
            sums = field_scores.error_sums(*pair)
            for level in levels:
                sums[f"csi {level:g}"] = field_scores.csi_sums(*pair, level)
                sums[f"fss {level:g}"] = field_scores.fss_sums(*pair, level, self._side)
            scores |= {f"{name} {measure}": values for measure, values in sums.items()}
            scores[_SPECTRA + name] = _last_spectra(*pair)
        return scores

    def summarise(self, scores: Scores, free_run: bool) -> dict[str, Any]:
        summary: dict[str, Any] = {}
        failed = np.isnan(scores["mse"])[..., None] if "mse" in scores else False
        for name, levels in self._levels.items():
            skills = [f"{kind} {level:g}" for level in levels for kind in ("csi", "fss")]
            for measure in ("bias", "mae", "mse", "rmse", *skills):
                sums = scores[f"{name} {measure.replace('rmse', 'mse')}"]
                power = 0.5 if measure == "rmse" else 1
                summary[f"{name} {measure}"] = pooled_ratio(np.where(failed, np.nan, sums), power)
        if free_run:
            spectra = {name: scores[_SPECTRA + name].mean(0) for name in self._levels}
            summary["spectra"] = {k: {"predicted": v[0], "truth": v[1]} for k, v in spectra.items()}
        return summary


def _last_spectra(predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """`[N, 2, rings]` at the last step. Each has its own mean where the truth is missing."""
    pair, seen = np.stack([predicted[:, -1], truth[:, -1]], 1), ~np.isnan(truth[:, -1:])
    total = np.where(seen, pair, 0).sum((2, 3), keepdims=True, dtype=float)
    mean = total / np.maximum(1, seen.sum((2, 3), keepdims=True))
    return field_scores.radial_spectrum(np.where(seen, pair, mean))
