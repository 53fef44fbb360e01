"""Which of an xarray dataset's variables are fields, and what each of their dimensions means."""

import dataclasses
import itertools
from pathlib import Path
from typing import Any

import numpy as np

from bbjax.datasets.io.stored import MIN_FRAME_SIDE, Request
from bbjax.errors import require

_FILL = 9e36  # NetCDF's default fill for floats is just above this.
_NAMES = {
    "T": ("time", "t", "times", "valid_time", "step", "lead_time", "forecast_period", "frame"),
    "Y": ("y", "lat", "latitude", "rlat", "row", "south_north", "northing", "ny"),
    "X": ("x", "lon", "longitude", "rlon", "column", "col", "west_east", "easting", "nx"),
    "N": ("member", "number", "realization", "ensemble", "ens", "sample", "run", "video"),
}


@dataclasses.dataclass(frozen=True)
class Grid:
    """What a file says of its fields, beyond their values.

    Attributes:
        template: Its variables at one time, with their coordinates and attributes.
        variables: Their names, in the order of the channels.
        axes: The name of the dimension for T, Y, X and N, where there is one.
        times: One for each frame, or None.
        step: The usual time from a frame to the next, or None.
    """

    template: Any
    variables: tuple[str, ...]
    axes: dict[str, str]
    times: Any = None
    step: Any = None

    def levels(self, name: str) -> list[str]:
        """A variable's other dimensions. Each place on them is a channel."""
        return [dim for dim in self.template[name].dims if dim not in self.axes.values()]

    @property
    def labels(self) -> tuple[tuple[str, str], ...]:
        """Each channel's name and unit."""
        return tuple(
            (
                name + (str(list(place)) if place else ""),
                str(self.template[name].attrs.get("units", "")),
            )
            for name in self.variables
            for place in itertools.product(
                *(self.template[dim].data.tolist() for dim in self.levels(name))
            )
        )

    def matches(self, other: "Grid") -> bool:
        """Whether both have their pixels in the same places, as far as they say."""
        pairs = ([grid.template.indexes.get(grid.axes[a]) for grid in (self, other)] for a in "YX")
        given = ((a, b) for a, b in pairs if a is not None and b is not None)
        return all(a.shape == b.shape and np.allclose(a, b, 1e-6, 1e-4) for a, b in given)

    @property
    def step_hours(self) -> float | None:
        if self.step is None or np.asarray(self.step).dtype.kind not in "mO":
            return None
        return float(np.timedelta64(self.step) / np.timedelta64(1, "h"))

    def values(self, dataset: Any) -> np.ndarray:
        """`[..., H, W, C]`, where a time dimension leads if the dataset has one."""
        lead = [self.axes[axis] for axis in "TYX" if self.axes.get(axis) in dataset.dims]
        parts = (_valid(dataset[name].transpose(*lead, ...)) for name in self.variables)
        flat = [part.reshape(*part.shape[: len(lead)], -1) for part in parts]
        return np.concatenate(flat, -1, dtype=np.float32)


def _valid(variable: Any) -> np.ndarray:
    """xarray masks neither what is outside a valid range, nor a fill that is not named."""
    attrs, values = variable.attrs, variable.to_numpy()
    limits = np.array(
        attrs.get("valid_range", [attrs.get("valid_min", -_FILL), attrs.get("valid_max", _FILL)]),
        float,
    )
    stated = (attrs[key] for key in ("valid_range", "valid_min", "valid_max") if key in attrs)
    stored = values
    if any(np.asarray(limit).dtype.kind in "iu" for limit in stated):  # They are then packed.
        packing = variable.encoding
        stored = (values - packing.get("add_offset", 0)) / packing.get("scale_factor", 1)
        stored = np.rint(stored) if "scale_factor" in packing else stored
    return np.where((stored < limits[0]) | (stored > limits[1]), np.nan, values)


