"""Finds a value that stands for "no data" in a file that does not declare it."""

import numpy as np

from bbjax.datasets.scaling import Channel
from bbjax.errors import require

_CUSTOMARY = (99, 99.9, 255, 999, 999.9, 9999, 9999.9, 32767, 32768, 65535, 99999, 999999)
_COMMON = 1e-3  # A share of all values that no one value of a measurement has by chance.


def require_declared(channel: Channel, sample: np.ndarray, where: str, flag: str) -> None:
    """`channel` has the extremes of the values, of which `sample` is a part."""
    for value in (channel.low, channel.high):
        require(
            not _stands_apart(value, sample[~np.isnan(sample)], bool(channel.rain_rate)),
            f"{channel.name} in {where} holds {value:g}, which looks like a code for no data: give "
            f"{flag}missing={value:.7g}, or {flag}missing=none if it is a real value",
        )


def _stands_apart(value: float, sample: np.ndarray, is_rain: bool) -> bool:
    rest = sample[sample != value]
    if not len(rest) or not value:
        return False
    span, gap = np.ptp(rest), np.abs(rest - value).min()
    is_common = len(rest) <= (1 - _COMMON) * len(sample)
    if not (span or is_rain):  # Two values are a mask.
        return False
    if value < 0 <= rest.min():  # Nothing else is negative.
        return bool(is_common or (value.is_integer() and is_rain) or gap > 10 * span > 0)
    is_customary = np.isclose(abs(value), _CUSTOMARY, 1e-6).any() or abs(value) >= 1e15
    is_clear = gap > span / 4 or (is_rain and value >= 255)
    return bool(is_customary and ((is_common and is_clear) or gap > 10 * span > 0))
