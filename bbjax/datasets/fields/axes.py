"""Works out what a variable's dimensions mean, and gives every field the same form.

A part is one trajectory's frames from one file. Its variables have the dimensions (time, rows,
columns, ...), with rows and columns in the file's own order, and its `attrs` say where it is from.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bbjax.datasets.fields import on_demand, times, variables
from bbjax.datasets.fields.geometry import role
from bbjax.datasets.io.stored import Request
from bbjax.errors import require

FRAMES_AHEAD = "frames ahead"  # The long name of the times of a forecast from undated frames.
_TIMES = ("valid_time", "time", "times", "xtime", "date", "step", "lead_time", "frame")
_MEMBERS = ("member", "number", "realization", "ensemble", "ens", "ens_number", "ensemble_member")
_SAMPLES = ("sample", "samples", "run", "video", "trajectory", "batch", "case", "simulation")
_PLANES = {"latitude": "y", "Y": "y", "longitude": "x", "X": "x"}
_VERSIONS = "expver"  # At each time, ERA5 has its values in just one of its versions.
_REFERENCE = "forecast_reference_time"


class _Axes(NamedTuple):
    """`rows` says whether the first of the `plane` is y or x. `apart` separates trajectories."""

    time: str | None
    plane: tuple[str, str]
    rows: str
    apart: list[str]


def standardised(
    path: Path, groups: Mapping[str, xr.Dataset], request: Request
) -> list[xr.Dataset]:
    """A file's parts: one for each member, sample or start that it holds."""
    whole, names, inputs = variables.chosen(path, groups, request)
    require(whole[names[0]].size, f"{path} holds no frames")
    dims = whole[names[0]].dims
    dataset = whole.squeeze([dim for dim, size in whole.sizes.items() if size == 1])
    dataset.encoding = whole.encoding
    axes = _given_axes(path, dims, dataset, request) or _axes(path, dataset, names[0], request.flag)
    for name in names[1:]:
        require(
            {axes.time, *axes.plane} - {None} <= set(dataset[name].dims),
            f"{path}: {name} {dataset[name].dims} is not on the grid of {names[0]} {dims}",
        )
    request.require_size(path, *(dataset.sizes[dim] for dim in axes.plane))
    places = itertools.product(*(range(dataset.sizes[dim]) for dim in axes.apart))
    return [
        _part(path, dataset, dict(zip(axes.apart, place, strict=True)), axes, names, inputs)
        for place in places
    ]


def _given_axes(path: Path, dims: Any, dataset: xr.Dataset, request: Request) -> _Axes | None:
    layout, kept = request.layout.upper(), [dim for dim in dims if dim in dataset.dims]
    if not layout or "plane" in dataset.attrs:
        return None
    letters = dict(zip(dims if len(layout) == len(dims) else kept, layout, strict=False))
    found = {letter: [dim for dim in kept if letters.get(dim) == letter] for letter in "NTHW"}
    require(
        len(layout) in (len(dims), len(kept)) and len(found["H"]) == len(found["W"]) == 1,
        f"{request.flag}layout={layout} does not fit the dimensions {dims} of {path}",
    )
    plane = found["H"][0], found["W"][0]
    return _Axes(next(iter(found["T"]), None), plane, _rows(dataset, plane), found["N"])


def _axes(path: Path, dataset: xr.Dataset, name: str, flag: str) -> _Axes:
    dims = [str(dim) for dim in dataset[name].dims if dim != _VERSIONS]
    roles = {dim: role(dim, dataset[dim].attrs) for dim in dims}
    apart = [dim for dim in dims if _is_member(dim, dataset[dim]) or dim.lower() in _SAMPLES]
    timed = [dim for dim in dims if dim not in apart and _is_time(dataset, dim, roles[dim])]
    if len(timed) == 2:  # Forecasts, by their starts and their steps.
        starts = [dim for dim in timed if times.are_dates(_values(dataset, dim))]
        require(
            len(starts) == 1, f"{path}: both {' and '.join(timed)} of {name} look like its time"
        )
        apart, timed = [*starts, *apart], [dim for dim in timed if dim not in starts]
    rest = [dim for dim in dims if dim not in (*apart, *timed)]
    known = dataset.attrs.get("plane") or [dim for dim in rest if roles[dim] in _PLANES]
    known = known if len(known) <= 2 else known[-2:]
    unknown = [dim for dim in rest if dim not in known and roles[dim] != "Z"]
    # With other names, the CF convention is that the plane's two come last.
    plane = [dim for dim in rest if dim in [*known, *unknown[::-1]][:2]]
    others = [dim for dim in unknown if dim not in plane]
    timed = timed or [dim for dim in others if dim in dataset.encoding.get("unlimited_dims", ())]
    untold = others and not timed and _time_of(path, dataset, None) is None
    example = "".join(
        "HW"[plane.index(d)] if d in plane else "N" if d in apart else "T" for d in dims
    )
    require(
        len(plane) == 2 and len(timed) < 2 and not untold,
        f"{path}: cannot tell the axes of {name} {dataset[name].dims}: name them time, y and x"
        + f", or give {flag}layout={example}" * (len(plane) == 2 and example.count("T") == 1),
    )
    own = plane[0], plane[1]
    return _Axes(next(iter(timed), None), own, _rows(dataset, own), apart)