def grid_of(path: Path, dataset: Any, request: Request) -> Grid:
    names = _variables(path, dataset, request)
    axes = _axes(path, dataset[names[0]])
    for name in names[1:]:
        require(
            _axes(path, dataset[name]) == axes,
            f"{path}: {name} {dataset[name].dims} is not on the grid of {names[0]} "
            f"{dataset[names[0]].dims}",
        )
    projections = [dataset[name].attrs.get("grid_mapping") for name in names]
    template = dataset[[*names, *(name for name in projections if name in dataset.data_vars)]]
    first = {axes[axis]: 0 for axis in "TN" if axis in axes}
    require(all(dataset.sizes[dim] for dim in first), f"{path} holds no frames")
    return Grid(template.isel(first, drop=True), names, axes, _times(dataset, axes.get("T")))


def _variables(path: Path, dataset: Any, request: Request) -> tuple[str, ...]:
    fields = {
        str(name): variable
        for name, variable in dataset.data_vars.items()
        if variable.dtype.kind in "biuf" and sum(n >= MIN_FRAME_SIDE for n in variable.shape) >= 2
    }
    listing = ", ".join(f"{name} {field.dims}" for name, field in list(fields.items())[:12])
    require(fields, f"{path} holds no field of at least {MIN_FRAME_SIDE} x {MIN_FRAME_SIDE}")
    if request.key:
        names = tuple(name.strip() for name in request.key.split(","))
        absent = ", ".join(repr(name) for name in names if name not in fields)
        require(not absent, f"{path} has no field {absent}; it has {listing}")
        require(len(set(names)) == len(names), f"{request.flag}key names a variable twice")
        return names
    if request.variables and all(name in fields for name in request.variables):
        return request.variables
    # A mask or a map of latitudes has no time, and so fewer dimensions.
    most = max(field.ndim for field in fields.values())
    names = tuple(name for name, field in fields.items() if field.ndim >= min(most, 3))
    require(
        len(names) == 1,
        f"{path} holds {listing}: choose some, as in {request.flag}key={','.join(names[:2])}",
    )
    return names


def _axes(path: Path, variable: Any) -> dict[str, str]:
    axes: dict[str, str] = {}
    for dim in variable.dims:
        named = (axis for axis, names in _NAMES.items() if dim.lower() in names)
        axis = "T" if _is_time(variable[dim]) else next(named, variable[dim].attrs.get("axis"))
        if axis in _NAMES:
            require(
                axis not in axes,
                f"{path}: both {axes.get(axis)} and {dim} of {variable.name} look like one axis; "
                "select one place on either, and save that",
            )
            axes[axis] = dim
    rest = [dim for dim in variable.dims if dim not in axes.values()]
    for axis in "XY":  # With other names, the CF convention is that these come last.
        if axis not in axes and rest:
            axes[axis] = rest.pop()
    timeless = "T" not in axes and rest
    require(
        "Y" in axes and "X" in axes and not (timeless and _times(variable.coords, None) is None),
        f"{path}: cannot tell the axes of {variable.name} {variable.dims}: name them time, y and x",
    )
    return axes


def _is_time(variable: Any) -> bool:
    """Other calendars than ours decode to objects."""
    values = variable.to_numpy().ravel()
    return variable.dtype.kind in "Mm" or (len(values) > 0 and hasattr(values[0], "calendar"))


def _times(dataset: Any, dim: str | None) -> np.ndarray | None:
    """Along the time dimension; without one, the single time at which a file is valid."""
    dims = (dim,) if dim else ()
    own = {name: v for name, v in dataset.variables.items() if v.dims == dims}
    valid = [name for name, v in own.items() if v.attrs.get("standard_name") == "time"]
    dated = [name for name, v in own.items() if dim and _is_time(v)]
    usual = (
        name for name in ("valid_time", *valid, dim, *_NAMES["T"], "XTIME", *dated) if name in own
    )
    found = next((own[name] for name in usual if own[name].dtype.kind not in "SU"), None)
    return None if found is None else np.atleast_1d(found.to_numpy())
