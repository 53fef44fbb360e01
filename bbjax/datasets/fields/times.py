"""Times as files give them: dates in any calendar, or plain numbers."""

import contextlib
import re
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bbjax.datasets import units

_MONTHS_SINCE = re.compile(r"(month|year)s? since (.*)", re.IGNORECASE)
_STAMP = re.compile(
    r"(?<!\d)((?:19|20)\d\d)-?(\d\d)-?(\d\d)[-_T]?(\d\d)[-_:]?(\d\d)(?:[-_:]?(\d\d))?(?!\d)"
)
_ATTRIBUTES = ("nominal_product_time", "valid_time", "time", "datetime", "time_coverage_start")
_DAY = 86400


def are_dates(values: np.ndarray) -> bool:
    """Dates in other calendars than ours are objects."""
    return values.dtype.kind == "M" or (values.size > 0 and hasattr(values.flat[0], "calendar"))


def decoded(name: str, variable: xr.Variable) -> np.ndarray:
    """Dates, if the variable holds any; or else its values as they are."""
    values, unit = variable.to_numpy(), str(variable.attrs.get("units", ""))
    calendar = variable.attrs.get("calendar", "standard")
    if values.dtype.kind in "iuf" and (since := _MONTHS_SINCE.fullmatch(unit)):
        start = xr.Variable((), 0, {"units": f"days since {since[2]}", "calendar": calendar})
        months = values.ravel() * (12 if since[1].lower() == "year" else 1)
        origin, whole = decoded(name, start)[()], np.floor(months).astype(int)
        first, after = (np.array([months_on(origin, n + more) for n in whole]) for more in (0, 1))
        return np.reshape(first + (after - first) * (months - whole), values.shape)
    if values.dtype.kind in "iuf" and " since " in unit:
        coder = xr.coders.CFDatetimeCoder(time_unit="us")
        return np.asarray(coder.decode(xr.Variable(variable.dims, values, variable.attrs)).values)
    is_text = values.dtype.kind in "SUT" or (
        values.size and isinstance(values.flat[0], str | bytes)
    )
    in_digits = values.dtype.kind in "iu" and "date" in name.lower() and values.min() > 10**7
    return _parsed(values) if is_text or in_digits else values


def _parsed(values: np.ndarray) -> np.ndarray:
    """Only dates that start with their year: others do not say which number is the month."""
    texts = [(t.decode() if isinstance(t, bytes) else str(t)).strip() for t in values.ravel()]
    with contextlib.suppress(ValueError):
        iso = [re.sub(r" ?UTC$", "Z", text.replace("_", "T")) for text in texts]
        dates = pd.to_datetime(iso, format="ISO8601", utc=True).tz_localize(None)
        return dates.to_numpy().reshape(values.shape)
    return values


def in_attributes(attrs: Mapping[Any, Any]) -> Any:
    """The one time at which a file is valid, or None."""
    texts = (np.array(attrs[key]) for key in _ATTRIBUTES if isinstance(attrs.get(key), str))
    return next((date[()] for date in map(_parsed, texts) if are_dates(date)), None)


def in_name(path: Path) -> np.datetime64 | None:
    """A stamp such as 202405011230 or 2024-05-01_12:30:00."""
    if found := _STAMP.search(path.name):
        with contextlib.suppress(ValueError):
            return np.datetime64("{}-{}-{}T{}:{}:{}".format(*found.groups("00")))
    return None


def as_numbers(values: np.ndarray) -> np.ndarray:
    """Dates as seconds since 1970 in their own calendar; NaN for one that is missing."""
    if values.dtype.kind == "M":
        return np.asarray((values - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    if not are_dates(values):
        return values.astype(float)
    origin = _first_of(values.flat[0], 1970, 1)
    return np.reshape([(date - origin).total_seconds() for date in values.flat], values.shape)


def _first_of(date: Any, year: int, month: int) -> Any:
    """The start of a month, in the calendar of another date."""
    return date.replace(year=year, month=month, day=1, hour=0, minute=0, second=0, microsecond=0)


def kind_of(time: xr.DataArray) -> str:
    """Times can be compared only with others of the same kind."""
    values = time.to_numpy()
    if not are_dates(values):
        return f"numbers {time.attrs.get('units', '')}".strip()
    calendar = getattr(values.flat[0], "calendar", "standard")
    return "dates" if calendar in ("standard", "proleptic_gregorian") else f"{calendar} dates"


def usual_step(numbers: np.ndarray) -> float:
    steps = np.sort(np.diff(numbers))
    return float(steps[(len(steps) - 1) // 2]) if len(steps) else 0.0


def step_of(values: np.ndarray, unit: str) -> tuple[float, str]:
    """The step of evenly spaced times: in "s", in "month", or else in their own unit."""
    step = usual_step(numbers := as_numbers(values))
    if not are_dates(values):
        to_seconds = units.conversion(unit, "s") if unit else None
        return (step * to_seconds[0], "s") if to_seconds else (step, unit)
    dates = values if values.dtype.kind == "O" else pd.DatetimeIndex(values)
    months = {*np.diff([12 * date.year + date.month for date in dates]).tolist()}
    count = months.pop() if len(months) == 1 else 0
    # Three equal steps that wander through the month are a fixed number of days.
    fixed = len(dates) > 3 and not np.ptp(np.diff(numbers)) and len({d.day for d in dates}) > 1
    by_calendar = count and 28 * count <= step / _DAY <= 31 * count and not fixed
    return (count, "month") if by_calendar else (step, "s")


def later(time: Any, steps: float, unit: str) -> Any:
    """A date or a number, so many of `step_of`'s units on."""
    if not are_dates(np.array(time)):
        return time + steps
    if unit == "month":
        return months_on(time, round(steps))
    span = timedelta(seconds=steps)
    return time + (np.timedelta64(span) if isinstance(time, np.datetime64) else span)


def months_on(time: Any, count: int) -> Any:
    """In the middle of that month, or on its last day, if this time is; else on the same day."""
    date = time if hasattr(time, "calendar") else pd.Timestamp(time)

    def start(ahead: int) -> Any:
        year, month = divmod(12 * date.year + date.month - 1 + ahead, 12)
        return _first_of(date, year, month + 1)

    offset, (length, new_length) = date - start(0), (start(n + 1) - start(n) for n in (0, count))
    if offset == length / 2:
        offset = new_length / 2
    elif offset.days >= min(length, new_length).days - 1:
        offset += timedelta(days=new_length.days - 1 - offset.days)
    found = start(count) + offset
    return found.to_datetime64() if isinstance(found, pd.Timestamp) else found
