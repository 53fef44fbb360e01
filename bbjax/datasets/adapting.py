"""Carries what a model knows over to other data, or says why the model cannot take that data."""

import dataclasses
import logging
import math
from collections.abc import Sequence

import numpy as np

from bbjax.datasets import units
from bbjax.datasets.scaling import PIXEL_SIZE, RESOLUTION, TIME_STEP, Channel, Grid, Scale
from bbjax.datasets.trajectories import Trajectories, Trajectory
from bbjax.errors import require

log = logging.getLogger(__name__)

_ALIKE = 0.05  # The share by which two steps, or two spacings, may differ.
_FAR, _FAR_WITH_NO_UNIT = 3.0, 0.5  # Beyond a model's range, in widths of that range.


def adapted(scale: Scale, channels: Sequence[Channel], where: str, flag: str = "--") -> Scale:
    """The same mapping, for channels of other names and units. One with no unit has the model's."""
    names, wanted = ([channel.name for channel in c] for c in (channels, scale.channels))
    require(
        len(names) == len(wanted) and (names == wanted or sorted(names) != sorted(wanted)),
        f"the model takes the channels {', '.join(wanted)}, but {where} has {', '.join(names)}",
    )
    pairs = zip(scale.channels, channels, strict=True)
    return dataclasses.replace(scale, channels=tuple(_in_unit(*p, where, flag) for p in pairs))


def conversion(source: Channel, target: Channel) -> tuple[float, float] | None:
    """The factor and the offset from one's values to the other's. If either is rain, both are."""
    if not (source.unit and target.unit):
        return 1.0, 0.0
    if any(c.rain or units.is_rain(c.name, c.unit) for c in (source, target)):
        rates = [units.rain_rate(c.unit, c.hours) for c in (source, target)]
        depths = [units.rain_rate(c.unit, 1) * units.is_depth(c.unit) for c in (source, target)]
        if all(rates) or all(depths):
            old, new = rates if all(rates) else depths
            return old / new, 0.0
    return units.conversion(source.unit, target.unit)


def _in_unit(known: Channel, channel: Channel, where: str, flag: str) -> Channel:
    found = conversion(known, channel)
    unclear = units.is_depth(channel.unit) and known.rain_rate
    require(
        found,
        f"{where} has {channel.name} in {channel.unit}, but the model takes {known.unit}: "
        + ("a depth needs one period, from time bounds or a time step" if unclear else "convert it")
        + f", or choose another variable with {flag}key",
    )
    assert found
    if not channel.unit:
        return known
    low, high = (found[0] * end + found[1] for end in (known.low, known.high))
    is_rain = channel.rain or bool(known.rain_rate)
    return channel._replace(low=low, high=high, knee=found[0] * known.knee, rain=is_rain)


def require_known_values(scale: Scale, channels: Sequence[Channel], where: str, flag: str) -> None:
    """`channels` have the data's extremes, and the scale is in their units."""
    for known, found in zip(scale.channels, channels, strict=True):
        low, high = known.to_unit(np.array([found.low, found.high]))
        # A log scale is wide already, but a radar's clutter may lie well beyond it.
        is_far = low < -_FAR or high > 1 + ((0.5, 1)[found.rain] if known.knee else _FAR)
        if known.unit and not found.unit:
            is_faint = 0 < found.high < known.knee / 10
            is_far |= is_faint or low > 1 + _FAR_WITH_NO_UNIT or high < -_FAR_WITH_NO_UNIT
        unit = f" {known.unit}".rstrip()
        remedy = f"name its unit with {flag}units" if flag else "give a DataArray with its units"
        require(
            not is_far,
            f"{found.name} in {where} runs from {found.low:g} to {found.high:g}, but the model "
            f"knows {known.low:g} to {known.high:g}{unit}: "
            + (remedy if unit and not found.unit else "check its unit, or train on such data"),
        )


