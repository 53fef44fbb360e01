"""A labelled field as a trajectory: the one place where its values become plain arrays."""

import dataclasses
import functools
import itertools
import threading
from collections.abc import Sequence
from typing import Any

import cachetools
import numpy as np
import xarray as xr

from bbjax.datasets import units
from bbjax.datasets.fields import geometry, on_demand, times
from bbjax.datasets.scaling import Channel, Grid
from bbjax.datasets.trajectories import ALL, Trajectory

# Training comes back to the same frames, and a small dataset is then decoded only once.
_RECENT: Any = cachetools.LRUCache(2**28, getsizeof=lambda frame: frame.nbytes)
_ONE_AT_A_TIME = threading.Lock()


@dataclasses.dataclass(frozen=True, eq=False)
class Field(Trajectory):
    """A span of a dataset that `assembled` has made."""

    whole: xr.Dataset
    length: int
    identity: object = dataclasses.field(default_factory=object)

    @property
    def data(self) -> xr.Dataset:
        return self.whole.isel(time=slice(self.start, self.start + self.length))

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32)

    @property
    def variables(self) -> list[str]:
        """Those that are predicted."""
        return [
            str(name) for name in self.whole.data_vars if name not in self.whole.attrs["inputs"]
        ]

    @functools.cached_property
    def frame_shape(self) -> tuple[int, ...]:
        shapes = [self.whole.variables[name].shape for name in self.variables]
        return *shapes[0][1:3], sum(int(np.prod(shape[3:])) for shape in shapes)

    @property
    def grid(self) -> Grid:
        return self.whole.attrs["grid"]  # type: ignore[no-any-return]

    @property
    def pixel_km(self) -> float:
        return geometry.pixel_km(geometry.places_of(self.whole))

    @property
    def dates(self) -> np.ndarray | None:
        if "time" not in self.whole.coords or not times.are_dates(self.whole["time"].values):
            return None
        return times.as_numbers(self.whole["time"].values[self.start : self.start + self.length])

    def channels(self, names: Sequence[str] | None = None) -> list[Channel]:
        """Each place on a variable's further dimensions, such as its levels, is a channel."""
        found = []
        for name in self.variables if names is None else names:
            variable, hours = self.whole[name], self.whole.attrs["hours"]
            unit = variable.attrs.get("units", "")
            words = f"{name} {[variable.attrs.get(key) for key in ('long_name', 'standard_name')]}"
            about = {"hours": hours * units.is_depth(unit), "rain": units.is_rain(words, unit)}
            levels = itertools.product(*(variable[dim].data.tolist() for dim in variable.dims[3:]))
            found += [Channel(name + str(list(at) or ""), unit, **about) for at in levels]
        return found

    def raw(self, rows: slice = ALL, columns: slice = ALL) -> np.ndarray:
        return self._remembered(tuple(self.variables), rows, columns)

    def raw_once(self) -> np.ndarray:
        return self._read(self.variables, slice(self.start, self.start + self.length))

    def inputs(self, rows: slice = ALL, columns: slice = ALL) -> np.ndarray:
        if not (names := tuple(self.whole.attrs["inputs"])):
            return super().inputs()
        if not any(self.whole.variables[name].attrs["in_space"] for name in names):
            rows = columns = ALL
        values = self._remembered(names, rows, columns)
        if self.given is None:
            return values
        given = np.broadcast_to(self.given, (*values.shape[:3], len(self.given)))
        return np.concatenate([values, given], -1)

    def _read(self, names: Sequence[str], frames: slice) -> np.ndarray:
        variables = [self.whole.variables[name] for name in names]
        plane = ALL if any(v.attrs["in_space"] for v in variables) else slice(1)
        parts = (variable[frames, plane, plane].to_numpy() for variable in variables)
        return np.concatenate([part.reshape(*part.shape[:3], -1) for part in parts], -1)

    def _remembered(self, names: tuple[str, ...], rows: slice, columns: slice) -> np.ndarray:
        places = range(self.start, self.start + self.length)
        with _ONE_AT_A_TIME:
            frames = {place: _RECENT.get((self.identity, names, place)) for place in places}
            absent = [place for place, frame in frames.items() if frame is None]
            for stretch in on_demand.stretches(absent) if absent else ():
                for place, frame in enumerate(self._read(names, stretch), stretch.start):
                    frames[place] = frame.copy()
                    if frame.nbytes < _RECENT.maxsize:
                        _RECENT[self.identity, names, place] = frames[place]
        return np.stack([frame[rows, columns] for frame in frames.values()])