def _rows(dataset: xr.Dataset, plane: tuple[str, str]) -> str:
    first, second = (_PLANES.get(role(dim, dataset[dim].attrs)) for dim in plane)
    return "x" if first == "x" or second == "y" else "y"


def _is_member(name: Any, variable: Any) -> bool:
    return str(name).lower() in _MEMBERS or variable.attrs.get("standard_name") == "realization"


def _is_time(dataset: xr.Dataset, dim: str, kind: str) -> bool:
    if kind == "T" or dim.lower() in _TIMES or dataset[dim].dtype.kind == "m":
        return True
    along = (name for name, variable in dataset.variables.items() if variable.dims == (dim,))
    return any(times.are_dates(_values(dataset, name)) for name in along)


def _values(dataset: xr.Dataset, name: Any) -> np.ndarray:
    return times.decoded(str(name), dataset[name].variable)


def _time_of(path: Path, dataset: xr.Dataset, dim: str | None) -> xr.Variable | None:
    """When each frame is valid. Without a dimension for time, a file has one frame."""
    along = {str(n): v for n, v in dataset.variables.items() if v.dims == ((dim,) if dim else ())}

    def rank(name: str) -> tuple[bool, bool, int]:
        known = _TIMES.index(name.lower()) if name.lower() in _TIMES else len(_TIMES)
        return along[name].attrs.get("standard_name") != "time", name != "valid_time", known

    named = [name for name in along if name == dim or rank(name) != (True, True, len(_TIMES))]
    start = _reference_of(dataset)
    others = [name for name in along if dim and name not in named and _REFERENCE not in name]
    found = {name: _values(dataset, name) for name in (*sorted(named, key=rank), *others)}
    dated = [name for name, values in found.items() if times.are_dates(values)]
    numbers = [name for name in named if found[name].dtype.kind in "iufm"]
    if (dated and not (found[dated[0]] == start).all()) or (dated and not numbers):
        attrs = {key: along[dated[0]].attrs.get(key) for key in ("bounds", "units", "calendar")}
        attrs["bounds"] = attrs["bounds"] or along[dated[0]].encoding.get("bounds")
        return xr.Variable("time", np.atleast_1d(found[dated[0]]), attrs)
    if not dim and (date := times.in_attributes(dataset.attrs) or times.in_name(path)) is not None:
        return xr.Variable("time", [date])
    if not numbers:
        texts = [name for name in named if found[name].dtype.kind in "SUOT"]
        require(not texts, f"{path}: write the times in {''.join(texts[:1])} as 2024-05-01T12:30")
        return None
    name = min(numbers, key=rank)
    values, unit = np.atleast_1d(found[name]), str(along[name].attrs.get("units", ""))
    if values.dtype.kind == "m":
        values, unit = values / np.timedelta64(1, "s"), "s"
    if along[name].attrs.get("long_name") == FRAMES_AHEAD:
        return None
    if start is not None and (step := times.step_of(np.arange(2), unit))[1] == "s":
        return xr.Variable("time", [times.later(start, float(v) * step[0], "s") for v in values])
    return xr.Variable("time", values.astype(float), {"units": unit})


def _reference_of(dataset: xr.Dataset) -> Any:
    """The time from which a forecast was made, or None."""
    for name, variable in dataset.variables.items():
        is_start = _REFERENCE in (name, variable.attrs.get("standard_name"))
        if is_start and not variable.ndim and times.are_dates(start := _values(dataset, name)):
            return start[()]
    if str(dataset.attrs.get("source")).startswith("pysteps") and "time" in dataset.variables:
        time = dataset.variables["time"]  # Its exporter counts from the start.
        counted = {"units": time.attrs.get("units") or time.encoding.get("units")}
        return times.decoded("time", xr.Variable((), 0, counted))[()]
    return None


