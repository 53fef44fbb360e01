"""Carries a model's scale over to data that has other names or other units."""

import re
from collections.abc import Sequence

from bbjax.datasets.scaling import Channel, Scale
from bbjax.errors import require

# In mm/h, by their spelling without spaces or signs of a power.
_RATES = {
    **dict.fromkeys(("mm/h", "mm/hr", "mm/hour", "mmh-1", "mmhr-1", "mmhour-1", "kgm-2h-1"), 1.0),
    **dict.fromkeys(("mm/s", "mms-1", "kgm-2s-1", "kg/m2/s"), 3600.0),
    **dict.fromkeys(("mm/day", "mm/d", "mmday-1", "mmd-1"), 1 / 24),
}
_DEPTHS = ("mm", "kgm-2", "kg/m2")  # What fell from one frame to the next.


def in_units_of(
    scale: Scale, labels: Sequence[tuple[str, str]], step_hours: float | None, where: str
) -> Scale:
    """The same mapping for channels of these names and units. No unit is taken to be the same."""
    names, wanted = [name for name, _ in labels], [channel.name for channel in scale.channels]
    require(
        len(names) == len(wanted) and (names == wanted or sorted(names) != sorted(wanted)),
        f"the model takes the channels {', '.join(wanted)}, but {where} has {', '.join(names)}",
    )
    pairs = zip(scale.channels, labels, strict=True)
    return Scale(tuple(_converted(*pair, step_hours, where) for pair in pairs))


def _converted(
    channel: Channel, label: tuple[str, str], step_hours: float | None, where: str
) -> Channel:
    (name, unit), (ours, theirs) = label, map(_spelt, (channel.unit, label[1]))
    rates = _rate(ours, channel.hours), _rate(theirs, step_hours)
    if rates[0] and rates[1]:
        sizes = (rates[0] / rates[1] * value for value in (channel.low, channel.high, channel.knee))
        return Channel(name, unit, *sizes, *[step_hours or 0.0] * (theirs in _DEPTHS))
    hint = ", as in (10 ** (dBZ / 10) / 200) ** (1 / 1.6)" * (theirs == "dbz" and ours in _RATES)
    require(
        are_alike(ours, theirs),
        f"{where} has {name} in {unit}, but the model takes {channel.unit}: convert it{hint}",
    )
    return channel._replace(name=name, unit=unit) if unit else channel


def are_alike(first: str, second: str) -> bool:
    """Whether two units are spellings of one, or either is not given."""
    units = [_spelt(first), _spelt(second)]
    meanings = {"depth" if unit in _DEPTHS else _RATES.get(unit, unit) for unit in units}
    return len(meanings) == 1 or not all(units)


def _rate(unit: str, hours: float | None) -> float | None:
    return 1 / hours if unit in _DEPTHS and hours else _RATES.get(unit)


def _spelt(unit: str) -> str:
    return re.sub(r"[ ^*.]", "", unit.lower())
