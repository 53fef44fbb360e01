"""Makes one dataset of a recording's frames, which are turned and prepared as they are read."""

import dataclasses
import itertools
import logging
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from bbjax.datasets import units
from bbjax.datasets.fields import geometry, on_demand, times
from bbjax.datasets.fields.geometry import Turn
from bbjax.datasets.fields.joining import Frame, Recording
from bbjax.datasets.io.preparing import Preparation
from bbjax.datasets.io.stored import Request
from bbjax.errors import require

log = logging.getLogger(__name__)

_KEPT = (
    "units",
    "long_name",
    "standard_name",
    "grid_mapping",
    "cell_methods",
    "in_time",
    "in_space",
)


def assembled(found: list[Recording], request: Request) -> Iterator[xr.Dataset]:
    """All are on one grid, in the order of the request's or else of the first file's."""
    require(not request.preparation.grey, f"{request.flag}grey is for pictures, not for variables")
    first = found[0].frames[0].part
    own = geometry.places_of(first)
    places = geometry.turn_towards(own, request.grid).of_places(own)
    grid, turns = geometry.grid_of(places), dict[Any, Turn]()
    for recording in found:
        frames = _wanted(recording, request)
        for part in (frame.part for frame in frames if frame.part.attrs["file"] not in turns):
            turns[part.attrs["file"]] = turn = geometry.turn_towards(
                own := geometry.places_of(part), grid
            )
            require(
                _form(part, turn, request)
                == _form(first, geometry.turn_towards(geometry.places_of(first), grid), request)
                and geometry.are_one_grid(places, turn.of_places(own)),
                f"{part.attrs['file']} does not have the variables, the units and the grid of "
                f"{first.attrs['file'].name}",
            )
        yield _dataset(frames, recording.step, places, turns, request)


def _form(part: xr.Dataset, turn: Turn, request: Request) -> list[Any]:
    """What must be alike in all files."""
    return [
        (
            name,
            units.meaning(_unit(v, request)),
            v.shape[1:3][:: -1 if turn.swap else 1],
            v.shape[3:],
        )
        for name, v in part.data_vars.items()
    ]


def _unit(variable: Any, request: Request, number: int = 0) -> str:
    declared = str(variable.attrs.get("units", "")).strip()
    return declared if declared not in ("", "unknown") else request.unit_of(number)


def _wanted(recording: Recording, request: Request) -> list[Frame]:
    """For a forecast, the last frames that show anything, and what follows them of the inputs."""
    frames, every = recording.frames, request.preparation.every
    if not request.last:
        return frames[::every]
    end = len(frames)
    while end > 1 and (frames[end - 1].place is None or np.isnan(frames[end - 1].values()).all()):
        end -= 1
    context = [frames[n] for n in request.preparation.chosen(end, request.last)]
    return context + frames[end - 1 + every :: every]


def _dataset(
    frames: list[Frame],
    step: tuple[float, str],
    places: xr.Dataset,
    turns: dict[Any, Turn],
    request: Request,
) -> xr.Dataset:
    last, prepare = frames[-1].part, request.preparation
    turn, plane = turns[last.attrs["file"]], places.attrs["plane"]
    size = tuple(last.sizes[dim] for dim in last.attrs["plane"])[:: -1 if turn.swap else 1]
    sizes = {"time": len(frames), **dict(zip(plane, prepare.resize or size, strict=True))}
    dataset = geometry.resized(places, size, prepare.resize or size)
    for number, (name, stored) in enumerate(last.data_vars.items()):
        attrs = {
            key: stored.attrs[key] for key in _KEPT if stored.attrs.get(key, "unknown") != "unknown"
        }
        own = Preparation(prepare.resize)
        if name not in last.attrs["inputs"]:
            attrs["units"] = _unit(stored, request, number)
            own = dataclasses.replace(prepare, zr=request.zr_for(attrs["units"]))
        if own.zr:
            attrs |= {"units": "mm/h", "long_name": "rain rate", "standard_name": "rainfall_rate"}
        shape: Any = sizes | {dim: stored.sizes[dim] for dim in stored.dims[3:]}
        dataset = dataset.assign({name: _variable(frames, name, shape, attrs, turns, own)})
    hours = step[0] / 3600 * (step[1] == "s")
    if frames[0].stamps is not None:
        count = min(len(frame.stamps) for frame in frames)  # type: ignore[arg-type]
        stamps = np.stack([frame.stamps[:count] for frame in frames])  # type: ignore[index]
        dataset.coords["time"] = "time", stamps[:, 0], last["time"].attrs
        if count > 1:
            dataset.coords["time_bnds"] = ("time", "bnds"), stamps[:, 1:]
            periods = np.diff(times.as_numbers(stamps[:, 1:])) / 3600
            is_even = times.are_dates(stamps) and periods.max() < 1.2 * periods.min()
            hours = float(np.median(periods)) * is_even if periods.any() else hours
    periodic = _periodic(last, places, turn, request)
    grid = geometry.grid_of(dataset)._replace(
        step=step[0] * prepare.every, step_unit=step[1], periodic=periodic
    )
    # The periods that a frame stride skips, if they follow each other with no gap or overlap.
    stride = prepare.every if math.isclose(3600 * hours, step[0], rel_tol=0.05) else 1
    own_attrs = {"grid": grid, "turn": turn, "hours": hours, "stride": stride}
    return dataset.assign_attrs(last.attrs | places.attrs | own_attrs)


def _periodic(
    part: xr.Dataset, places: xr.Dataset, turn: Turn, request: Request
) -> tuple[str, ...]:
    """As a model counts them: "y" is down the rows, whatever the file calls that."""
    plane, rows = places.attrs["plane"], places.attrs["rows"]
    names = {rows: "y", {"y": "x", "x": "y"}[rows]: "x"} | dict(zip(plane, "yx", strict=True))
    given = request.periodic or part.attrs["periodic"]
    for name in given:
        require(
            name in (*names, "none"),
            f"{request.flag}periodic takes {', '.join(names)} or none; not {name!r}",
        )
    return tuple(axis for axis in "yx" if axis in map(names.get, given))


def _variable(
    frames: list[Frame],
    name: Any,
    sizes: dict[Any, int],
    attrs: dict[str, Any],
    turns: dict[Any, Turn],
    preparation: Preparation,
) -> xr.Variable:
    shape = tuple(sizes.values())[1:]

    def pieces(chosen: list[Frame]) -> Iterator[np.ndarray]:
        for _, group in itertools.groupby(chosen, lambda f: (id(f.part), f.place is None)):
            (part, place, *_), *_ = own = list(group)
            if place is None:
                yield from np.full((len(own), *shape), np.nan, np.float32)
                continue
            for stretch in on_demand.stretches([frame.place for frame in own]):  # type: ignore[misc]
                values = turns[part.attrs["file"]].of_frames(
                    part.variables[name][stretch].to_numpy()
                )
                flat = values.reshape(*values.shape[:3], -1)
                yield from (preparation.apply(frame).reshape(shape) for frame in flat)

    def read(places: range) -> np.ndarray:
        return np.stack(list(pieces([frames[place] for place in places])))

    return on_demand.by_frames(frames[0].part.attrs["file"], sizes, read, attrs)