def _bounds_of(dataset: xr.Dataset, time: xr.Variable) -> np.ndarray | None:
    """`[T, 2]`: the start and the end of each frame's period."""
    if (name := str(time.attrs.get("bounds"))) in dataset.variables:
        counted = {key: time.attrs[key] for key in ("units", "calendar") if time.attrs.get(key)}
        bounds = dataset.variables[name]
        values = times.decoded(
            name, xr.Variable(bounds.dims, bounds.values, counted | bounds.attrs)
        )
        return np.sort(values.reshape(-1, 2))
    if "start_time" in dataset.variables and dataset["start_time"].size == time.size:
        start = np.atleast_1d(_values(dataset, "start_time"))
        if times.are_dates(start) and times.are_dates(time.values) and (start < time.values).all():
            return np.stack([start, time.values], 1)
    return None


def _part(
    path: Path,
    whole: xr.Dataset,
    place: dict[str, int],
    axes: _Axes,
    names: list[str],
    inputs: list[str],
) -> xr.Dataset:
    dataset = whole.isel(place)
    sizes: Any = {
        "time": dataset.sizes.get(axes.time, 1),
        **{d: dataset.sizes[d] for d in axes.plane},
    }
    fields = {name: _field(path, dataset[name].variable, axes, sizes) for name in (*names, *inputs)}
    coords = dict(_timeless(dataset, fields, axes))
    start = _reference_of(dataset)
    if (time := _time_of(path, dataset, axes.time)) is not None:
        unit = "" if times.are_dates(time.values) else time.attrs.get("units", "")
        coords["time"] = xr.Variable("time", time.values, {"units": unit})
        if (bounds := _bounds_of(dataset, time)) is not None:
            coords["time_bnds"] = xr.Variable(("time", "bnds"), bounds)
    labels = {
        str(name): place.get(str(name)) if name not in dataset.variables else str(v.values)
        for name, v in (
            {dim: whole[dim].variable for dim in place} | dict(dataset.variables)
        ).items()
        if name in place or (not v.ndim and (_is_member(name, v) or name in _SAMPLES))
        if not times.are_dates(times.decoded(str(name), v))
    }
    source = str(dataset.attrs.get("source", ""))
    ahead = start is not None and time is not None and times.are_dates(time.values)
    attrs = {
        "file": path,
        "plane": axes.plane,
        "rows": axes.rows,
        "inputs": inputs,
        "periodic": [dim for dim in dataset.attrs.get("periodic", ()) if dim in axes.plane],
        "member": tuple(v for k, v in labels.items() if _is_member(k, whole[k])),
        "sample": tuple(v for k, v in labels.items() if not _is_member(k, whole[k])),
        "reference_time": start if ahead and time.values[-1] > start else None,  # type: ignore[union-attr]
        "is_nowcast": source.startswith("bbjax") or (source.startswith("pysteps") and ahead),
        "is_whole": "plane" in dataset.attrs,
    }
    return xr.Dataset(fields, coords, attrs)


def _field(path: Path, stored: xr.Variable, axes: _Axes, sizes: dict[str, int]) -> xr.Variable:
    """What does not vary with time, or over the plane, is repeated along it."""
    levels = {d: n for d, n in stored.sizes.items() if d not in (axes.time, *axes.plane, _VERSIONS)}
    order = [_VERSIONS, axes.time or "time", *axes.plane, *levels]

    def read(places: range) -> np.ndarray:
        chosen = stored.isel({axes.time: slice(places.start, places.stop, places.step)}, "ignore")
        values = xr.Variable(chosen.dims, chosen.to_numpy()).set_dims(order).to_numpy()
        shape = len(places), *list(sizes.values())[1:], *levels.values()
        return np.broadcast_to(
            functools.reduce(lambda a, b: np.where(np.isnan(a), b, a), values), shape
        )

    varies = {"in_time": axes.time in stored.dims, "in_space": bool({*axes.plane} & {*stored.dims})}
    return on_demand.by_frames(path, sizes | levels, read, stored.attrs | varies)  # type: ignore[operator]


def _timeless(
    dataset: xr.Dataset, fields: dict[str, xr.Variable], axes: _Axes
) -> Iterator[tuple[Any, xr.Variable]]:
    """The coordinates of the plane and the levels, with their bounds and the map's projection."""
    dims = {dim for field in fields.values() for dim in field.dims} - {"time"}
    wanted = [field.attrs.get("grid_mapping") for field in fields.values()]
    for name, coordinate in dataset.coords.items():
        # WRF repeats its map of latitudes at each time.
        variable = coordinate.variable.isel({axes.time: 0}, "ignore")
        is_level = not coordinate.ndim and role(name, coordinate.attrs) == "Z"
        if name not in fields and (is_level or (variable.dims and set(variable.dims) <= dims)):
            wanted.append(variable.attrs.get("bounds"))
            yield name, variable
    for name in {*wanted} & {*dataset.variables}:
        yield name, dataset.variables[name].isel({axes.time: 0}, "ignore")