def require_known_grid(scale: Scale, data: Trajectories, every: int, where: str, flag: str) -> None:
    """Refuses another time step or grid spacing than the model's, unless it is given those."""
    free, known, first = [channel.name for channel in scale.inputs], scale.grid, data.items[0]
    for grid in {item.grid for item in data.items} if TIME_STEP not in free else ():
        if ratio := _ratio(known.step, known.step_unit, grid.step, grid.step_unit):
            fitting = every * ratio
            whole = fitting >= 1 and math.isclose(fitting, round(fitting), rel_tol=_ALIKE)
            require(
                math.isclose(ratio, 1, rel_tol=_ALIKE),
                f"{where} has a time step of {step_in_words(grid)}, but the model knows "
                f"{step_in_words(known)}: "
                + (f"give {flag}every={round(fitting)}" if whole else "train a model on this step"),
            )
    pairs = zip(known.spacing, first.grid.spacing, strict=True)
    ratios = [_ratio(b, first.grid.spacing_unit, a, known.spacing_unit) or 1 for a, b in pairs]
    size = ",".join(f"{side * r:.0f}" for side, r in zip(data.frame_shape, ratios, strict=False))
    require(
        PIXEL_SIZE in free or all(math.isclose(r, 1, rel_tol=2 * _ALIKE) for r in ratios),
        f"{where} has pixels of {_size(first.grid)}, but the model knows {_size(known)}: give "
        f"{flag}resize={size}, or train a model on this grid",
    )


def require_one_step(data: Trajectories, where: str, flag: str) -> None:
    grids = sorted({item.grid for item in data.items if item.grid.step})
    require(
        not grids or math.isclose(grids[0].step, grids[-1].step, rel_tol=_ALIKE),
        f"{where} mixes time steps from {grids and step_in_words(grids[0])} to "
        f"{grids and step_in_words(grids[-1])}: keep one, or add '{TIME_STEP}' to {flag}inputs",
    )


def _ratio(first: float, first_unit: str, second: float, second_unit: str) -> float:
    """0 if either is not known, or if they cannot be compared."""
    seconds = {"month": 2_629_800, "s": 1}
    if first_unit in seconds and second_unit in seconds:
        first, second = first * seconds[first_unit], second * seconds[second_unit]
    elif first_unit != second_unit:
        return 0.0
    return abs(first / second) if second else 0.0


def step_in_words(grid: Grid) -> str:
    if grid.step_unit != "s":
        return f"{grid.step:g} {grid.step_unit}".strip()
    sizes = {"days": 86400, "h": 3600, "min": 60}
    unit = next((unit for unit, size in sizes.items() if grid.step >= size), "s")
    return f"{grid.step / sizes.get(unit, 1):g} {unit}"


def _size(grid: Grid) -> str:
    return f"{abs(grid.spacing[0]):g} x {abs(grid.spacing[1]):g} {grid.spacing_unit}".strip()


def with_resolution(
    items: Sequence[Trajectory], names: Sequence[str], scale: Scale | None, where: str, flag: str
) -> list[Trajectory]:
    """Gives each trajectory its time step and its pixel size as inputs, if `names` has those."""
    if not (names := [name for name in names if name in RESOLUTION]):
        return list(items)
    known = {c.name: c for c in scale.inputs} if scale else {}
    usual, km, assumed = scale.usual_inputs() if scale else {}, items[0].pixel_km, set[str]()

    def value(grid: Grid, name: str) -> float:
        comparable = not scale or grid.step_unit == scale.grid.step_unit
        step = grid.step / (60 if grid.step_unit == "s" else 1) * comparable
        found, unit = (step, "min") if name == TIME_STEP else (km, "km")
        require(found or name in usual, f"{where} has no coordinates that give its {name}")
        if not found:
            assumed.add(f"a {name} of {usual[name]:g} {unit}")
        elif own := known.get(name):
            remedy = f"{flag}{'every' if name == TIME_STEP else 'resize'}"
            require(
                0.99 * own.low <= found <= 1.01 * own.high,
                f"{where} has a {name} of {found:g} {unit}, but the model knows {own.low:g} to "
                f"{own.high:g}: "
                + (f"give {remedy}" if found < own.low else "train one on such data"),
            )
        return found or usual[name]

    given = [np.array([value(item.grid, name) for name in names]) for item in items]
    if assumed:
        log.warning(
            "%s is taken to have %s, as it gives none in such units.",
            where,
            " and ".join(sorted(assumed)),
        )
    return [dataclasses.replace(item, given=own) for item, own in zip(items, given, strict=True)]
